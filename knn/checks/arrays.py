"""Checks the arrays that users pass in, and converts them to the types that knn keeps."""

import sys
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import (
    SINGLE,
    Flags,
    LazyRows,
    RowSource,
    Values,
    aligned_empty,
    each_piece,
    is_mapped,
    is_single,
    pieces,
)
from knn.checks.columns import Names, names_of, places_of
from knn.checks.containers import unwrapped
from knn.checks.digits import with_every_digit
from knn.checks.mapped import read_only_mapping
from knn.errors import InputError
from knn.limits import MAX_DIMENSIONS
from knn.packed import BFLOAT16, HELD_AS, PackedRows, as_numbers, to_raw
from knn.system.memory import require_memory


def as_matrix(values: Any, what: str) -> tuple[Values, Names]:
    """Returns a user's rows as a matrix of numbers, not yet checked, and its columns' names."""
    values = unwrapped(values, what)
    if hasattr(values, "toarray"):
        raise InputError(f"{what} are sparse: use knn.SparseIndex, or call toarray() on them")
    refuse_masked(values, what)
    array: Values = np.empty(0)
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = array.astype(np.float64)
        if array.dtype.name == "bfloat16":  # as a list of ml_dtypes' rows or numbers becomes
            array = array.view(BFLOAT16)
    except (TypeError, ValueError, OverflowError) as error:
        for (row, column), cell in np.ndenumerate(array) if array.ndim == 2 else ():
            if not isinstance(cell, Real | np.bool_):
                holds = f"{repr(cell)[:40]}, which is not a number"
                raise _fault(what, row, column, names_of(values), holds) from error
        raise InputError(f"{what} must be rows of numbers, all of one length") from error
    if array.dtype.kind not in "biuf" and array.dtype != BFLOAT16:
        raise InputError(f"{what} must hold real numbers, not {array.dtype}")
    if array.ndim != 2:
        raise InputError(f"{what} must be a 2-D array with a row each, not of shape {array.shape}")
    if not 1 <= array.shape[1] <= MAX_DIMENSIONS:
        raise InputError(f"{what} must have 1 to {MAX_DIMENSIONS:,} columns, not {array.shape[1]}")
    return with_every_digit(array, values, what), names_of(values)


def as_points(
    values: ArrayLike,
    names: Names = None,
    fixed: str | None = None,
    *,
    is_ours: bool = False,
    may_map: bool = True,
    is_finite: bool = False,
) -> RowSource:
    """Returns checked points that are safe from later writes, in the narrowest exact type.

    If a type is `fixed`, they are rounded to that. They are copied, unless `is_ours` says that
    nobody else will write to them, or they are mapped read-only. If they are known to be finite,
    those that stay where they lie are not read. `names` are for messages.
    """
    array, _ = as_matrix(values, "points")
    own = "bfloat16" if array.dtype == BFLOAT16 else array.dtype.name
    element = fixed or (own if own in HELD_AS else _narrowest(array).name)
    held, rounding = np.dtype(HELD_AS.get(element, element)), None if fixed == own else fixed

    if (mapping := read_only_mapping(array) if may_map else None) is not None:
        array = _holding_open(array, mapping)

    rows: RowSource
    if own == element and lies_in_rows(array) and (mapping is not None or is_ours):
        rows = array.view(held)
        if not is_finite:
            check_range(array, "points", names)
    elif mapping is not None:  # it is converted a block at a time
        check_range(array, "points", names, rounding)
        rows = LazyRows(array.shape, lambda at: to_raw(as_numbers(array[at], rounding), element))
    else:
        if may_map and is_mapped(array):
            require_memory(array.size * held.itemsize, 'a copy of points not mapped with mode "r"')
        rows = aligned_empty(array.shape, held)
        check_range(array, "points", names, rounding, copy=rows)
    return PackedRows(rows, element) if element in HELD_AS else rows


def as_queries(values: Any, wanted: Names, what: str = "queries") -> tuple[Values, bool]:
    """Returns checked queries, and whether they were a single 1-D row.

    A table's columns are put in the order of the points' own, `wanted`.
    """
    values, is_one = _as_rows(unwrapped(values, what))
    array, names = as_matrix(values, what)
    dtype = _sufficient(as_numbers(array[:0]).dtype)
    is_usable = array.dtype == dtype and lies_in_rows(array)
    matrix = array if is_usable else aligned_empty(array.shape, dtype)
    check_range(array, what, names, copy=None if is_usable else matrix)
    places = places_of(wanted, names, what)
    return matrix if places is None else matrix.take(places, axis=1), is_one


