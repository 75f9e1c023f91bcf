"""Keeps the digits of numbers that a double cannot hold, such as timestamps in nanoseconds."""

from numbers import Rational
from typing import Any

import numpy as np

from knn.arrays import Values
from knn.errors import InputError

SAFE_DIGITS = 15  # a double keeps any number with this many
EXACT_WHOLE = 2.0**53  # from here on, a double skips whole numbers
# From here on, a number may be a time in seconds whose fraction a double cuts short.
LARGE = 2.0**29
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant
TOO_MANY_DIGITS = "on this system, numbers can have only 15 digits: subtract a common offset"


def with_every_digit(array: Values, given: Any, what: str) -> Values:
    """Restores the digits that were lost when `given` became the float64 `array`."""
    if array.dtype.kind in "iu" and not HAS_LONG_DOUBLE and _exceeds(array, EXACT_WHOLE):
        require_long_double(what)
    # The cells may differ in type in a list, a data frame or an array of objects.
    may_mix_types = getattr(given, "dtype", object) == object  # noqa: E721
    if array.dtype == np.float64 and may_mix_types and _exceeds(array, LARGE):
        doubles = array
        for place in np.flatnonzero((abs(array) >= LARGE).any(axis=0)).tolist():
            cells = _column(given, place)
            if set(map(type, cells)) <= {float, np.float64, np.float32}:
                continue
            if not HAS_LONG_DOUBLE and not all(map(_has_few_digits, cells)):
                require_long_double(what)
            array = array.astype(np.longdouble, copy=array is doubles)
            array[:, place] = [_long_double(cell, what) for cell in cells]
    return _narrowed(array) if array.dtype.itemsize > 8 else array


def require_long_double(what: str) -> None:
    """Refuses numbers that need long doubles, on a system that has none."""
    if not HAS_LONG_DOUBLE:
        raise InputError(f"{what}: {TOO_MANY_DIGITS}")


def _narrowed(values: Values) -> Values:
    """Converts long doubles to a usual type, if one holds them exactly."""
    with np.errstate(all="ignore"):
        for dtype in (np.float64, np.int64, np.uint64):
            if np.array_equal(narrow := values.astype(dtype), values, equal_nan=True):
                return narrow
    return values


def _has_few_digits(cell: Any) -> bool:
    digits = "".join(filter(str.isdigit, str(cell))).strip("0")
    return isinstance(cell, float) or len(digits) <= SAFE_DIGITS


def _exceeds(array: Values, limit: float) -> bool:
    return bool(array.size and (array.min() <= -limit or array.max() >= limit))


def _column(given: Any, place: int) -> list[Any]:
    """Returns a column's cells, each in its own type."""
    if hasattr(given, "iloc"):  # pandas
        return list(given.iloc[:, place].tolist())
    if hasattr(given, "to_series"):  # Polars
        return list(given.to_series(place).to_list())
    if hasattr(given, "column"):  # Arrow
        return list(given.column(place).to_pylist())
    rows = given if isinstance(given, list | tuple) else np.asarray(given, object)
    return [row.iloc[place] if hasattr(row, "iloc") else row[place] for row in rows]


def _long_double(cell: Any, what: str) -> np.longdouble:
    if isinstance(cell, int | float | np.number | np.bool_):
        return np.longdouble(cell)
    try:
        return np.longdouble(float(cell) if isinstance(cell, Rational) else str(cell))
    except ValueError:
        raise InputError(f"{what} must hold real numbers, not {repr(cell)[:40]}") from None
