"""Exact k-nearest-neighbour search on generated OpenCL kernels."""

from typing import TYPE_CHECKING

from knn.errors import DeviceError, InputError, KnnError

if TYPE_CHECKING:
    from knn.index import Index

__version__ = "0.1.0"
__all__ = ["DeviceError", "Index", "InputError", "KnnError"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the programs can prepare the process before NumPy starts.
    if name == "Index":
        from knn.index import Index

        return Index
    raise AttributeError(f"module 'knn' has no attribute {name!r}")
