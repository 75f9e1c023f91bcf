import ctypes
import gc
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.devices import twin
from tests.support.faults import require, require_nvidias_tools
from tests.support.programs import ROOT, command_line

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of glibc's mallopt

# The user's own cache and choices stay out of it. Binaries are kept between runs.
os.environ["KNN_CACHE_DIR"] = os.environ.get("KNN_TEST_CACHE", str(ROOT / "build" / "test-cache"))
# That spares the suite most builds, and all in the background. Tests of the other tier ask for it.
os.environ["KNN_SPECIALISE"] = "never"
# Idle threads of BLAS and OpenMP would spin on the cores that other workers need.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="passive")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--nvidia-compiler",
        action="store_true",
        help="Run only the tests of the GPU's kernels, on PTX from NVIDIA's own OpenCL compiler.",
    )
    parser.addoption("--slow", action="store_true", help="Run the tests that are marked slow too.")


def pytest_sessionstart(session):
    """Builds what all workers need before they start, or each would build it for itself."""
    if getattr(session.config.option, "numprocesses", 0):
        from tests.simulated_card import build

        with subprocess.Popen(command_line("knn-gen", "warm"), stdout=subprocess.DEVNULL):
            build.library()


def pytest_collection_modifyitems(config, items):
    if not config.option.slow:
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    if config.option.nvidia_compiler:
        items[:] = [item for item in items if "gpu" in item.fixturenames or names_a_gpu(item)]


def pytest_collection_finish():
    """Makes this process's memory cheaper. The programs that it starts are left as they are."""
    gc.freeze()  # or each full collection would visit every test and every imported library
    # glibc would map fresh pages for each large temporary array.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)


def names_a_gpu(test):
    """Whether a test has a parameter that is "on-gpu", or a kernel that `native` cannot run."""
    from codegen.kernels import kernels, needs_work_groups

    given = test.callspec.params.values() if hasattr(test, "callspec") else ()
    words = [word for each in given for word in (each if type(each) in (list, tuple) else [each])]
    names = {"on-gpu", *(kernel.name for kernel in kernels() if needs_work_groups(kernel))}
    return any(isinstance(word, str) and word in names for word in words)


@pytest.fixture(scope="session")
def opencl():
    """The best OpenCL device."""
    from knn.runtime.devices import Selection
    from knn.runtime.listing import OPENCL

    require(OPENCL.devices(), "an OpenCL device")
    chosen = Selection().best
    return chosen if chosen in OPENCL.devices() else OPENCL.devices()[0]


@pytest.fixture(scope="session")
def simulated_card(request):
    from tests.simulated_card.card import new_card

    if request.config.option.nvidia_compiler:
        require_nvidias_tools()
    return new_card("nvidia" if request.config.option.nvidia_compiler else "clang")


@pytest.fixture
def card_setting(monkeypatch):
    """card_setting(ORDER="forward") changes the simulated card's settings for one test."""

    def change(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"SIMULATED_CARD_{name}", str(value))

    return change


@pytest.fixture
def gpu(request, monkeypatch):
    """The device that runs the GPU's kernels: the default if it can, or else the simulated card.

    The simulated card is then the only one that a driver reaches. This process takes it just for
    those kernels, or by name. A test fails if the card reports anything.
    """
    from knn.runtime.devices import Selection
    from knn.runtime.listing import CUDA, OPENCL

    if (default := Selection().best).runs_gpu_kernels:
        yield default
        return
    from tests.simulated_card import build
    from tests.simulated_card.card import take_reports

    card = request.getfixturevalue("simulated_card")
    monkeypatch.setattr(OPENCL, "discovered", [])
    monkeypatch.setattr(CUDA, "discovered", [card])
    monkeypatch.setattr("knn.runtime.nvidia.has_cuda", lambda: False)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build.FOLDER), prepend=os.pathsep)  # for children
    yield card
    assert take_reports() == ""


@pytest.fixture(autouse=True)
def device(request):
    """The default device, or the fixture `gpu` for a test whose parameters ask for that."""
    from knn.runtime.devices import Selection

    if names_a_gpu(request.node):
        return request.getfixturevalue("gpu")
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
    from knn.runtime.listing import KINDS, OPENCL

    def only(*found):
        for kind in KINDS:
            monkeypatch.setattr(kind, "discovered", list(found) if kind is OPENCL else [])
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
