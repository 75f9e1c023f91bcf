"""A job file under `--memory` is never held whole, and gives the same bytes."""

import resource

import pytest

from knn.metrics import metric_named
from tests.support.cutting import peak_bytes, spoil, tied, true_output, write_job
from tests.support.searching import classify_job

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture
def job(tmp_path):
    """The output of the job `in`, whose points and queries are both beyond a cap of 64K."""
    points, queries = tied(3000, 1000)
    return true_output(points, write_job(tmp_path / "in", points, queries), queries)


def test_a_file_beyond_the_cap_gives_the_same_bytes(run, job):
    done = run("knn", "in", "-", "--memory", "64K", "--verbose")
    assert done.stdout == job
    assert "temporary file" in done.stderr
    assert len(done.stderr.splitlines()) < 6


@pytest.mark.parametrize(("n", "q"), [(120_000, 10), (30, 120_000)], ids=["points", "queries"])
@pytest.mark.parametrize(
    "options",
    [{}, {"k": 7, "weighted": True}, {"standardise": True}, {"metric": metric_named("cosine")}],
    ids=["plain", "k and weights", "standardised", "cosine"],
)
def test_a_file_is_never_held_whole(tmp_path, n, q, options):
    row, cap = "1 " * 37 + "\n", 8 << 20
    (tmp_path / "in").write_text(f"{n} 37 9 {q} 20\n" + f"7 {row}" * n + row * q)
    paths = tmp_path / "in", tmp_path / "out"
    peak = peak_bytes(lambda: classify_job(*paths, kernel="simd", memory=cap, **options))
    assert peak < 1.25 * cap < 4 * (n + q) * 37
    assert (tmp_path / "out").read_text() == "7\n" * q


@pytest.mark.parametrize("options", ["--k 9 --weights distance", "--standardise --metric cosine"])
def test_a_cap_changes_no_byte_under_any_option(run, job, tmp_path, options):
    words = "knn", "in", "-", "--kernel", "naive", *options.split(), "--neighbours"
    free, capped = run(*words, "free"), run(*words, "capped", "--memory", "64K", "--verbose")
    assert free.stdout == capped.stdout != job
    assert (tmp_path / "free").read_bytes() == (tmp_path / "capped").read_bytes()
    assert "temporary file" in capped.stderr


def test_a_fault_in_the_last_batch_comes_before_any_output(run, job, tmp_path):
    spoil(tmp_path / "in", 4001)
    done = run("knn", "in", "-", "--memory", "64K")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("knn: in:4001: ")


def test_no_room_for_the_temporary_file(run, job, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = run("knn", "in", "out", "--memory", "64K", preexec_fn=limit)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1 and "TMPDIR" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("size", "status", "words"), [("lots", 2, "512M"), ("100", 1, "needs")])
def test_a_cap_that_cannot_work(run, job, size, status, words):
    done = run("knn", "in", "out", "--memory", size)
    assert done.returncode == status
    assert done.stderr.count("\n") == 1 and words in done.stderr
