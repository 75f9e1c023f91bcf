"""When the graphics cards start.

That takes one to three seconds unless something keeps them awake, and listing the devices is
enough to cause it. So a program either starts them early, beside its other work, or lists none.
"""

import os
import threading
import time
from contextlib import suppress
from functools import cache

from knn.runtime.folders import read_trusted, temporary_folder, write_whole
from knn.runtime.opencl import drivers

ASSUMED_START_SECONDS = 1.0  # until a start has been timed on this machine
CONTEXT_SECONDS = 0.25  # assumed for a context and its programs
START, EXCLUSIVE = "card-start-seconds", "cards-are-exclusive"  # the names of two records
DAY_SECONDS = 86_400
# Imports set these, and a new variable may move the environment while a driver reads it.
SET_BY_IMPORTS = "OPENBLAS_MAIN_FREE", "PYOPENCL_HOME"

_starting: threading.Thread | None = None


def start_seconds() -> float:
    """How long it is expected to take until a card can search."""
    with suppress(ValueError):
        return float(read_trusted(_record(START)) or "") + CONTEXT_SECONDS
    return ASSUMED_START_SECONDS + CONTEXT_SECONDS


def start() -> None:
    """Starts the cards in a thread, if that has not been done."""
    global _starting

    def wake() -> None:
        begun = time.perf_counter()
        # A library that is loaded by its path helps the same one to load by its bare name.
        woken = [_wake(name) for name in sorted(drivers.cards(), key=os.path.isabs, reverse=True)]
        if any(woken):
            write_whole(_record(START), b"%.3f\n" % (time.perf_counter() - begun))

    if _starting is None and drivers.have_room():
        drivers.prepare()
        for name in SET_BY_IMPORTS:
            os.environ.setdefault(name, "1")
        _starting = threading.Thread(target=wake, daemon=True)
        _starting.start()


def are_starting() -> bool:
    """Whether listing the devices would have to wait for them."""
    return bool(_starting and _starting.is_alive())


def wait_until_started() -> None:
    if _starting:
        _starting.join()


@cache
def are_shared() -> bool:
    """Whether NVIDIA's cards take a second process. One in exclusive mode does not.

    OpenCL does not tell the mode. Where nvidia-smi does not either, the worst is assumed.
    """
    import subprocess

    command = "nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"
    with suppress(OSError, subprocess.SubprocessError):
        if set(subprocess.check_output(command, timeout=20).split()) == {b"Default"}:
            return True
    write_whole(_record(EXCLUSIVE), b"")
    return False


def were_exclusive() -> bool:
    """Whether `are_shared` has said no on this machine within a day."""
    with suppress(OSError):
        return abs(time.time() - os.path.getmtime(_record(EXCLUSIVE))) < DAY_SECONDS
    return False


def _wake(library: str) -> bool:
    """Asks a driver for its platforms, as a loader does. True if it has any."""
    from ctypes import CDLL, CFUNCTYPE, byref, c_int, c_uint, c_void_p

    if library.endswith(f"/{drivers.NVIDIA_LIBRARY}"):
        drivers.loads_with_companions(library)
    with suppress(OSError, AttributeError):
        find = CDLL(library).clGetExtensionFunctionAddress
        find.restype = c_void_p
        if address := find(b"clIcdGetPlatformIDsKHR"):
            handles, count = (c_void_p * 8)(), c_uint()
            ask = CFUNCTYPE(c_int, c_uint, c_void_p, c_void_p)(address)
            return ask(len(handles), handles, byref(count)) == 0 and count.value > 0
    return False


def _record(name: str) -> str:
    """Where something is noted about the cards: on this machine, and not in a shared home."""
    return os.path.join(temporary_folder() or os.devnull, name)
