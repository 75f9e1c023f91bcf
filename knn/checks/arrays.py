"""Checks the arrays that users pass in, and converts them to the types that knn keeps."""

import sys
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knn.arrays import (
    Choice,
    LazyRows,
    RowSource,
    Values,
    aligned_empty,
    each_piece,
    is_mapped,
    is_single,
    pieces,
    sample_rows,
)
from knn.checks.columns import Names, names_of, places_of
from knn.checks.containers import BFLOAT16, unwrapped
from knn.checks.digits import with_every_digit
from knn.checks.mapped import read_only_mapping
from knn.checks.rounding import rounded
from knn.errors import InputError
from knn.limits import MAX_DIMENSIONS
from knn.packed import HELD_AS, PackedRows, raw_rows, storage_of, to_floats
from knn.system.memory import require_memory


def as_matrix(values: Any, what: str) -> tuple[Values, Names]:
    """Returns a user's rows as a matrix of numbers, not yet checked, and its columns' names."""
    given = unwrapped(values, what)
    return _numeric(given, what), names_of(given)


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
    array = _numeric(values, "points")
    own = "bfloat16" if array.dtype == BFLOAT16 else array.dtype.name
    element = fixed or (own if own in HELD_AS else _narrowest(array).name)
    held = HELD_AS[element] if element in HELD_AS else np.dtype(element)
    dtype = BFLOAT16 if element == "bfloat16" else held
    rounding = None if fixed == own else fixed

    if (mapping := read_only_mapping(array) if may_map else None) is not None:
        array = _holding_open(array, mapping)

    def read(choice: Choice) -> Values:
        part = _kept_as(_rounded(array[choice], rounding), dtype)
        return np.ascontiguousarray(part, dtype).view(held)

    rows: RowSource
    if _lies_as(array, dtype) and (mapping is not None or is_ours):
        rows = (array if is_finite else _checked(array, array, "points", names)).view(held)
    elif mapping is not None:  # it is converted a block at a time
        _checked(array, array, "points", names, rounding)
        rows = LazyRows(array.shape, read)
    else:
        if may_map and is_mapped(array):
            require_memory(array.size * dtype.itemsize, 'a copy of points not mapped with mode "r"')
        matrix = aligned_empty(array.shape, dtype)
        rows = _checked(array, matrix, "points", names, rounding).view(held)
    return PackedRows(rows, element) if element in HELD_AS else rows


def rounded_points(values: Values, fixed: str, names: Names) -> Values:
    """Rounds checked points to a type, as float32 or float64. Refuses any that do not fit."""
    points = rounded(values, fixed)
    if not in_range(points).all():
        _checked(values, values, "points", names, fixed)
    return points


def as_array(points: RowSource) -> Values:
    """Returns all the rows, in a form from which `as_points` restores their own type."""
    raw = raw_rows(points)[:]
    return raw.view(BFLOAT16) if storage_of(points).element == "bfloat16" else raw


def as_given(points: RowSource) -> Values:
    """Returns all the rows in their own type, or in float32 if NumPy lacks that."""
    return _as_numbers(as_array(points))


def as_queries(values: Any, wanted: Names, what: str = "queries") -> tuple[Values, bool]:
    """Returns checked queries, and whether they were a single 1-D row.

    A table's columns are put in the order of the points' own, `wanted`.
    """
    values, is_one = _as_rows(unwrapped(values, what))
    array, names = _as_numbers(_numeric(values, what)), names_of(values)
    dtype = _sufficient(array.dtype)
    matrix = array if _lies_as(array, dtype) else aligned_empty(array.shape, dtype)
    _checked(array, matrix, what, names)
    places = places_of(wanted, names, what)
    return matrix if places is None else matrix.take(places, axis=1), is_one


def refuse_masked(values: object, what: str) -> None:
    """Refuses masked values, since NumPy would silently drop the mask."""
    if "numpy.ma" in sys.modules:  # or else there can be none
        parts = values if isinstance(values, list | tuple) else [values]
        if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
            raise InputError(f"{what} must have no masked values")


