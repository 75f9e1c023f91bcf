"""Checks the masks, the row numbers, the groups and the radii that users pass in."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Doubles, Longs, Values, to_24_bits
from knn.checks.arrays import refuse_masked
from knn.checks.containers import on_host, unwrapped
from knn.errors import InputError
from knn.metrics.base import Metric

LARGEST_GROUP = 2**63 - 1  # reserved, so that every group + 1 fits in 64 bits


def as_where(where: ArrayLike, issued: int, alive: int) -> Values:
    """Checks `where`: a flag for each of the rows `issued` so far, or some row numbers."""
    given = _unmasked(where)
    if given.dtype != bool:
        return _numbers(given, issued, alive, "where")
    if given.shape != (issued,):
        each = f"a flag for each of the {issued:,} rows"
        if alive < issued:
            each += ", the removed ones too"
        raise InputError(f"where must have {each}, not the shape {given.shape}")
    return given


def as_distinct_rows(rows: ArrayLike, issued: int, alive: int) -> Longs:
    return np.unique(_numbers(_unmasked(rows), issued, alive, "rows"))


def as_rows(rows: Any, issued: int, alive: int) -> Longs:
    """Returns the row numbers that a subscript names: rows, a slice or a mask."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(issued))
    given = np.empty((0, 0), object) if isinstance(rows, tuple) else _unmasked(rows)
    if given.dtype == bool:
        return np.flatnonzero(as_where(given, issued, alive))
    if given.dtype.kind not in "iu" and given.shape != (0,):
        raise InputError("rows must be whole numbers, a slice or a mask")
    return _known(given, issued).astype(np.int64)


def as_groups(groups: Any, count: int, what: str) -> Longs:
    """Returns a group for each of `count` points or queries. One number stands for all."""
    if type(groups) is int and count == 1 and abs(groups) < LARGEST_GROUP:
        return np.array([groups])
    refuse_masked(groups, "groups")
    given = _unmasked(unwrapped(groups, "groups"))
    if given.shape not in ((), (count,)):
        raise InputError(f"there must be one group, or one for each of the {count:,} {what}")
    if given.size and (given.dtype.kind not in "iub" or int(given.max()) >= LARGEST_GROUP):
        raise InputError(f"groups must be whole numbers below 2^63 - 1, not {given.dtype}")
    return np.broadcast_to(given, count).astype(np.int64)


def checked_radii(radius: ArrayLike, count: int, metric: Metric, name: str = "radius") -> Doubles:
    """Checks one radius, or one for each query, and rounds them as the distances are."""
    if not metric.is_distance:
        raise InputError(f"a {name} needs a distance, and {metric.name} is not one")
    refuse_masked(radius, f"a {name}")
    radii = np.asarray(on_host(radius, "the radii"))
    if radii.dtype.kind not in "iuf" or not (radii >= 0).all():
        raise InputError(f"a {name} must be a number that is not negative")
    if radii.shape not in ((), (count,)):
        raise InputError(f"there must be one {name}, or one for each of the {count:,} queries")
    return to_24_bits(radii.astype(np.float64).reshape(-1))


def _numbers(numbers: Values, issued: int, alive: int, name: str) -> Longs:
    takes_masks = name == "where"
    if numbers.ndim > 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        mask = "a mask, or " if takes_masks else ""
        raise InputError(f"{name} must be {mask}a 1-D array of whole numbers")
    if _are_flags(numbers, issued, alive):
        advice = "give it as bool" if takes_masks else "give numpy.flatnonzero of it"
        raise InputError(f"{name} looks like a mask of {numbers.dtype}, not rows: {advice}")
    return _known(numbers, issued).astype(np.int64, copy=False).reshape(-1)


def _known(numbers: Values, issued: int) -> Values:
    if (is_unknown := (numbers < 0) | (numbers >= issued)).any():
        known = f"the rows are 0 to {issued - 1:,}" if issued else "the index is empty"
        raise InputError(f"there is no row {numbers[is_unknown][0]}: {known}")
    return numbers


def _unmasked(given: ArrayLike) -> Values:
    """Converts a mask or row numbers to an array, without what a masked array hides."""
    given = on_host(given, "the rows")
    if hasattr(given, "recordmask") and isinstance(given, np.ma.MaskedArray) and given.ndim <= 1:
        return np.asarray(given.filled(False) if given.dtype == bool else given.compressed())
    try:
        return np.asarray(given)
    except ValueError:
        return np.empty((0, 0))


def _are_flags(numbers: Values, issued: int, alive: int) -> bool:
    """Whether the numbers look like a mask: they repeat, and each is 0 or else 1 (or 255).

    They must also be as many as the rows, or be bytes, which is how masks usually come.
    """
    if numbers.size < 2 or not (numbers.size in (issued, alive) or numbers.dtype == np.uint8):
        return False
    largest = numbers.max()
    if largest not in (0, 1, 255) or not ((numbers == 0) | (numbers == largest)).all():
        return False
    return numbers.size > 2 or bool(numbers[0] == numbers[1])
