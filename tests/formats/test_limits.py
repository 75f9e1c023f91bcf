"""Input past a stated limit is refused quickly, and input below it takes little memory."""

import gzip
import json
import re
import resource
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from tests.support.faults import ANSWER, EXAMPLE
from tests.support.programs import command_line

HEADER, BODY = EXAMPLE.read_bytes().split(b"\n", 1)
TABLE = b"x,y,kind\n1,2,a\n3,4,b\n"
MB = 1_000_000
# A child's peak starts from its parent's size, so a small process must stand between.
MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="")
"""


@pytest.fixture
def capped(tmp_path, device):
    """Runs a program that is killed after so many seconds of work. Gives its peak in MB too."""

    def capped(seconds, *words):
        def limit():
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

        command = [sys.executable, "-c", MEASURE, *command_line(*words)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=limit
        )
        done.stdout, _, figures = done.stdout.rpartition("\n")
        done.returncode, kib = map(int, figures.split())
        return done, kib // 1000

    return capped


JOB, EVALUATE = ["knn", "in", "-"], ["knn-eval", "in", "--label", "kind"]
ENCODE = ["knn-text", "classify", "in", "-", "--train", "texts", "--label", "kind"]
LEARN = ["knn-text", "learn", "in", "out", "--vocab-size", 13]
PAST_A_LIMIT = {
    "a long number": (JOB, lambda: HEADER + b"\n0 " + b"1" * 200 * MB + BODY, "in:2: .* 32 MiB"),
    "one in a stream": (JOB, lambda: HEADER + b" 0 " + b"1" * 200 * MB + BODY, "in:1: .* 32 MiB"),
    "a long line": (JOB, lambda: HEADER + b"\n" + b"1 " * 100 * MB + BODY, "in:2: .* 32 MiB"),
    "blank lines first": (JOB, lambda: b"\n" * 50 * MB + HEADER, "no header in the first MiB"),
    "a packed job": (JOB, lambda: bomb(HEADER + b"\n", b"\n"), "300 times its size"),
    "a packed table": (EVALUATE, lambda: bomb(TABLE, b"1,2,a\n"), "300 times its size"),
    "blank rows": (EVALUATE, lambda: TABLE + b"\n" * 50 * MB, "1,500,000 rows are blank"),
    "rows of spaces": (EVALUATE, lambda: TABLE + b" \n" * 50 * MB, "1,500,000 rows are blank"),
    "blank rows first": (EVALUATE, lambda: b"\n" * 50 * MB + TABLE, "no row of column names"),
    "a long cell": (EVALUATE, lambda: TABLE + b"1" * 200 * MB, "in:4: .* 32 MiB"),
    "an open quote": (EVALUATE, lambda: TABLE + b'"' + (b"a" * 999 + b"\n") * 10**5, "a quoted"),
    "many columns": (EVALUATE, lambda: b"x," * 10 * MB, "250,000 columns"),
    "a long sentence": (ENCODE, lambda: b"ab cd " * 6 * MB, "in:1: this line .* 2,000,000"),
    "a long word": (LEARN, lambda: b"ab" * 16 * MB, "a word has"),
}  # fmt: skip


def bomb(start, filler):
    """Two megabytes that unpack to two gigabytes."""
    return gzip.compress(start) + gzip.compress(filler * (20 * MB // len(filler))) * 100


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_what_is_past_a_limit_is_refused_quickly(capped, tmp_path, case):
    words, content, message = PAST_A_LIMIT[case]
    (tmp_path / "in").write_bytes(content())
    (tmp_path / "texts").write_text("text,kind\nab,x\ncd,y\n")
    done, peak = capped(15, *words)
    (tmp_path / "in").unlink()
    assert done.returncode == 1 and re.fullmatch(f".*{message}.*\n", done.stderr), done.stderr
    assert peak < 450  # with the pages of a mapped file


def test_a_parquet_file_of_sixty_million_equal_cells(capped, tmp_path):
    columns = {name: pl.repeat(0, 20 * MB, dtype=pl.Int8) for name in ("x", "y", "kind")}
    pl.select(**columns).write_parquet(tmp_path / "in", row_group_size=20 * MB, statistics=False)
    done, _ = capped(15, *EVALUATE)
    assert "300 times its size" in done.stderr


@pytest.mark.parametrize("filler", [b"\n" * 50, b"# a\n"], ids=["blank lines", "comments"])
def test_a_job_may_have_any_number_of_lines_between_its_records(capped, tmp_path, filler):
    (tmp_path / "in").write_bytes(HEADER + b"\n" + filler * MB + BODY)
    done, peak = capped(40, *JOB)
    assert done.stdout + "\n" == ANSWER and peak < 450


def test_a_corpus_may_be_one_long_line(capped, tmp_path):
    (tmp_path / "in").write_bytes(b"abc defg " * 4 * MB)
    done, peak = capped(40, *LEARN)
    assert (done.returncode, done.stderr) == (0, "") and peak < 200
    assert {"abc", "defg"} <= json.loads((tmp_path / "out" / "vocab.json").read_text()).keys()


@pytest.mark.parametrize(
    "form", ["csv", *(pytest.param(form, marks=pytest.mark.slow) for form in ("parquet", "npy"))]
)
def test_a_table_streams_under_a_cap(capped, tmp_path, form):
    """A table of 120 MB as numbers takes little more than one of nine rows."""
    rng, peaks = np.random.default_rng(0), []
    for n in (9, 500_000):
        rows = np.column_stack([np.arange(n) % 7 / 2, rng.integers(0, 1000, (n, 30)) / 10])
        for name, some in ("train", rows), ("new", rows[[0, 1, n - 1]]):
            frame, path = pl.DataFrame(some, list(map(str, range(31)))), tmp_path / f"{name}.{form}"
            if form == "npy":
                np.save(path, some)
            else:
                frame.write_csv(path) if form == "csv" else frame.write_parquet(
                    path, row_group_size=50_000
                )
        options = "--train", f"train.{form}", "--label", "0", "--k", 1, "--memory", "24M"
        options += ("--vote",)
        for _ in range(2 if n == 9 else 1):  # the first may compile
            done, peak = capped(
                100, "knn", f"new.{form}", "-", *options, "--standardise", "--kernel", "simd"
            )
        assert done.stdout.split() == ["0.0", "0.5", str((n - 1) % 7 / 2)], done.stderr
        peaks.append(peak)
    assert peaks[1] < peaks[0] + 70
