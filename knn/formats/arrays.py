"""The check of the arrays that users bring."""

import os
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knn.arrays import Floats, aligned_empty, pieces
from knn.errors import InputError
from knn.limits import MAX_DIMENSIONS

BYTES_PER_THREAD = 12 << 20
MOST_THREADS = 8  # the memory is no faster for more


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
    matrix = array if is_plain(array) and steady else aligned_empty(array.shape, np.float32)
    fill = partial(_fill, matrix, array, what, first)
    if (threads := min(matrix.nbytes // BYTES_PER_THREAD, MOST_THREADS)) < 2:
        fill(0, len(array))
    else:
        from concurrent.futures import ThreadPoolExecutor

        threads = min(threads, os.cpu_count() or 1)
        edges = [len(array) * share // threads for share in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, edges, edges[1:]))  # raises for the first bad row
    return matrix


def is_plain(array: NDArray[Any]) -> bool:
    """Whether kernels can read the array as it lies."""
    return bool(array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned)


def _fill(matrix: Floats, array: NDArray[Any], what: str, first: int, begin: int, end: int) -> None:
    """Checks the rows begin..end-1, and copies them unless the two arrays are one."""
    for rows in pieces(array.shape[1], begin, end):
        if matrix is not array:
            with np.errstate(over="ignore"):
                matrix[rows] = array[rows]
        if not np.isfinite(matrix[rows]).all():
            row, column = np.argwhere(~np.isfinite(matrix[rows]))[0]
            value = array[rows.start + row, column]
            cause = "too large for single precision" if np.isfinite(value) else "not finite"
            shown = "NaN" if np.isnan(value) else value
            number = first + rows.start + row
            raise InputError(f"{what}: row {number} holds {shown}, which is {cause}")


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
