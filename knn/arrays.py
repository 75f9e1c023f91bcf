"""The arrays that pass between the layers, and the check of those that users bring."""

import math
import os
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from knn.errors import InputError
from knn.limits import MAX_DIMENSIONS

Floats = NDArray[np.float32]
Integers = NDArray[np.integer[Any]]
Keys = NDArray[np.int64]  # neighbours, as knn.search.keys packs them

ALIGNMENT = 128  # what OpenCL asks of memory that a device uses in place
CHECKED_AT_ONCE = 1 << 17  # values; they are still in cache from the copy
BYTES_PER_THREAD = 12 << 20
MOST_THREADS = 8  # the memory is no faster for more


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised array that a kernel may read as whole vectors."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def as_matrix(values: ArrayLike, what: str, *, keep: bool = False, first: int = 0) -> Floats:
    """`values` as finite float32 rows in C order. The caller's array is never written to.

    With `keep`, the result is safe from later writes by the caller, so an ordinary
    array is copied. A read-only or memory-mapped one is trusted to stay as it is.
    `first` is the number of the first row, for messages.
    """
    array = _numeric(values, what)
    if array.ndim != 2:
        raise InputError(f"{what} must be a 2-D array with a row each, not of shape {array.shape}")
    if not 1 <= array.shape[1] <= MAX_DIMENSIONS:
        raise InputError(f"{what} must have 1 to {MAX_DIMENSIONS:,} columns, not {array.shape[1]}")

    steady = not keep or _is_steady(array)
    usable = array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned
    matrix = array if usable and steady else aligned_empty(array.shape, np.float32)
    threads = min(matrix.nbytes // BYTES_PER_THREAD, os.cpu_count() or 1, MOST_THREADS)
    fill = partial(_fill, matrix, array, what, first)
    if threads < 2:
        fill(0, len(array))
    else:
        from concurrent.futures import ThreadPoolExecutor

        edges = [len(array) * share // threads for share in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, edges, edges[1:]))  # raises for the first bad row
    return matrix


def _fill(matrix: Floats, array: NDArray[Any], what: str, first: int, begin: int, end: int) -> None:
    """Checks the rows begin..end-1, and copies them unless the two arrays are one."""
    step = max(1, CHECKED_AT_ONCE // array.shape[1])
    for start in range(begin, end, step):
        rows = slice(start, min(start + step, end))
        if matrix is not array:
            with np.errstate(over="ignore"):
                matrix[rows] = array[rows]
        if not np.isfinite(matrix[rows]).all():
            row, column = np.argwhere(~np.isfinite(matrix[rows]))[0]
            value = array[start + row, column]
            cause = "too large for single precision" if np.isfinite(value) else "not finite"
            shown = "NaN" if np.isnan(value) else value
            raise InputError(f"{what}: row {first + start + row} holds {shown}, which is {cause}")


def _is_steady(array: NDArray[Any]) -> bool:
    """A read-only view of a writable array, as pandas gives, is not."""
    owner = array.base if isinstance(array.base, np.ndarray) else array
    return isinstance(owner, np.memmap) or not owner.flags.writeable


def _numeric(values: ArrayLike, what: str) -> NDArray[Any]:
    if hasattr(values, "toarray"):
        raise InputError(f"{what} must be dense: call toarray() on a sparse matrix")
    if hasattr(values, "recordmask") and np.ma.is_masked(values):
        raise InputError(f"{what} must have no masked values")
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be rows of numbers, all of one length") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold real numbers, not {array.dtype}")
    return array
