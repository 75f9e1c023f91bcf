"""Checks the sparse matrices that users pass in, and copies them to the form that kernels read."""

import copy
from typing import Any, NamedTuple

import numpy as np

from codegen.sparse import Sorter
from knn.arrays import DOUBLE, SINGLE, Doubles, Integers, Longs, Values, widened
from knn.checks.arrays import as_queries, in_range
from knn.checks.digits import with_every_digit
from knn.errors import InputError
from knn.limits import MAX_POINTS
from knn.runtime.device import Device
from knn.sparse.launches import C_TYPES, row_ranges, run, zeros


class SparseRows(NamedTuple):
    """A matrix in CSR form, with SciPy's names. Making one does not need SciPy."""

    indptr: Longs  # row i has the entries indptr[i]:indptr[i + 1]
    indices: Integers  # each entry's column
    data: Values
    shape: tuple[int, int]
    remainders: Doubles | None = None  # to add to `data`, for numbers with more digits than float64


def as_sparse(values: Any, what: str, device: Device) -> tuple[SparseRows, bool]:
    """Checks the "points" or the "queries". Also says whether they were a single 1-D row.

    Each row's columns then ascend. Points are copied, as float32 or float64. Queries are float64.
    """
    matrix, is_one = _as_csr(values, what)
    _check_structure(matrix, what)
    rows = _as_floats(matrix, what)
    if _is_sorted(rows):
        return copy.deepcopy(rows) if what == "points" else rows, is_one
    if rows.remainders is None and (in_order := _sorted(rows, device)):
        return in_order, is_one
    if isinstance(matrix, SparseRows):
        raise InputError(f"{what}: the matrix is damaged, since a row repeats a column")
    matrix = matrix.copy()
    matrix.has_sorted_indices = matrix.has_canonical_format = False  # they may be out of date
    matrix.sum_duplicates()  # in the matrix's own type, as `toarray` does
    return _as_floats(matrix, what), is_one


def _as_csr(values: Any, what: str) -> tuple[Any, bool]:
    """Converts any matrix to CSR, if need be. Also says whether it was a 1-D row."""
    if isinstance(values, SparseRows):
        return values, False
    if not hasattr(values, "tocsr"):
        from scipy.sparse import csr_array

        dense, is_one = as_queries(values, None, what)
        return csr_array(dense), is_one
    if values.ndim > 2:
        raise InputError(f"{what} must be a 2-D matrix with a row each, not {values.shape}")
    is_one = values.ndim == 1
    return (values.reshape(1, -1) if is_one else values).tocsr(), is_one


def _check_structure(matrix: Any, what: str) -> None:
    """Refuses arrays that form no matrix. SciPy allows them, and a kernel would crash on them."""
    (n, d), indptr, indices = matrix.shape, matrix.indptr, matrix.indices
    if matrix.data.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold real numbers, not {matrix.data.dtype}")
    if not 0 <= n <= MAX_POINTS:
        raise InputError(f"{what} may have at most {MAX_POINTS:,} rows")
    has_rows = len(indptr) == n + 1 and indptr[0] == 0 and (indptr[:-1] <= indptr[1:]).all()
    if not has_rows or indptr[-1] > min(len(indices), len(matrix.data)):
        raise InputError(f"{what}: the matrix is damaged, since indptr does not fit its entries")
    used = indices[: indptr[-1]]
    if len(used) and not 0 <= used.min() <= used.max() < d:
        raise InputError(f"{what}: the matrix has an entry outside its {d:,} columns")


def _as_floats(matrix: Any, what: str) -> SparseRows:
    """Converts a CSR matrix to the kernels' types. Refuses values beyond float32's range."""
    indptr = matrix.indptr.astype(np.int64)
    given, indices = matrix.data[: indptr[-1]], matrix.indices[: indptr[-1]]
    if not (is_usable := in_range(given)).all():
        entry = is_usable.argmin()
        row, value = indptr.searchsorted(entry, "right") - 1, given[entry]
        cause = "too large for single precision" if np.isfinite(value) else "not finite"
        holds = f"{'NaN' if np.isnan(value) else value}, which is {cause}"
        raise InputError(f"{what}: row {row} holds {holds} (column {indices[entry]})")
    is_single = what == "points" and np.can_cast(given.dtype, SINGLE)
    data = given.astype(SINGLE if is_single else DOUBLE, copy=False)
    remainders = getattr(matrix, "remainders", None)
    if given.dtype != DOUBLE and given.dtype.itemsize >= 8:
        lost = widened(with_every_digit(given, given, what)) - data
        remainders = lost.astype(DOUBLE) if lost.any() else None
    indices = indices.astype(np.int32 if matrix.shape[1] < 2**31 else np.int64, copy=False)
    return SparseRows(indptr, indices, data, matrix.shape, remainders)


def _is_sorted(rows: SparseRows) -> bool:
    is_rising = np.concatenate([[True], rows.indices[:-1] < rows.indices[1:], [True]])
    is_rising[rows.indptr] = True  # a row may begin with any column
    return bool(is_rising.all())


def _sorted(rows: SparseRows, device: Device) -> SparseRows | None:
    """Copies the rows with their columns in order. Returns None if SciPy has to do that."""
    indices, data = (zeros(len(part), part.dtype) for part in (rows.indices, rows.data))
    has_failed = zeros(1, np.int32)
    outputs = {"sorted_indices": indices, "sorted_data": data, "has_failed": has_failed}
    launch = Sorter(C_TYPES[indices.dtype.name], C_TYPES[data.dtype.name]).sort
    for first, last in row_ranges(rows.indptr)[0]:
        run(device, launch, outputs, **rows._asdict(), first=first, last=last)
    return None if has_failed[0] else rows._replace(indices=indices, data=data)
