"""The largest job that knn takes."""

import os

from knn.errors import InputError

MAX_POINTS = 2_000_000_000  # a row fits 31 bits, with room for a kernel to step past the end
MAX_DIMENSIONS = 1_000_000
MAX_NEIGHBOURS = 100_000_000
MAX_QUERIES = 1_000_000_000_000
MAX_LABELS = 2**31
MAX_TOKEN = 1_100  # characters in a number: any double, written out in full


def free_memory() -> int:
    """The bytes that this process could still allocate, at best."""
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    free = page * os.sysconf("SC_PHYS_PAGES")
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    if cap != resource.RLIM_INFINITY and os.path.exists("/proc/self/statm"):
        with open("/proc/self/statm") as sizes:
            free = min(free, cap - page * int(sizes.read().split()[0]))
    return max(free, 0)


def require_memory(size: int, what: str) -> None:
    """Refuses `what` before anything is allocated, if its `size` in bytes cannot fit."""
    free = free_memory()
    if size > free:
        raise InputError(f"{what} needs {size >> 20:,} MiB of memory, and {free >> 20:,} are free")
