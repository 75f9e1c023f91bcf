"""Living under `ulimit -v`. Drivers reserve far more than they use, and check none of it."""

import logging
import os
import resource

from knn.limits import free_memory

log = logging.getLogger("knn")

TIGHT = "`ulimit -v` leaves too little room"
M_ARENA_MAX = -8  # of glibc's mallopt
PER_THREAD = 32 << 20  # bytes; a stack, and PoCL's buffers


def has_room(size: int) -> bool:
    return not _limited() or free_memory() >= size


def economise() -> None:
    """Stops malloc from reserving 64 MiB for every thread."""
    if _limited():
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(M_ARENA_MAX, 1)


def lets_drivers_start(loaded: bool) -> bool:
    """Whether the drivers' threads fit beside their libraries. PoCL aborts if they do not."""
    if loaded and has_room(PER_THREAD * (os.cpu_count() or 1)):
        return True
    if not has_room(PER_THREAD * (os.cpu_count() or 1) + (512 << 20)):
        log.warning("%s to start OpenCL", TIGHT)
    return False


def _limited() -> bool:
    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
