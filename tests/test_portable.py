"""The library and the commands work without the calls that only Linux has."""

import gzip
import time

import numpy as np
import pytest

from tests.support.faults import ANSWER, EXAMPLE, NO_DRIVERS, classify, python
from tests.support.programs import ROOT

BARE = NO_DRIVERS | {"PYTHONPATH": f"{ROOT}/tests/support/bare_system:{ROOT}"}
TABLE = "x,y,kind\n0,0,near\n0,1,near\n9,9,far\n"


def test_the_stand_in_does_take_them_away():
    code = "import os; print(hasattr(os, 'memfd_create'), os.path.isdir('/proc/self/fd'))"
    assert python(code, **BARE) == "False False\n"


def test_a_search_builds_runs_and_specialises_in_the_background(tmp_path):
    own = {"KNN_CACHE_DIR": str(tmp_path), "TMPDIR": str(tmp_path), "KNN_SPECIALISE": "auto"}
    code = """
import knn
index = knn.Index([[0], [1], [3]])
print(index.search([2.5], 2)[1], *index.executor.used.devices, *index.executor.used.kernels)
"""
    assert python(code, **BARE, **own) == "[2 1] native naive\n"
    deadline = time.monotonic() + 100
    while not list(tmp_path.glob("unrolled-d1-k2-*.ref")):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_job_replaces_an_old_output(run, tmp_path):
    (tmp_path / "out").write_text("old")
    assert run("knn", EXAMPLE, "out", env=BARE).stderr == ""
    assert (tmp_path / "out").read_text() == ANSWER
    assert classify(run, env=BARE)[0]["device"] == "native"


def test_a_job_beyond_the_memory_goes_through_a_temporary_file(run, tmp_path):
    run("knn-gen", "job", "in", "--n", 60_000, "--q", 50, "--d", 8, "--k", 3)
    done = run("knn", "in", "-", "--memory", "1M", "-v", env=BARE)
    assert "temporary file" in done.stderr and done.stdout == run("knn", "in", "-").stdout != ""


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "-"])
def test_tables_are_read_and_no_copy_stays(run, tmp_path, name):
    (tmp_path / "a.csv").write_text(TABLE)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(TABLE.encode()))
    np.save(tmp_path / "new[1].npy", np.array([(8.0, 8.0)], [("x", "f8"), ("y", "f8")]))
    (tmp_path / "tmp").mkdir()
    arguments = "new[1].npy", "-", "--train", name, "--label", "kind", "--k", 1
    done = run("knn", *arguments, input=TABLE, env=BARE | {"TMPDIR": tmp_path / "tmp"})
    assert (done.stdout, done.stderr) == ("far\n", "")
    assert [path for path in (tmp_path / "tmp").iterdir() if path.is_file()] == []
