"""All that an index is made from, as a file or a pickle holds it."""

from typing import TYPE_CHECKING, Any, NamedTuple

from knn.arrays import SINGLE, Flags, LazyRows, RowSource, is_mapped
from knn.errors import InputError
from knn.limits import MAX_POINTS
from knn.metrics.base import Metric
from knn.packed import raw_rows

if TYPE_CHECKING:
    from knn.formats.columns import Names
    from knn.standardise import Scale

CONVERTING_BYTES = 256 << 20


class Stored(NamedTuple):
    points: RowSource
    metric: Metric
    columns: "Names" = None
    held: Flags | None = None  # whether each row so far is among the points, unless all are
    scale: "Scale | None" = None  # that the points have been put on, and queries will be
    table: dict[str, Any] | None = None  # JSON: how knn-search read the points from a table

    @classmethod
    def of(cls, points: Any, metric: Metric, *, is_borrowed: bool = False) -> "Stored":
        """From a user's points, which are checked. They are copied unless they are borrowed."""
        from knn.formats.arrays import as_points
        from knn.formats.columns import names_of

        rows = as_points(points, is_ours=is_borrowed)
        if not 1 <= len(rows) <= MAX_POINTS:
            raise InputError(f"there must be 1 to {MAX_POINTS:,} points, not {len(rows):,}")
        metric.check(rows, "points")
        names = names_of(points)
        return cls(rows, metric, names if names and len(names) == rows.shape[1] else None)

    @property
    def usual_cap(self) -> int | None:
        """On memory, where the points are in a file and the host would have to convert them."""
        raw, metric = raw_rows(self.points), self.metric
        is_converted = self.points[:0].dtype != SINGLE or (metric.converts and not metric.has_terms)
        if isinstance(raw, LazyRows) or (is_converted and is_mapped(raw)):
            return CONVERTING_BYTES
        return None

    def standardised(self) -> "Stored":
        """It reads all the points twice."""
        from knn.standardise import Scale

        scale = Scale.of(self.points)
        return self._replace(points=scale.apply_lazily(self.points), scale=scale)
