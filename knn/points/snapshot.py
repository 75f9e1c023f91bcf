"""All the points of an index at one moment."""

from collections.abc import Iterator
from copy import copy
from itertools import pairwise

import numpy as np

from codegen.shape import power_of_two_within
from knn.arrays import (
    LARGEST_FLOAT,
    Doubles,
    Longs,
    RowSource,
    Span,
    Values,
    chosen,
    each_piece,
    is_mapped,
    pieces,
    taken,
)
from knn.metrics.base import Part
from knn.metrics.transform import Transform
from knn.packed import in_memory, raw_rows
from knn.points.numbering import Numbering
from knn.points.segment import Segment, Segments
from knn.stored import Stored, scaled

# Added points form a delta segment for each digit of their number, in base 16. So there are few
# such segments, and a small change makes only a small one anew. The last has at most these values.
LAST_DELTA_VALUES = 1 << 15
DIGIT_BITS = 4
# The most that the host takes for each point: to scale it, to keep its group, and to sort by that.
SCALING_BYTES, GROUP_BYTES, SORTING_BYTES = 24, 16, 32


class Snapshot:
    """The points at one moment. `with_more` and `without` give the next. Threads may share it.

    `given` holds the points as the user gave them, one in each slot. `values` holds them as they
    are measured: on a `scale`, or wrapped if some lie outside a `box`. `segments` holds them as
    kernels see them. `groups` is a column with each point's group, if they have groups.
    """

    def __init__(self, stored: Stored, transform: Transform | None = None) -> None:
        """Makes the first snapshot of some points. It chooses their transform, if none is given."""
        self.metric, self.box, self.scale = stored.metric, stored.box, stored.scale
        self.given = self.original = points = stored.points  # the original is before any additions
        self.values = values = self.box.inside(points) if self.box else scaled(points, self.scale)
        self.transform = transform or Transform.of(values, self.metric)
        self.numbering = Numbering.of(len(values), stored.held)
        self.groups: RowSource | None = None if stored.groups is None else stored.groups[:, None]
        self.is_rounded = self.transform.may_round(values[:0])
        self.has_tiny_values: bool | None = None  # until it is needed
        self._by_span: dict[Span, Segments] = {}
        self._segments: Segments | None = None
        if codes := stored.codes:
            segments = self.segments_from(codes.measures)
            for segment, saved in zip(segments, codes.segments, strict=False):
                segment.adopt(saved)

    def segments_from(self, measures: Doubles) -> Segments:
        """Makes a first snapshot's segments from the metric's measures of its points."""
        self._by_span = {span: self._cut(span, measures) for span in self._spans()}
        return self.segments

    @property
    def segments(self) -> Segments:
        """The segments, in the order in which they are searched."""
        if self._segments is None:
            known = self._by_span
            self._by_span = {span: known.get(span) or self._cut(span) for span in self._spans()}
            every = [segment for segments in self._by_span.values() for segment in segments]
            every.sort(key=lambda segment: segment.bucket.rank if segment.bucket else -np.inf)
            self._segments = tuple(every)
        return self._segments

    @property
    def is_due_for_rebuild(self) -> bool:
        """Whether the points have doubled or halved. Those in a file are never rebuilt."""
        slots, original = self.numbering.slots, len(self.original)
        return slots > 2 * min(original, self.numbering.alive) and not self.is_in_a_file

    @property
    def is_in_a_file(self) -> bool:
        original = raw_rows(self.original)
        return len(original) > 0 and (is_mapped(original) or not isinstance(original, np.ndarray))

    def bookkeeping_bytes(self) -> int:
        """The most that the host holds while it makes the segments, beside the points."""
        each = SCALING_BYTES if self.transform.exponent < 0 else self.metric.bookkeeping_bytes
        if self.groups is not None:
            groups = self.groups[:]
            is_sorted = (groups[:-1] <= groups[1:]).all()
            each += GROUP_BYTES if is_sorted else GROUP_BYTES + SORTING_BYTES
        return each * len(self.values)

    def with_more(self, more: Values, groups: Longs | None = None) -> "Snapshot":
        """Returns the next snapshot, with more points in a type that holds the others too.

        What was made of the earlier ones is kept.
        """
        from knn.points.growing import grown

        later = copy(self)
        later.numbering, later._segments = self.numbering.with_more(len(more)), None
        later.given = grown(self.given, more)
        later.values = scaled(later.given, self.scale)
        if self.box and not (self.values is self.given and self.box.holds(more)):
            later.values = self.box.wrapped(later.given)
        if groups is not None:  # an empty index gets them with its first points
            earlier = groups[:0, None] if self.groups is None else self.groups
            later.groups = grown(earlier, groups[:, None])
        later.is_rounded = self.transform.may_round(later.values[:0])
        if self.has_tiny_values is not None:
            later.has_tiny_values = self.has_tiny_values or self.any_is_tiny(more)
        return later

    def without(self, rows: Longs) -> "Snapshot":
        later = copy(self)
        later.numbering = self.numbering.without(rows)
        return later

    def live(self, rows: RowSource) -> RowSource:
        """Takes a row for each slot, and leaves out those that have been removed."""
        return chosen(rows, live.slots) if (live := self.numbering.live) else rows

    def as_queries(self, queries: RowSource | None) -> tuple[RowSource, Longs | None]:
        """Wraps queries into the box, if there is one. None stands for the live points.

        With them come the slots that they are in, if they are the points.
        """
        if queries is None:
            return self.live(self.values), self.numbering.live_slots(slice(0, self.numbering.alive))
        return self.box.inside(queries) if self.box else queries, None

    def live_groups(self) -> Longs | None:
        return None if self.groups is None else self.live(self.groups)[:][:, 0]

    def width(self, k: int) -> int:
        """Returns how many candidates to ask the kernels for at first, in a search for k."""
        wanted = self.metric.width(self.values.shape[1], k, self.is_rounded)
        return min(wanted, self.numbering.slots)

    def roundings(self, queries: Values) -> int:
        """Counts how many of a point and a query may be rounded on the way to float32."""
        return self.is_rounded + self.transform.may_round(queries)

    def any_is_tiny(self, values: RowSource) -> bool:
        """Whether any value is not 0, yet so small that the formula may underflow on it."""
        limit = min(self.transform.tiny, float(LARGEST_FLOAT))
        parts = (values[piece] for piece in pieces(values.shape[1], 0, len(values)))
        return any(
            np.count_nonzero(abs(part) <= limit) > np.count_nonzero(part == 0) for part in parts
        )

    def exact(self, queries: Values, lines: Longs, slots: Longs) -> Doubles:
        """Computes the metric's exact value from each point slots[i] to the query lines[i]."""
        exact = np.empty(len(slots))
        # A file is read once, in order.
        order = None if isinstance(raw_rows(self.values), np.ndarray) else slots.argsort()

        def measure(piece: slice) -> None:
            pairs = piece if order is None else order[piece]
            points = taken(self.values, slots[pairs])
            exact[pairs] = self.metric.exact(points, queries.take(lines[pairs], axis=0))

        each_piece(measure, len(slots), 2 * self.values.shape[1])  # for its temporaries
        return exact

    def distances(self, queries: RowSource, lines: Longs, slots: Longs) -> Doubles:
        """Does `exact` for queries as they were given, and returns distances. `lines` ascend."""
        metric, distances = self.metric, np.empty(len(slots))
        for piece in pieces(max(queries.shape[1] // 32, 1), 0, len(queries)):
            pairs = slice(*lines.searchsorted([piece.start, piece.stop]))
            own, theirs = metric.convert(queries[piece]), lines[pairs] - piece.start
            distances[pairs] = metric.as_distances(self.exact(own, theirs, slots[pairs]))
        return distances

    def _spans(self) -> Iterator[Span]:
        n, d = self.values.shape
        added, unit = n - len(self.original), power_of_two_within(LAST_DELTA_VALUES // d)
        edges = [n]
        while unit <= added:
            edges.append(n - added % unit)
            unit <<= DIGIT_BITS
        return pairwise(sorted({0, n - added, *edges}))

    def _cut(self, span: Span, measures: Doubles | None = None) -> Segments:
        first, last = span
        if last > len(self.original):
            values = in_memory(chosen(self.values, slice(first, last)))
        elif self.values is self.given:
            values = self.original
        else:
            values = chosen(self.values, slice(first, last))
        measures = self.metric.measures(values) if measures is None else measures
        segments = []
        for part in self.metric.parts(values, measures):
            groups = None
            if self.groups is not None:
                part, groups = _by_group(part, self.groups[first:last][:, 0])
            slots = first if part.rows is None else first + part.rows
            segments.append(
                Segment(self.transform.points(values, part), slots, part.bucket, groups)
            )
        return tuple(filter(len, segments))


def _by_group(part: Part, groups: Longs) -> tuple[Part, Longs]:
    """Sorts a part's rows by group. Returns the sorted part, and its rows' groups."""
    own = groups if part.rows is None else groups[part.rows]
    if (own[:-1] <= own[1:]).all():
        return part, own
    order = own.argsort(kind="stable")
    rows = order if part.rows is None else part.rows[order]
    return Part(rows, part.bucket, None if part.terms is None else part.terms[order]), own[order]
