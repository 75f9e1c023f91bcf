"""`Stored`: all that an index is made from, as a file or a pickle holds it."""

from typing import TYPE_CHECKING, Any, NamedTuple

from knn.arrays import (
    SINGLE,
    Doubles,
    Flags,
    Floats,
    LazyRows,
    Longs,
    RowSource,
    is_mapped,
    widened,
)
from knn.metrics.base import Metric
from knn.packed import raw_rows

if TYPE_CHECKING:
    from knn.checks.bits import Bits
    from knn.checks.columns import Names
    from knn.checks.mapped import MappedFile
    from knn.metrics.box import Box
    from knn.standardise import Scale

CONVERTING_BYTES = 256 << 20


class CodedSegment(NamedTuple):
    """The four-bit codes of one segment's points."""

    fingerprint: int  # of the points
    centre: Floats
    plane: RowSource  # with a row of words for each tile of points


class SavedCodes(NamedTuple):
    """What a saved index keeps to answer its first query at once: see docs/storage.md."""

    measures: Doubles  # that the metric takes of each point
    segments: list[CodedSegment]


class Stored(NamedTuple):
    """The points, with all the settings for measuring and numbering them."""

    points: RowSource  # as they were given, before any scale
    metric: Metric
    columns: "Names" = None
    held: Flags | None = None  # flags the rows so far that are still there; None for all
    scale: "Scale | None" = None  # on which the points and the queries are measured
    table: dict[str, Any] | None = None  # JSON: how knn-search read the points from a table
    groups: Longs | None = None  # one for each point
    box: "Box | None" = None
    bits: "Bits | None" = None  # under a metric on bits, whose points are words
    dtype: str | None = None  # that the user has fixed: all points are rounded to it
    file: "MappedFile | None" = None  # in which the points lie; it is not saved
    codes: SavedCodes | None = None  # only in a saved index

    @property
    def usual_cap(self) -> int | None:
        """The default cap on memory, for points in a file that the host would have to convert."""
        raw, metric = raw_rows(self.points), self.metric
        is_converted = self.points[:0].dtype != SINGLE or (metric.converts and not metric.has_terms)
        if self.bits:
            return None
        if isinstance(raw, LazyRows) or ((is_converted or self.scale) and is_mapped(raw)):
            return CONVERTING_BYTES
        return None

    def standardised(self, numeric: int | None) -> "Stored":
        """Adds the scale of the first `numeric` columns, or of all. It reads the points twice."""
        from knn.standardise import Scale

        return self._replace(scale=Scale.of(self.points, numeric))


def scaled(rows: RowSource, scale: "Scale | None") -> RowSource:
    """Puts rows on a scale, if there is one. Wide integers keep their digits on the way."""
    if scale is None:
        return rows
    return LazyRows(rows.shape, lambda choice: scale.apply(widened(rows[choice])))
