"""`knn-gen job` and `knn-gen check`."""

import gzip
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from click.testing import CliRunner

import knn
from bench import jobs
from knn.cli.gen import command
from knn.formats.job.outline import Header
from knn.tasks import judge, synthetic
from tests.support.faults import EXAMPLE, NO_DRIVERS
from tests.support.programs import ROOT
from tests.support.searching import classify_job

CASES = sorted((ROOT / "tests" / "cases").glob("*.out"))


def gen(*words):
    return CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def job(tmp_path):
    def job(options):
        assert gen("job", tmp_path / "job", *options.split()).exit_code == 0
        return tmp_path / "job"

    return job


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(source, answer):
        (tmp_path / "out").write_bytes(answer.encode() if isinstance(answer, str) else answer)
        if isinstance(source, str):
            (tmp_path / "in").write_text(source)
        return gen("check", "in" if isinstance(source, str) else source, "out")

    return check


def test_coordinates_are_spelt_as_printf_does():
    rng = np.random.default_rng(0)
    edges = np.float32([0, -0.0, 1e-45, 3e38, *10.0 ** np.arange(-5, 8)])
    bits = rng.integers(0, 0x7F800000, 9000, np.uint32).view(np.float32)
    usual = np.float32(rng.normal(size=50_000) * 10 ** rng.uniform(-5, 7, 50_000))
    values = np.hstack([edges, np.nextafter(edges, np.float32(0)), -edges, bits, usual])
    text = b"".join(
        synthetic.job_text(Header(0, 1, 1, len(values), 1), [values[:, None]], np.zeros)
    )
    assert text.decode().splitlines()[1:] == [f"{value:.9g}" for value in values.tolist()]


def test_a_job_follows_its_options_and_its_seed(job):
    options = "--n 700 --q 90 --d 100 --k 3 --labels 1200 --data clusters --seed "
    first, other, again = (job(options + seed).read_text() for seed in "787")
    assert first == again != other
    header, *lines = (line.split(" ") for line in first.splitlines())
    assert header == ["700", "100", "1200", "90", "3"]
    assert [len(line) for line in lines] == [101] * 700 + [100] * 90
    assert 1000 < max(int(line[0]) for line in lines[:700]) < 1200


def test_the_benchmarks_files_are_these(job, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "FILES", tmp_path)
    benchmark = jobs.Job("tails", 9000, 50, 10, 5, jobs.heavy_tails)
    path = job("--n 9000 --q 50 --d 10 --k 5 --data heavy-tails")
    assert path.read_bytes() == benchmark.file().read_bytes()
    assert (np.loadtxt(path, np.float32, skiprows=9001) == benchmark.arrays()[1]).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--n 3 --k 4", "only 3 points"), ("--n 0 --k 1", "--n"), ("--n 3 --k 1 --data x", "one-hot")],
)
def test_an_impossible_job_is_refused(tmp_path, options, cause):
    done = gen("job", tmp_path / "job", "--q", 1, "--d", 2, *options.split())
    assert done.exit_code == 2 and cause in done.output and not (tmp_path / "job").exists()


@pytest.mark.parametrize("kind", synthetic.KINDS)
def test_our_answer_is_right_for_every_kind_of_data(job, tmp_path, monkeypatch, device, kind):
    monkeypatch.setattr(judge, "BLOCK_POINTS", 100)
    classify_job(path := job(f"--n 900 --q 60 --d 19 --k 7 --data {kind}"), tmp_path / "out")
    assert gen("check", path, tmp_path / "out").output.endswith(": 60 of 60 labels are right\n")


@pytest.mark.parametrize("answer", CASES, ids=lambda path: path.stem)
def test_the_cases_are_right(answer):
    assert gen("check", answer.with_suffix(".in"), answer).exit_code == 0


