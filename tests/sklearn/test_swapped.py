"""scikit-learn's own tests of its classes, run on ours."""

import re
import subprocess
import sys

import pytest

from tests.support.programs import ROOT

pytestmark = pytest.mark.usefixtures("device")


def test_scikit_learns_own_tests_with_the_names_swapped():
    """docs/api.md lists the kinds that differ on purpose."""
    modules = [
        f"sklearn.neighbors.tests.test_{n}" for n in ("neighbors", "graph", "neighbors_pipeline")
    ]
    options = "-q", "--tb=no", "-p", "no:cacheprovider", "-p", "tests.sklearn.swapping", "--pyargs"
    command = sys.executable, "-m", "pytest", *options, *modules
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    summary = printed.splitlines()[-1]
    counts = {kind: int(count) for count, kind in re.findall(r"(\d+) (\w+)", summary)}
    assert counts["passed"] > 400 and "error" not in summary
    assert counts["passed"] >= 0.95 * (counts["passed"] + counts.get("failed", 0))
