"""The largest job that knn takes."""

import os
from collections.abc import Iterator
from contextlib import suppress

from knn.errors import InputError

MAX_POINTS = 2_000_000_000  # a row fits 31 bits, with room for a kernel to step past the end
MAX_DIMENSIONS = 1_000_000
MAX_NEIGHBOURS = 100_000_000
MAX_QUERIES = 1_000_000_000_000
MAX_LABELS = 2**31
MAX_TOKEN = 1_100  # characters in a number: any double, written out in full

OWN_GROUPS, GROUPS = "/proc/self/cgroup", "/sys/fs/cgroup"
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # versions 2 and 1


def free_memory() -> int:
    """The bytes that this process could still allocate, at best."""
    import resource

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
