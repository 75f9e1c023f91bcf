"""How much memory the process has, and living under `ulimit -v`."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress

from knn.errors import InputError

M_ARENA_MAX = -8  # of glibc's mallopt
THREAD_BYTES = 32 << 20  # of address space: a stack, and PoCL's buffers
LIBRARY_BYTES = 512 << 20  # and for a driver with its compiler
OWN_GROUPS, GROUPS = "/proc/self/cgroup", "/sys/fs/cgroup"
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # versions 2 and 1


def free_memory() -> int:
    """The bytes that this process could still allocate, at best."""
    page = os.sysconf("SC_PAGE_SIZE")
    free = min([page * os.sysconf("SC_PHYS_PAGES"), *_group_limits()])
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    if cap != resource.RLIM_INFINITY:
        free = min(free, cap - page * int(_content("/proc/self/statm").partition(" ")[0] or 0))
    return max(free, 0)


def _group_limits() -> Iterator[int]:
    """The limits of this process's control group and those above it, as Slurm and Docker set."""
    for line in _content(OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if name := LIMIT_FILES.get(controllers):
            steps = group.rstrip("/").split("/")
            for depth in range(len(steps)):
                limit = _content(os.path.join(GROUPS, controllers, *steps[: depth + 1], name))
                if limit.isdecimal():
                    yield int(limit)


def _content(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read().strip()
    return ""


def require_memory(size: int, what: str) -> None:
    """Refuses `what` before anything is allocated, if its `size` in bytes cannot fit."""
    if size >= 1 << 20 and size > (free := free_memory()):  # less is not worth reading the limits
        raise InputError(f"{what} needs {size >> 20:,} MiB of memory, and {free >> 20:,} are free")


def has_address_space(size: int) -> bool:
    """Drivers reserve far more than they use, and check none of it."""
    return not is_limited() or free_memory() >= size


def too_tight() -> str:
    """What to say when `has_address_space` says no."""
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    return f"`ulimit -v` is {cap >> 20:,} MiB, which is too little"


def economise() -> None:
    """Stops malloc from reserving 64 MiB for every thread."""
    if is_limited():
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(M_ARENA_MAX, 1)


def lets_drivers_start(loaded: bool) -> bool:
    """Whether the drivers' threads fit, and their libraries if those are not `loaded`.

    PoCL aborts if they do not.
    """
    return has_address_space(THREAD_BYTES * (os.cpu_count() or 1) + LIBRARY_BYTES * (not loaded))


def is_limited() -> bool:
    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