def test_the_first_wrong_lines_are_named(job, check, tmp_path, device):
    classify_job(path := job("--n 5000 --q 300 --d 2 --k 5"), tmp_path / "right")
    right = np.loadtxt(tmp_path / "right", int)
    given = np.where(np.arange(300) % 20 == 19, right + 1, right)
    done = check(path, "".join(f"{label}\n" for label in given))
    assert done.exit_code == 1
    assert done.output.splitlines() == [
        *(
            f"out:{i + 1}: {given[i]} is wrong; the vote gives {right[i]}"
            for i in range(19, 200, 20)
        ),
        "out: 285 of 300 labels are right",
    ]


@pytest.mark.parametrize(("block", "scale"), [(2048, 1), (1, 2.0**100), (3, 2.0**-140)])
def test_just_the_labels_that_some_choice_of_ties_elects_are_accepted(monkeypatch, block, scale):
    monkeypatch.setattr(judge, "BLOCK_POINTS", block)
    rng, choices = np.random.default_rng(block), Counter()
    for k in [*range(1, 10)] * 8:
        rows, labels = rng.integers(0, 3, (10, 2)), rng.integers(0, 4, 9)
        squares = ((rows[:9] - rows[9]) ** 2).sum(axis=1)
        allowed = {
            np.bincount(labels[chosen]).argmax()
            for chosen in map(list, combinations(range(9), k))
            if squares[chosen].sum() == np.sort(squares)[:k].sum()
        }
        values = np.float32(rows * scale)
        wrong = judge.Judge(values[:9], labels, k).wrong(values[[9] * 5], np.arange(5))
        assert {each.query for each in wrong} == set(range(5)) - allowed
        choices[len(allowed)] += 1
    assert choices[1] and choices[2] and choices[3]


@pytest.mark.parametrize(
    ("near", "far", "query", "is_tie"),
    [
        (1, -1.0000001, 0, True),
        (1, -1.00001, 0, False),
        (10.1, 10.3, 10.2, True),  # only the decimals tie
        (1e6 + 0.5, 1e6 - 0.5625, 1e6, False),
        (1e-30, 2e-30, 0, False),  # float32 would lose both squares
    ],
)
def test_what_ties_within_rounding(check, near, far, query, is_tie):
    source = f"2 1 2 1 1\n0 {near}\n1 {far}\n{query}\n"
    assert (check(source, "0\n").exit_code, check(source, "1\n").exit_code) == (0, not is_tie)


@pytest.mark.parametrize(
    "answer",
    ["1\n0", "1 \r\n0\r\n\r\n", "1\n0\n".encode("utf-16"), gzip.compress(b"1\n0\n", mtime=0)],
)
def test_an_output_may_be_saved_in_the_usual_ways(check, answer):
    assert check(EXAMPLE, answer).exit_code == 0


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("", "out: it ends after 0 of 2 labels"),
        ("1\n\n", "out: it ends after 1 of 2 labels"),
        ("1\n0\n0\n", "out:3: more lines than the job's 2 queries"),
        ("1\n\n0\n", "out:2: a line must hold one label"),
        ("1 0\n", "out:1: a line must hold one label, not '1 0'"),
        ("1\n-1\n", "out:2: a line must hold one label, not '-1'"),
        (b"1\n\xff\xfe\x80", "out:2: a line must hold one label"),
    ],
)
def test_an_output_of_the_wrong_form_is_named(check, answer, cause):
    with pytest.raises(knn.InputError, match=cause):
        check(EXAMPLE, answer)


def test_neither_command_needs_a_device(run, tmp_path):
    sizes = "--n", 30_000, "--q", 1, "--d", 2, "--k", 1, "--labels", 1
    text = run("knn-gen", "job", "-", *sizes, env=NO_DRIVERS).stdout
    (tmp_path / "out").write_text("1\n")
    done = run("knn-gen", "check", "-", "out", input=text, env=NO_DRIVERS)
    assert (done.returncode, done.stderr) == (1, "") and done.stdout.startswith("out:1: 1 is wrong")
