"""Exact k-nearest-neighbour search on generated OpenCL kernels."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from knn.errors import DeviceError, InputError, KnnError

if TYPE_CHECKING:
    from knn.index import Index
    from knn.once import nearest
    from knn.sparse.index import SparseIndex
    from knn.store import Store

__version__ = "0.1.0"
__all__ = ["DeviceError", "Index", "InputError", "KnnError", "SparseIndex", "Store", "nearest"]

# threadpoolctl must know of knn before its first limit is set. The command `knn` does not need it.
if os.path.basename(sys.argv[0] if sys.argv else "") != "knn":
    with suppress(ImportError):  # a hand-in runs without it
        from knn.system import threadpools  # noqa: F401


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the programs can prepare the process before NumPy starts.
    modules = {"Index": "index", "nearest": "once", "SparseIndex": "sparse.index", "Store": "store"}
    if name not in modules:
        raise AttributeError(f"module 'knn' has no attribute {name!r}")
    return getattr(__import__(f"knn.{modules[name]}", fromlist=[name]), name)
