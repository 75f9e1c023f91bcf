"""What the tests of faults share: the example, and ways to make a machine worse."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

import click
import pytest

from tests.support.programs import ROOT

EXAMPLE = ROOT / "examples" / "example.in"
ANSWER = "1\n0\n"

ANY_DEVICE = {"KNN_DEVICE": "", "PYOPENCL_CTX": ""}
NO_DRIVERS = ANY_DEVICE | {"OCL_ICD_VENDORS": str(ROOT / "examples")}  # which has no .icd file
NO_ZIGLANG = {"PYTHONPATH": f"{ROOT}/tests/support/without_ziglang:{ROOT}"}
NO_DEVICES = NO_DRIVERS | NO_ZIGLANG
# These take a new cache, in the folder that the program runs in.
BROKEN_ZIGLANG = {"PYTHONPATH": f"{ROOT}/tests/support/broken_ziglang", "KNN_CACHE_DIR": "cache"}
BROKEN_COMPILERS = BROKEN_ZIGLANG | {"PYOPENCL_BUILD_OPTIONS": "-Dget_global_id=broken"}
OCLGRIND_DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")


def classify(run, *arguments, **options):
    """Runs knn on the example and checks the answer. Returns the statistics and the warnings."""
    with NamedTemporaryFile() as stats:
        done = run("knn", EXAMPLE, "-", "--stats", stats.name, *arguments, **options)
        assert (done.returncode, done.stdout) == (0, ANSWER), done.stderr
        return json.loads(Path(stats.name).read_text()), done.stderr


def python(code, **variables):
    """Runs code in a new process, which must end by itself and without a fault."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def require(present, what):
    """Skips a test on a machine that lacks something. .ci/run installs everything."""
    if not present:
        (pytest.fail if os.environ.get("KNN_TEST_ALL") else pytest.skip)(f"needs {what}")


def require_nvidias_tools():
    from bench import nvidia

    try:
        for name in nvidia.PARTS:
            nvidia.part(name)
    except click.ClickException as error:
        require(False, f"a tool: {error.message}")


def in_namespace(*words):
    """The words that start a command in a new user namespace, where the machine allows one."""
    command = ["unshare", "--user", *words]
    try:
        subprocess.run([*command, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs user namespaces")
    return command


def without_root():
    """The words that start a command as a user whom file permissions bind."""
    return in_namespace("--map-user=4242", "--map-group=4242") if os.geteuid() == 0 else []
