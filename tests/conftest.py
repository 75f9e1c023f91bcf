import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

# The user's own cache and choices stay out of it. Binaries are kept between runs.
os.environ["KNN_CACHE_DIR"] = os.environ.get("KNN_TEST_CACHE", str(ROOT / "build" / "test-cache"))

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
    from knn.runtime.devices import choices

    found = choices(None)
    assert found, "no OpenCL device: run `make`"
    return found[0]


def command_line(program, *arguments):
    """The words that start one of the programs from this checkout."""
    entry = program.replace("-", "_")
    code = f"import sys; sys.path[0] = {str(ROOT)!r}; from knn.cli import start; start.{entry}()"
    return [sys.executable, "-c", code, *map(str, arguments)]


@pytest.fixture
def run(tmp_path, device):
    """run("knn", "in", "out", env={...}) runs a program in tmp_path and returns the process."""

    def run(program, *arguments, env=None, **options):
        options = {"capture_output": True, "text": True, "cwd": tmp_path, "timeout": 300} | options
        environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
        return subprocess.run(command_line(program, *arguments), env=environment, **options)

    return run
