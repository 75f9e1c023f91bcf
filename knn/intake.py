"""Checks what a user gives an index: its points, and later its queries and additions."""

from typing import Any

from knn.arrays import Longs, RowSource, Values, is_small_and_finite
from knn.checks.arrays import as_matrix, as_points, as_queries, check_range, in_common_type
from knn.checks.bits import Bits, as_bits
from knn.checks.mapped import MappedFile
from knn.checks.rows import as_groups
from knn.errors import InputError
from knn.limits import MAX_POINTS
from knn.metrics.base import Metric
from knn.metrics.box import Box
from knn.packed import dtype_named, rounded
from knn.points.snapshot import Snapshot
from knn.stored import Stored


def checked_points(
    points: Any,
    metric: Metric,
    groups: Any = None,
    box: Any = None,
    dtype: Any = None,
    *,
    is_borrowed: bool = False,
) -> Stored:
    """Checks the arguments that make an index. Points that are not borrowed are copied."""
    if metric.takes_bits:
        if dtype is not None:
            raise InputError(f"{metric.name} keeps its points as bits: give no dtype")
        given, is_one = as_bits(points, "points")
        if is_one:
            raise InputError("points must be a 2-D array with a row each")
        stored = Stored((bits := Bits.of(given)).words(given, "points"), metric, bits=bits)
    else:
        dtype = None if dtype is None else dtype_named(dtype)
        given, names = as_matrix(points, "points")
        file = MappedFile.behind(given)
        rows = as_points(given, names, dtype, is_ours=is_borrowed)
        names = names if names and len(names) == rows.shape[1] else None
        stored = Stored(rows, metric, names, dtype=dtype, file=file)
    n, d = stored.points.shape
    if n > MAX_POINTS:
        raise InputError(f"an index holds at most {MAX_POINTS:,} points")
    metric.check_argument(stored.points, "points")
    return stored._replace(
        groups=None if groups is None else as_groups(groups, n, "points"),
        box=None if box is None else Box(box, d, metric),
    )


def checked_rows(values: Any, form: Stored, what: str) -> tuple[RowSource, bool]:
    """Checks rows against the `form` of an index's points. Also says if they were one 1-D row."""
    if bits := form.bits:
        rows, is_one = as_bits(values, what, bits)
        return bits.words(rows, what), is_one
    if is_small_and_finite(values) and 1 <= values.ndim <= 2:
        is_one = values.ndim == 1
        rows = values[None] if is_one else values
    else:
        rows, is_one = as_queries(values, form.columns, what)
    if rows.shape[1] != (d := form.points.shape[1]):
        theirs = "the points have" if what == "queries" else "the index has"
        raise InputError(f"{what} have {rows.shape[1]} columns, but {theirs} {d}")
    form.metric.check_argument(rows, what)
    return rows, is_one


def checked_additions(values: Any, form: Stored, points: RowSource) -> Values:
    """Checks points to add. They get the index's fixed type, or else one that holds them all."""
    more = checked_rows(values, form, "points")[0][:]
    if form.dtype:
        check_range(more, "points", form.columns, form.dtype)
        return rounded(more, form.dtype)
    return in_common_type(points, more) if len(more) else more


def checked_groups(groups: Any, snapshot: Snapshot, count: int, what: str) -> Longs | None:
    """Checks the groups of some rows. They must have groups if the points have, and only then."""
    if groups is None and snapshot.groups is not None:
        raise InputError(f"the index has groups, so the {what} need groups too")
    if groups is not None and snapshot.groups is None and snapshot.numbering.issued:
        raise InputError("the index has no groups: give them when it is made")
    return None if groups is None else as_groups(groups, count, what)
