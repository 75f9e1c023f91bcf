"""`Stored`: all that an index is made from, as a file or a pickle holds it."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from knn.arrays import (
    LARGEST_FLOAT,
    SINGLE,
    Doubles,
    Flags,
    Floats,
    LazyRows,
    Longs,
    RowSource,
    Values,
    is_mapped,
    pieces,
    widened,
)
from knn.metrics.base import Metric
from knn.packed import raw_rows

if TYPE_CHECKING:
    from knn.checks.bits import Bits
    from knn.checks.columns import Names
    from knn.checks.mapped import MappedFile
    from knn.metrics.box import Box

CONVERTING_BYTES = 256 << 20


class Scale(NamedTuple):
    """Each column's mean and deviation, in float64."""

    mean: Doubles
    spread: Doubles

    @classmethod
    def of(cls, points: RowSource, numeric: int | None = None) -> "Scale":
        """Measures the first `numeric` columns, or all. The others keep their values.

        The points are read twice, a piece at a time, so they need not fit in memory.
        """
        n, d = points.shape
        total = squares = np.empty((0, d))
        first, varies = points[:1], np.zeros(d, bool)
        for values in map(points.__getitem__, pieces(d, 0, n)):
            total = np.vstack([total, values]).sum(axis=0)
            varies |= (values != first).any(axis=0)
        mean = (total / n).astype(np.float64)
        for values in map(points.__getitem__, pieces(d, 0, n)):
            squares = np.vstack([squares, np.square(values - mean)]).sum(axis=0)
        excess = np.square(total / n - mean)  # where the values have more digits than the mean
        spread = np.sqrt(np.maximum(squares / n - excess, 0)).astype(np.float64)
        spread[~varies | (spread == 0)] = 1
        if numeric is not None:
            mean[numeric:], spread[numeric:] = 0, 1
        return cls(mean, spread)

    def apply(self, values: Values) -> Doubles:
        scaled = ((values - self.mean) / self.spread).clip(-LARGEST_FLOAT, LARGEST_FLOAT)
        return np.asarray(scaled, np.float64)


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
    scale: Scale | None = None  # on which the points and the queries are measured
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


def scaled(rows: RowSource, scale: Scale | None) -> RowSource:
    """Puts rows on a scale, if there is one. Wide integers keep their digits on the way."""
    if scale is None:
        return rows
    return LazyRows(rows.shape, lambda choice: scale.apply(widened(rows[choice])))
