"""When the graphics cards start.

That takes one to three seconds unless something keeps them awake, and listing the devices is
enough to cause it. So a program either starts them early, beside its other work, or withholds their
drivers from the loader, which reads its list only once.
"""

import os
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from knn.runtime import drivers
from knn.runtime.folders import read_trusted, temporary_folder, write_whole

ASSUMED_START_SECONDS = 1.0  # until a start has been timed on this machine
CONTEXT_SECONDS = 0.25  # assumed for a context and its programs
# Imports set these, and a new variable may move the environment while a driver reads it.
SET_BY_IMPORTS = "OPENBLAS_MAIN_FREE", "PYOPENCL_HOME"

_starting: threading.Thread | None = None
_withheld: list[str] = []


def start_seconds() -> float:
    """How long it is expected to take until a card can search."""
    with suppress(ValueError):
        return float(read_trusted(_record()) or "") + CONTEXT_SECONDS
    return ASSUMED_START_SECONDS + CONTEXT_SECONDS


def start(libraries: list[str]) -> None:
    """Starts the cards in a thread, if that has not been done."""
    global _starting

    def wake() -> None:
        begun = time.perf_counter()
        if platforms_of(libraries):
            write_whole(_record(), b"%.3f\n" % (time.perf_counter() - begun))

    if _starting is None:
        for name in SET_BY_IMPORTS:
            os.environ.setdefault(name, "1")
        _starting = threading.Thread(target=wake, daemon=True)
        _starting.start()


def are_starting() -> bool:
    """Whether listing the devices would have to wait for them."""
    return bool(_starting and _starting.is_alive())


def withhold(installed: drivers.Installed) -> None:
    """Leaves the loader only the CPU's runtimes."""
    drivers.register(installed.cpus)
    _withheld[:] = installed.cards


def before_listing() -> None:
    if _starting:
        _starting.join()
    drivers.register_all()


def withheld_platforms() -> list[int]:
    """Starts the cards after all, for when the CPU's runtimes have failed."""
    libraries, _withheld[:] = _withheld[:], []
    return platforms_of(libraries) if libraries else []


def platforms_of(libraries: list[str]) -> list[int]:
    """Asks drivers for their platforms as a loader does, and returns the handles."""
    from ctypes import CDLL, CFUNCTYPE, byref, c_int, c_uint, c_void_p

    found: list[int] = []
    for library in sorted(libraries, key=os.path.isabs, reverse=True):  # helps a bare name load
        if library.endswith(f"/{drivers.NVIDIA_LIBRARY}"):
            drivers.loads_with_companions(Path(library))
        with suppress(OSError, AttributeError):
            find = CDLL(library).clGetExtensionFunctionAddress
            find.restype = c_void_p
            if address := find(b"clIcdGetPlatformIDsKHR"):
                handles, count = (c_void_p * 8)(), c_uint()
                ask = CFUNCTYPE(c_int, c_uint, c_void_p, c_void_p)(address)
                if ask(len(handles), handles, byref(count)) == 0:
                    found += filter(None, handles[: count.value])
    return list(dict.fromkeys(found))


@cache
def are_shared() -> bool:
    """Whether NVIDIA's cards take a second process. One in exclusive mode does not.

    OpenCL does not tell the mode. Where nvidia-smi does not either, the worst is assumed.
    """
    import subprocess

    command = "nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"
    with suppress(OSError, subprocess.SubprocessError):
        return set(subprocess.check_output(command, timeout=20).split()) == {b"Default"}
    return False


def _record() -> Path:
    """Where the latest start's seconds are noted: on this machine, and not in a shared home."""
    return (temporary_folder() or Path(os.devnull)) / "card-start-seconds"
