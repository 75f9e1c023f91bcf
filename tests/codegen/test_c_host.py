"""examples/host.c runs an emitted kernel with no Python."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.faults import EXAMPLE, require
from tests.support.programs import ROOT


@pytest.fixture
def host(tmp_path, opencl):
    require(shutil.which("cc") and Path("/usr/include/CL/cl.h").exists(), "ocl-icd-opencl-dev")
    strict = "-Wall", "-Wextra", "-Werror"
    command = "cc", *strict, ROOT / "examples" / "host.c", "-o", "host", "-lOpenCL"
    subprocess.run(command, cwd=tmp_path, check=True)

    def host(source, job):
        (tmp_path / "kernel.cl").write_text(source)
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run(["./host", "kernel.cl"], input=job, **options)

    return host


def test_it_writes_what_knn_does(run, host):
    shape = "--d", 13, "--k", 6
    source = run("knn-gen", *shape, "--kernel", "matrix", "--target", "gpu", "--emit").stdout
    job = run("knn-gen", "job", "-", *shape, "--n", 30_001, "--q", 150).stdout
    done = host(source, job)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == run("knn", "-", "-", input=job).stdout != ""

    assert "another d or k" in host(source, Path(EXAMPLE).read_text()).stderr
    assert "not an emitted `matrix`" in host("kernel void f() {}", job).stderr
