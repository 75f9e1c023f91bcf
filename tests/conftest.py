import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.devices import twin
from tests.support.faults import require
from tests.support.programs import ROOT, command_line

# The user's own cache and choices stay out of it. Binaries are kept between runs.
os.environ["KNN_CACHE_DIR"] = os.environ.get("KNN_TEST_CACHE", str(ROOT / "build" / "test-cache"))
# That spares the suite most builds, and all in the background. Tests of the other tier ask for it.
os.environ["KNN_SPECIALISE"] = "never"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    """Builds the general tier before the workers start, or each would build it for itself."""
    if getattr(session.config.option, "numprocesses", 0):
        subprocess.run(command_line("knn-gen", "warm"), capture_output=True)


@pytest.fixture(scope="session")
def opencl():
    """The best OpenCL device."""
    from knn.runtime.devices import Selection, opencl_devices

    require(opencl_devices(), "an OpenCL device")
    chosen = Selection().best
    return chosen if chosen in opencl_devices() else opencl_devices()[0]


@pytest.fixture(autouse=True)
def device(request):
    """The default device, or an OpenCL one for a test that has a GPU's kernel as a parameter."""
    from codegen.kernels import kernels, needs_opencl
    from knn.runtime.devices import Selection

    given = request.node.callspec.params.values() if hasattr(request.node, "callspec") else ()
    words = [word for each in given for word in (each if type(each) in (list, tuple) else [each])]
    names = {kernel.name for kernel in kernels() if needs_opencl(kernel)}
    if any(isinstance(word, str) and word in names for word in words):
        return request.getfixturevalue("opencl")
    return Selection().best  # without one the tests fail: the reference must not judge itself


@pytest.fixture(autouse=True)
def warnings_are_new():
    if faults := sys.modules.get("knn.runtime.faults"):
        faults.warn_once.cache_clear()


@pytest.fixture
def run(tmp_path):
    """run("knn", "in", "out", env={...}) runs a program in tmp_path and returns the process."""

    def run(program, *arguments, env=None, **options):
        options = {"capture_output": True, "text": True, "cwd": tmp_path, "timeout": 300} | options
        environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
        return subprocess.run(command_line(program, *arguments), env=environment, **options)

    return run


@pytest.fixture
def only(monkeypatch):
    """only(device, ...) makes these all the devices that there are."""
    from knn.runtime import devices

    def only(*found):
        monkeypatch.setattr(devices, "_opencl", list(found))
        monkeypatch.setattr(devices, "native_device", lambda: None)
        for name in ("KNN_DEVICE", "PYOPENCL_CTX"):
            monkeypatch.delenv(name, raising=False)
        return list(found)

    return only


def three_like(device):
    found = [twin(device) for _ in range(3)]
    for number, name in enumerate(("alpha", "beta", "gamma (rev 1, fast)")):
        found[number].name, found[number].address = name, f"0:{number}"
    return found


@pytest.fixture
def trio(device, only):
    """Three devices, each with programs of its own on the real one."""
    return only(*three_like(device))


@pytest.fixture
def opencl_trio(opencl, only):
    return only(*three_like(opencl))
