"""All that an index is made from, as a file or a pickle holds it."""

from typing import TYPE_CHECKING, Any, NamedTuple

from knn.arrays import Flags, RowSource
from knn.metrics.base import Metric

if TYPE_CHECKING:
    from knn.formats.columns import Names
    from knn.standardise import Scale


class Stored(NamedTuple):
    points: RowSource
    metric: Metric
    columns: "Names" = None
    held: Flags | None = None  # whether each row so far is among the points, unless all are
    scale: "Scale | None" = None  # that the points have been put on, and queries will be
    table: dict[str, Any] | None = None  # JSON: how knn-search read the points from a table

    def standardised(self) -> "Stored":
        """It reads all the points twice."""
        from knn.standardise import Scale

        scale = Scale.of(self.points)
        return self._replace(points=scale.apply_lazily(self.points), scale=scale)
