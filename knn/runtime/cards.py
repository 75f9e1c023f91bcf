"""Decides when the graphics cards are started, and remembers how long that takes.

Starting takes one to three seconds unless something keeps the cards awake, and merely listing the
devices starts them. So a program starts them early, in a thread, or else lists no devices.
"""

import os
import threading
import time
from contextlib import suppress
from functools import cache

from knn.errors import DeviceError
from knn.runtime import nvidia
from knn.runtime.folders import read_trusted, temporary_folder, write_whole
from knn.runtime.opencl import drivers
from knn.system import memory

ASSUMED_START_SECONDS = 1.0  # until a start has been timed on this machine
CONTEXT_SECONDS = 0.25  # assumed for a context and its programs
START, EXCLUSIVE = "card-start-seconds", "cards-are-exclusive"  # files; see `_record`
DAY_SECONDS = 86_400
# The address space that a driver with its compiler takes, and each of its threads.
DRIVER_BYTES, THREAD_BYTES = 1 << 30, 32 << 20

_starting: threading.Thread | None = None


def start_seconds() -> float:
    """How long it is expected to take until a card can search."""
    with suppress(ValueError):
        return float(read_trusted(_record(START)) or "") + CONTEXT_SECONDS
    return ASSUMED_START_SECONDS + CONTEXT_SECONDS


def have_a_driver() -> bool:
    """Whether any card's driver is installed. This looks at files, and loads none."""
    return bool(drivers.cards()) or nvidia.has_cuda()


def drivers_have_room() -> bool:
    """Whether `ulimit -v` lets drivers start. They abort or hang where it does not."""
    return memory.has_address_space(DRIVER_BYTES + THREAD_BYTES * (os.cpu_count() or 1))


def start(spec: str = "auto") -> None:
    """Starts the cards in a thread, through the driver that `spec` names or the first that works.

    Only the first call does anything.
    """
    global _starting
    if _starting is None and drivers_have_room():
        # Setting a new variable may move the environment in memory while a driver reads it. So
        # those that importing NumPy and pyopencl would set are set before the thread starts.
        os.environ.setdefault("OPENBLAS_MAIN_FREE", "1")
        os.environ.setdefault("PYOPENCL_HOME", "1")
        drivers.prepare()
        _starting = threading.Thread(target=_wake, args=[spec], daemon=True)
        _starting.start()


def _wake(spec: str) -> None:
    begun = time.perf_counter()
    with suppress(DeviceError):
        if spec.startswith("cuda") or not drivers.wake_cards():
            from knn.runtime.cuda.driver import started_driver

            started_driver()
        write_whole(_record(START), b"%.3f\n" % (time.perf_counter() - begun))


def are_starting() -> bool:
    """Whether the cards are still starting, so that listing the devices would have to wait."""
    return bool(_starting and _starting.is_alive())


def wait_until_started() -> None:
    if _starting:
        _starting.join()


@cache
def are_shared() -> bool:
    """Whether NVIDIA's cards take a second process. One in exclusive mode does not.

    Where nvidia-smi does not tell the mode, the worst is assumed.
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


def _record(name: str) -> str:
    """The path of a file of facts about the cards. It is local, since a home may be shared."""
    return os.path.join(temporary_folder() or os.devnull, name)