def refuse_masked(values: object, what: str) -> None:
    """Refuses masked values, since NumPy would silently drop the mask."""
    if "numpy.ma" in sys.modules:  # or else there can be none
        parts = values if isinstance(values, list | tuple) else [values]
        if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
            raise InputError(f"{what} must have no masked values")


def in_common_type(points: RowSource, more: Values) -> Values:
    """Converts `more` to the first type that holds both them and the points exactly."""
    if (own := points[:0].dtype) == more.dtype:
        return more

    def holds(dtype: np.dtype[Any], rows: RowSource) -> bool:
        with np.errstate(all="ignore"):
            return rows[:0].dtype == dtype or all(
                ((part := rows[piece]).astype(dtype).astype(np.longdouble) == part).all()
                for piece in pieces(rows.shape[1], 0, len(rows))
            )

    for dtype in (own, np.dtype("f8"), np.dtype("i8"), np.dtype("u8"), np.dtype("g")):
        if holds(dtype, more) and (own.char + dtype.char == "fd" or holds(dtype, points)):
            return more.astype(dtype, copy=False)
    raise InputError(f"no one type holds both these {more.dtype} points and the {own} ones exactly")


def in_range(values: Values) -> Flags:
    """Flags the values that round to a finite float32."""
    if values.dtype.itemsize > 4:
        with np.errstate(over="ignore", under="ignore"):
            values = values.astype(np.float32)
    return np.asarray(np.isfinite(values))


def check_range(
    array: Values, what: str, names: Names, rounding: str | None = None, copy: Values | None = None
) -> None:
    """Refuses values beyond the range of float32, or of the type `rounding`.

    It fills `copy` with the rounded values on the way, while they are in cache.
    """

    def check(rows: slice) -> None:
        part = as_numbers(array[rows], rounding)
        if not (usable := in_range(part)).all():
            row, column = np.argwhere(~usable)[0]
            value = as_numbers(array[rows])[row, column]
            cause = "too large for single precision" if np.isfinite(value) else "not finite"
            if in_range(np.asarray(value)):
                cause = f"beyond the range of {rounding}"
            shown = "NaN" if np.isnan(value) else value
            raise _fault(what, rows.start + row, column, names, f"{shown}, which is {cause}")
        if copy is not None:
            copy[rows] = to_raw(part, "bfloat16") if copy.dtype == HELD_AS["bfloat16"] else part

    each_piece(check, *array.shape)


def _as_rows(values: Any) -> tuple[Any, bool]:
    """Turns a single 1-D row into a matrix, and says whether it had to."""
    if isinstance(values, list | tuple):
        is_one = bool(values) and np.isscalar(values[0])
        return [values] if is_one else values, is_one
    if len(getattr(values, "shape", ())) != 1 or hasattr(values, "toarray"):
        return values, False
    return values.to_frame().T if hasattr(values, "iloc") else np.asanyarray(values)[None], True


def _sufficient(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the type in which values of this dtype are kept."""
    if np.can_cast(dtype, np.float32):
        return SINGLE
    return np.dtype(f"{dtype.kind}{dtype.itemsize}" if dtype.itemsize >= 8 else np.float64)


def _narrowest(array: Values) -> np.dtype[Any]:
    """Returns the type in which these points are kept: float32 if that holds them all."""
    dtype = _sufficient(array.dtype)
    parts = (array[piece] for piece in pieces(array.shape[1], 0, len(array)))
    return SINGLE if dtype == SINGLE or all(map(is_single, parts)) else dtype


def lies_in_rows(array: Values) -> bool:
    """Whether a kernel can read the array as it lies."""
    return bool(array.dtype.isnative and array.flags.c_contiguous and array.flags.aligned)


def _fault(what: str, row: int, column: int, names: Names, holds: str) -> InputError:
    name = repr(names[column]) if names else column
    return InputError(f"{what}: row {row} holds {holds} (column {name})")


def _holding_open(array: Values, mapping: Any) -> Values:
    """Returns a view of the array that stops its owner from closing the mapping."""
    whole = np.frombuffer(mapping, np.uint8)
    offset = array.ctypes.data - whole.ctypes.data if array.size else 0
    return np.ndarray(array.shape, array.dtype, whole, offset, array.strides)
