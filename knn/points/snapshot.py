"""All the points of an index at one moment."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from codegen.shape import power_of_two_within
from knn.arrays import (
    LARGEST_FLOAT,
    SINGLE,
    Doubles,
    Flags,
    Longs,
    RowSource,
    Span,
    Values,
    chosen,
    each_piece,
    is_mapped,
    pieces,
    sample_rows,
    taken,
)
from knn.metrics.base import Metric
from knn.metrics.transform import SAMPLE_POINTS, Transform
from knn.packed import in_memory, raw_rows
from knn.points.numbering import Numbering
from knn.points.segment import Segment, Segments

# The points that were added form a stretch for each digit of their number, in base 16. So there are
# few stretches, and a small change makes only a small one anew. The last has at most these values.
LAST_STRETCH_VALUES = 1 << 15
DIGIT_BITS = 4


class Snapshot:
    """It never changes: `with_more` and `without` give the next one. Threads may share it.

    `values` are the points as they were given, one in each slot, and are read as float32 if that
    holds them.
    `segments` are the same points as kernels see them.
    """

    def __init__(
        self,
        values: RowSource,
        transform: Transform,
        numbering: Numbering | None = None,
        earlier: "Snapshot | None" = None,
    ) -> None:
        """What was made of the points of an `earlier` one, which these begin with, is kept."""
        self.values, self.transform, self.metric = values, transform, transform.metric
        self.numbering = numbering or Numbering.of(len(values), None)
        self.original: RowSource = earlier.original if earlier else values  # before any were added
        self.is_rounded = transform.rounds or values[:0].dtype != SINGLE
        self.has_tiny_values: bool | None = None  # until it is needed
        self._stretches: dict[Span, Segments] = earlier._stretches if earlier else {}
        self._segments: Segments | None = None

    @classmethod
    def of(cls, values: RowSource, metric: Metric, held: Flags | None = None) -> "Snapshot":
        """`held` has a flag for each row so far, if some of them are not among the values."""
        transform = Transform.of(values[sample_rows(len(values), SAMPLE_POINTS)], metric)
        return cls(values, transform, Numbering.of(len(values), held))

    @property
    def segments(self) -> Segments:
        """In the order in which they are searched."""
        if self._segments is None:
            known = self._stretches
            self._stretches = {span: known.get(span) or self._cut(span) for span in self._spans()}
            every = [segment for stretch in self._stretches.values() for segment in stretch]
            every.sort(key=lambda segment: segment.band.rank if segment.band else -np.inf)
            self._segments = tuple(every)
        return self._segments

    @property
    def is_due_for_rebuild(self) -> bool:
        """Once the points have doubled or halved. That frees removed ones. A file stays mapped."""
        slots, original = self.numbering.slots, raw_rows(self.original)
        is_in_memory = isinstance(original, np.ndarray) and not is_mapped(original)
        return slots > 2 * min(len(original), self.numbering.alive) and is_in_memory

    def with_more(self, more: Values) -> "Snapshot":
        """With some more points, in a type that holds the others too."""
        from knn.points.growing import grown

        numbering = self.numbering.with_more(len(more))
        later = Snapshot(grown(self.values, more), self.transform, numbering, self)
        if self.has_tiny_values is not None:
            later.has_tiny_values = self.has_tiny_values or self.any_is_tiny(more)
        return later

    def without(self, rows: Longs) -> "Snapshot":
        later = Snapshot(self.values, self.transform, self.numbering.without(rows), self)
        later.has_tiny_values = self.has_tiny_values
        return later

    def live_values(self) -> RowSource:
        """Those of the rows that have not been removed."""
        live = self.numbering.live
        return chosen(self.values, live.slots) if live else self.values

    def arrays(self) -> Iterator[object]:
        """All that it holds, of which the arrays take memory."""
        from knn.points.growing import arrays_of

        yield from (*arrays_of(self.values), *self.numbering)
        for segment in self._segments or ():
            yield from (segment.slots, *arrays_of(segment.points))

    def width(self, k: int) -> int:
        """The keys that kernels are first asked for, in a search for k."""
        wanted = self.metric.width(self.values.shape[1], k, self.is_rounded)
        return min(wanted, self.numbering.slots)

    def roundings(self, queries: Values) -> int:
        """How many of a point and a query float32 may not hold."""
        return self.is_rounded + (self.transform.rounds or queries.dtype != SINGLE)

    def any_is_tiny(self, values: RowSource) -> bool:
        """Whether one is so small that the formula may lose a difference from it, and yet not 0."""
        limit = min(self.transform.tiny, float(LARGEST_FLOAT))
        parts = (values[piece] for piece in pieces(values.shape[1], 0, len(values)))
        return any(
            np.count_nonzero(abs(part) <= limit) > np.count_nonzero(part == 0) for part in parts
        )

    def exact(self, queries: Values, lines: Longs, slots: Longs) -> Doubles:
        """The metric's exact value for each of the `slots`, and the query on its line."""
        exact = np.empty(len(slots))
        # A file is read once, in order.
        order = None if isinstance(raw_rows(self.values), np.ndarray) else slots.argsort()

        def measure(piece: slice) -> None:
            pairs = piece if order is None else order[piece]
            points = taken(self.values, slots[pairs])
            exact[pairs] = self.metric.exact(points, queries.take(lines[pairs], axis=0))

        each_piece(measure, len(slots), 4 * self.values.shape[1])  # for its temporaries
        return exact

    def _spans(self) -> Iterator[Span]:
        n, d = self.values.shape
        added, unit = n - len(self.original), power_of_two_within(LAST_STRETCH_VALUES // d)
        edges = [n]
        while unit <= added:
            edges.append(n - added % unit)
            unit <<= DIGIT_BITS
        return pairwise(sorted({0, n - added, *edges}))

    def _cut(self, span: Span) -> Segments:
        first, last = span
        is_original = last <= len(self.original)
        values = self.original if is_original else in_memory(chosen(self.values, slice(*span)))
        segments = []
        for part in self.metric.parts(values):
            slots = first if part.rows is None else first + part.rows
            segments.append(Segment(self.transform.points(values, part), slots, part.band))
        return tuple(filter(len, segments))
