import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.programs import ROOT, command_line

# The user's own cache and choices stay out of it. Binaries are kept between runs.
os.environ["KNN_CACHE_DIR"] = os.environ.get("KNN_TEST_CACHE", str(ROOT / "build" / "test-cache"))
# That spares the suite most builds, and every helper. Tests of the other tier ask for it.
os.environ["KNN_SPECIALISE"] = "never"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def device():
    """The default device. Without one the tests fail: the reference must not judge itself."""
    from knn.runtime.devices import Selection

    found = Selection().working
    assert found, "no OpenCL device: run `make`"
    return found[0]


@pytest.fixture(autouse=True)
def warnings_are_new():
    if faults := sys.modules.get("knn.runtime.faults"):
        faults.warn_once.cache_clear()


@pytest.fixture
def run(tmp_path, device):
    """run("knn", "in", "out", env={...}) runs a program in tmp_path and returns the process."""

    def run(program, *arguments, env=None, **options):
        options = {"capture_output": True, "text": True, "cwd": tmp_path, "timeout": 300} | options
        environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
        return subprocess.run(command_line(program, *arguments), env=environment, **options)

    return run


@pytest.fixture
def trio(device, monkeypatch):
    """Three devices, each with a context of its own on the real one."""
    from knn.runtime import devices
    from knn.runtime.device import Device

    found = [
        Device(device.handle, f"0:{number}", lambda _: device.target.instructions())
        for number in range(3)
    ]
    for member, name in zip(found, ("alpha", "beta", "gamma (rev 1, fast)"), strict=True):
        member.name = name
    monkeypatch.setattr(devices, "_found", (os.getpid(), found))
    for name in ("KNN_DEVICE", "PYOPENCL_CTX"):
        monkeypatch.delenv(name, raising=False)
    return found
