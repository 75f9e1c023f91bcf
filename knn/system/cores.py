"""How many cores this process may keep busy."""

import math
import os
from functools import cache

from knn.system import groups

_limit: int | None = None  # overrides OMP_NUM_THREADS


def cores() -> int:
    """The number of threads for a search. It may change between two calls."""
    available = min([len(own_cores()), *_quotas()])
    return min(available, _limit or _asked_for() or available)


def own_cores() -> set[int]:
    """The numbers of the cores that the process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def limit_to(count: int | None) -> None:
    """Limits searches to `count` threads from now on, whatever OMP_NUM_THREADS says."""
    global _limit
    _limit = count


def _asked_for() -> int | None:
    """Reads OMP_NUM_THREADS, which is a list with a number for each level of nesting."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else None


@cache
def _quotas() -> list[int]:
    """Returns each control group's CPU quota in cores, rounded up."""
    quotas = []
    for folder in groups.folders("cpu"):
        quota, _, period = groups.content(f"{folder}/cpu.max").partition(" ")
        quota = quota or groups.content(f"{folder}/cpu.cfs_quota_us")
        if quota.isdecimal():
            period = period or groups.content(f"{folder}/cpu.cfs_period_us")
            quotas.append(math.ceil(int(quota) / int(period)))
    return quotas