def _as_rows(values: Any) -> tuple[Any, bool]:
    """Turns a single 1-D row into a matrix, and says whether it had to."""
    if isinstance(values, list | tuple):
        is_one = bool(values) and np.isscalar(values[0])
        return [values] if is_one else values, is_one
    if len(getattr(values, "shape", ())) != 1 or hasattr(values, "toarray"):
        return values, False
    return values.to_frame().T if hasattr(values, "iloc") else np.asanyarray(values)[None], True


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


def in_range(values: Values) -> NDArray[np.bool_]:
    """Flags the values that round to a finite float32."""
    values = _as_numbers(values)
    if values.dtype.itemsize > 4:
        with np.errstate(over="ignore", under="ignore"):
            values = values.astype(np.float32)
    return np.asarray(np.isfinite(values))


def _as_numbers(array: Values) -> Values:
    return to_floats(array.view(np.uint16), "bfloat16") if array.dtype == BFLOAT16 else array


def _sufficient(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the type in which values of this dtype are kept."""
    if np.can_cast(dtype, np.float32):
        return np.dtype(np.float32)
    return np.dtype(f"{dtype.kind}{dtype.itemsize}" if dtype.itemsize >= 8 else np.float64)


def _narrowest(array: Values) -> np.dtype[Any]:
    """Returns the type in which these points are kept: float32 if that holds them all."""
    dtype = _sufficient(array.dtype)
    if dtype.itemsize > 4 and is_single(array[sample_rows(len(array), 32)]) and _all_single(array):
        return np.dtype(np.float32)
    return dtype


def _rounded(values: Values, rounding: str | None) -> Values:
    return rounded(_as_numbers(values), rounding) if rounding else values


def _kept_as(values: Values, dtype: np.dtype[Any]) -> Values:
    """Puts rounded values in a form that NumPy can convert to `dtype`, which may be bfloat16."""
    if dtype != BFLOAT16 or values.dtype == BFLOAT16:
        return values
    return (values.view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)


def _lies_as(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    return bool(array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned)


def _all_single(array: NDArray[Any]) -> bool:
    found = [True]

    def check(rows: slice) -> None:
        if found[0] and not is_single(array[rows]):
            found[0] = False

    each_piece(check, *array.shape)
    return found[0]


def _checked(
    array: NDArray[Any], matrix: Values, what: str, names: Names, rounding: str | None = None
) -> Values:
    """Refuses values beyond float32's range, and copies `array` to `matrix` if they differ.

    With `rounding`, the values must fit that type too, and are rounded to it.
    """

    def check(rows: slice) -> None:
        part = _rounded(array[rows], rounding)
        if matrix is not array:
            with np.errstate(over="ignore", invalid="ignore"):
                matrix[rows] = _kept_as(part, matrix.dtype)
        if not (usable := in_range(part if rounding else matrix[rows])).all():
            row, column = np.argwhere(~usable)[0]
            value = _as_numbers(array[rows])[row, column]
            cause = "too large for single precision" if np.isfinite(value) else "not finite"
            if in_range(np.asarray(value)):
                cause = f"beyond the range of {rounding}"
            shown = "NaN" if np.isnan(value) else value
            raise _fault(what, rows.start + row, column, names, f"{shown}, which is {cause}")

    each_piece(check, *array.shape)
    return matrix


def _fault(what: str, row: int, column: int, names: Names, holds: str) -> InputError:
    name = repr(names[column]) if names else column
    return InputError(f"{what}: row {row} holds {holds} (column {name})")


def _holding_open(array: NDArray[Any], mapping: Any) -> NDArray[Any]:
    """Returns a view of the array that stops its owner from closing the mapping."""
    whole = np.frombuffer(mapping, np.uint8)
    offset = array.ctypes.data - whole.ctypes.data if array.size else 0
    return np.ndarray(array.shape, array.dtype, whole, offset, array.strides)


def _numeric(values: ArrayLike, what: str) -> NDArray[Any]:
    if hasattr(values, "toarray"):
        raise InputError(f"{what} are sparse: use knn.SparseIndex, or call toarray() on them")
    refuse_masked(values, what)
    array: NDArray[Any] = np.empty(0)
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
    return with_every_digit(array, values, what)
