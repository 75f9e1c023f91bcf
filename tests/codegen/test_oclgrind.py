"""Every GPU kernel runs on Oclgrind's simulated GPU without a race or a stray access."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.faults import require
from tests.support.programs import ROOT
from tests.support.searching import KERNELS

SCRIPT = "tests.support.simulated"


@pytest.fixture
def simulate(tmp_path):
    """The verdicts on the answers, and what Oclgrind reported. Its exit status says nothing."""
    require(shutil.which("oclgrind"), "oclgrind")

    def simulate(*arguments):
        log = tmp_path / "oclgrind.log"
        options = ["--data-races", "--max-errors", "3", "--num-threads", "1"]
        settings = {"PYTHONPATH": str(ROOT), "KNN_CACHE_DIR": str(tmp_path), "KNN_DEVICE": "auto"}
        done = subprocess.run(
            ["oclgrind", *options, "--log", log, sys.executable, "-m", SCRIPT, *arguments],
            cwd=ROOT, env=os.environ | settings, capture_output=True, text=True,
        )  # fmt: skip
        assert done.returncode == 0, done.stderr
        return done.stdout.split(), log.read_text()

    return simulate


@pytest.mark.parametrize("kernel", [name for name in KERNELS if KERNELS[name].kind == "gpu"])
def test_no_races_and_no_stray_accesses(simulate, kernel):
    verdicts, report = simulate(kernel)
    assert report == ""
    assert set(verdicts) == {"right"}


def test_a_missing_barrier_is_reported(simulate):
    _, report = simulate("tiled", "barrier(CLK_LOCAL_MEM_FENCE);\n}", "}")
    assert "data race at local memory" in report


def test_a_read_past_the_end_is_reported(simulate):
    _, report = simulate("matrix", "min(first + i, q - 1)", "first + i")
    assert "Invalid read" in report
