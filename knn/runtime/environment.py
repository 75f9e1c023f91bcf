"""Prepares the process for OpenCL, and steers round PoCL's traps."""

import os
from functools import cache

from knn.runtime import memory, pocl


@cache
def prepare() -> None:
    """Sets what pyopencl and PoCL read once, when they start."""
    # pyopencl's own cache is an SQLite file, which needs a home and locks badly on NFS.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    # Otherwise PoCL compiles each kernel again at its first launch, outside the saved binary.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    memory.economise()
    if folder := pocl.folder():
        os.environ["POCL_CACHE_DIR"] = str(folder)


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
