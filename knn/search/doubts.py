"""The queries whose answer float32 may have changed. Each gets more work, until it is sure.

A kernel's length is doubtful if it is small beside what rounding may have moved it, or outside
the range in which squares are safe. Such points are measured on the user's own values. The k
nearest are then sure if no point beyond the kernel's list can be nearer than the k-th, by more than
the tolerance. If one could be, the query is searched for a longer list. If that does not help, it
is searched among the points around it, in a transform that is centred and scaled for it.

Every step depends on the query and the points alone. So does the answer. However a neighbour was
found, its length is the one that the first step gives that pair.
"""

from collections.abc import Iterator

import numpy as np

from knn.arrays import (
    Distances,
    Doubles,
    Keys,
    Longs,
    Values,
    chosen,
    each_piece,
    pieces,
    taken,
    to_24_bits,
)
from knn.metrics.transform import Transform
from knn.points.snapshot import Snapshot
from knn.runtime.keys import rows_of, sort_lists, values_of
from knn.search.prepared import PreparedSearch
from knn.search.refine import refine

LONGER_LISTS = 8, 512  # keys more than twice k
# Queries share a transform if their k-th lengths agree within 2^4, and they lie in one cell. That
# is 2^10 times as wide, so rounding inside it is far finer than that length.
REACH_BINADES, CELL_BINADES = 4, 10
SHRINKING_BINADES = 8  # of the cell, at least, for a query that is still not sure
SAFE_LENGTHS = 2.0**-60, 2.0**60  # whose distances float32 holds under every metric


def settle(
    search: PreparedSearch,
    queries: Values,
    keys: Keys,
    suspects: Longs,
    distances: Distances,
    k: int,
) -> Distances:
    """Puts right the first k rows in the keys of the queries `suspects`, and their distances.

    The distances are changed in place, unless one needs a wider range than they have.
    """
    metric, rows, is_left = search.snapshot.metric, rows_of(keys), np.zeros(len(keys), bool)

    def first_look(part: slice) -> None:
        some = suspects[part]
        doubts = _Doubts(search, queries.take(some, axis=0), keys.take(some, axis=0), k)
        lengths, found, done = doubts.lengths, doubts.slots, doubts.is_sure
        if ((lengths > SAFE_LENGTHS[1]) | (lengths < SAFE_LENGTHS[0]) & (lengths > 0)).any():
            done = np.zeros_like(done)
        if not done.all():
            is_left[some[~done]] = True
            some, lengths, found = some[done], lengths[done], found[done]
        distances[some, :k], rows[some, :k] = metric.as_distances(lengths).astype(np.float32), found

    each_piece(first_look, len(suspects), 2 * (keys.shape[1] + queries.shape[1]), passes=10)
    if len(left := np.flatnonzero(is_left)):
        distances = distances.astype(np.float64)
        for members, own in search.part(left).by_group(len(left)):
            some = left[members]
            doubts = _Doubts(own, queries[some], keys[some], k)
            doubts.resolve()
            distances[some, :k] = to_24_bits(metric.as_distances(doubts.lengths))
            rows[some, :k] = doubts.slots
    return distances


class _Doubts:
    """Some queries, and the k nearest that are known of each. `some` numbers a few of them."""

    def __init__(self, search: PreparedSearch, given: Values, keys: Keys, k: int) -> None:
        self._search, self._snapshot, self._given, self._k = search, search.snapshot, given, k
        self._transform, q = search.snapshot.transform, len(given)
        self._queries = self._snapshot.metric.convert(given)
        roundings: Values | int = 2
        if not self._transform.rounds:
            with np.errstate(all="ignore"):
                moved = given.astype(np.float32).astype(given.dtype) != given
            is_rounded = np.sign(np.einsum("ij->i", moved, dtype=np.int32))
            roundings = is_rounded + self._snapshot.is_rounded
        self._slack = self._transform.slack(self._queries, roundings)
        self.lengths, self.slots = np.empty((q, k)), np.empty((q, k), np.int64)
        self.is_sure = np.zeros(q, bool)
        self._is_in_range = np.ones(q, bool)  # or else a longer list would not help
        self._judge(np.arange(q), keys, self._snapshot, self._slack, None)

    def resolve(self) -> None:
        self._widen(np.arange(len(self._given)), self._search, self._slack, None)
        hard = np.flatnonzero(~self.is_sure)
        is_far = self.lengths[hard, -1] > self._snapshot.metric.longest / 2  # no transform helps
        if is_far.any():
            self._measure_all(hard[is_far])
        cells = np.full(len(self._given), 1 << 20)
        while len(some := np.flatnonzero(~self.is_sure)):
            reaches = -(-np.frexp(self.lengths[some, -1])[1] // REACH_BINADES) * REACH_BINADES
            cells[some] = np.minimum(reaches + CELL_BINADES, cells[some] - SHRINKING_BINADES)
            for reach, cell in np.unique(np.column_stack([reaches, cells[some]]), axis=0).tolist():
                self._search_nearby(some[(reaches == reach) & (cells[some] == cell)], reach, cell)
        for piece in pieces(self._k * self._transform.d, 0, len(hard)):
            self._restate(hard[piece])

    def _judge(
        self, some: Longs, keys: Keys, searched: Snapshot, slack: Doubles, among: Longs | None
    ) -> None:
        """Takes the kernels' keys, for all the points or for those `among` them that were searched.

        A list that ends in an empty place holds all that are wanted. Its length there is NaN.
        """
        transform, k = searched.transform, self._k
        last = transform.lengths(values_of(keys)[:, -1])
        slots = rows_of(keys).astype(np.int64) if among is None else among[rows_of(keys)]
        lengths = self._checked(some, values_of(keys), slots, transform, slack)
        beyond = np.where(last < transform.floor, 0, np.minimum(last, transform.ceiling) - slack)
        has_all = np.isnan(last) | (keys.shape[1] == searched.numbering.slots)
        has_gap = lengths[:, k - 1] * (1 - transform.tolerance) <= beyond.clip(0)
        self.is_sure[some] = has_all | has_gap
        self._is_in_range[some] = (transform.floor <= last) & (last < transform.ceiling)
        self._is_in_range[some] &= slack < np.inf
        self.lengths[some], self.slots[some] = lengths[:, :k], slots[:, :k]

    def _checked(
        self, some: Longs, values: Values, slots: Longs, transform: Transform, slack: Doubles
    ) -> Doubles:
        """The lengths for the formula's values, measured where in doubt. It sorts the lists."""
        lengths = transform.lengths(values)
        least = np.maximum(slack / transform.tolerance, transform.floor)
        places = np.flatnonzero((lengths < least[:, None]) | (lengths >= transform.ceiling))
        lines = places // slots.shape[1]
        exact = self._snapshot.exact(self._queries, some[lines], slots.take(places))
        if not (transform.rounds or self._snapshot.is_rounded):
            # Where nothing was rounded, a value that is right keeps the formula's bits.
            old = lengths.take(places)
            is_right = (np.abs(old - exact) <= transform.tolerance * exact) & (slack[lines] == 0)
            exact = np.where(is_right, old, exact)
        lengths.put(places, exact)
        sort_lists(lengths, slots)
        return lengths

    def _widen(
        self, some: Longs, search: PreparedSearch, slack: Doubles, among: Longs | None
    ) -> None:
        """Searches those that are not sure for longer and longer lists."""
        n = search.snapshot.numbering.slots

        def longer(lines: Longs, width: int) -> Longs:
            widths = np.zeros(len(lines), np.int64)
            for more in reversed(LONGER_LISTS):
                if (length := min(2 * self._k + more, n)) > width:
                    widths[self._is_in_range[lines] | (length == n)] = length
            return np.where(self.is_sure[lines], 0, widths)

        widths = longer(some, 0)
        for attempt in refine(search, self._given[some], widths):
            for piece in pieces(attempt.width, 0, len(attempt.some)):
                own = attempt.some[piece]
                self._judge(some[own], attempt.keys[piece], search.snapshot, slack[own], among)
            widths[attempt.some] = longer(some[attempt.some], attempt.width)

    def _search_nearby(self, some: Longs, reach: int, cell: int) -> None:
        """Searches queries whose k nearest are within 2^reach, each around its cell's centre."""
        values, queries = self._snapshot.values, self._queries[some]
        with np.errstate(over="ignore", under="ignore"):
            centres = np.ldexp(np.rint(np.ldexp(queries, -cell)), cell)
        centres = np.where(np.isfinite(centres), centres, queries)
        self._is_in_range[some] = True
        for members, among in self._cells(centres, np.ldexp(0.5, cell) + np.ldexp(2.0, reach)):
            transform = Transform(
                self._snapshot.metric, values.shape[1], -reach, centres[members[0]]
            )
            near = PreparedSearch(self._search.executor, Snapshot(chosen(values, among), transform))
            self._widen(some[members], near, transform.slack(queries[members], 2), among)

    def _cells(self, centres: Values, margin: float) -> Iterator[tuple[Longs, Longs]]:
        """The queries that share a centre, and the points within `margin` of it on every axis.

        The centres are halved again and again, and each half keeps only the points around it.
        """
        values, convert = self._snapshot.values, self._snapshot.metric.convert
        groups = [(np.arange(len(centres)), self._search.slots())]
        while groups:
            members, among = groups.pop()
            low, high = centres[members].min(axis=0), centres[members].max(axis=0)
            kept = []
            for piece in pieces(values.shape[1], 0, len(among)):
                points = convert(taken(values, among[piece]))
                inside = (points - low >= -margin) & (points - high <= margin)
                kept.append(among[piece][inside.all(axis=1)])
            among, axis = np.concatenate(kept), (high - low).argmax()
            if low[axis] == high[axis]:
                yield members, among
                continue
            column = centres[members, axis]
            middle = np.sort(column)[len(column) // 2]
            lower = column < middle if middle > low[axis] else column <= middle
            groups += [(members[lower], among), (members[~lower], among)]

    def _measure_all(self, some: Longs) -> None:
        """Takes the k nearest from the true lengths to every point."""
        snapshot, slots = self._snapshot, self._search.slots()
        self.lengths[some], self.is_sure[some] = np.nan, True
        for piece in pieces(self._transform.d, 0, len(slots)):
            points = snapshot.values[slots[piece]]
            for query in some:
                exact = snapshot.metric.exact(points, self._queries[query])
                lengths = np.append(self.lengths[query], exact)
                nearest = lengths.argsort(kind="stable")[: self._k]
                self.lengths[query] = lengths[nearest]
                self.slots[query] = np.append(self.slots[query], slots[piece])[nearest]

    def _restate(self, some: Longs) -> None:
        """Gives neighbours that were found in another way the lengths of the first step."""
        from knn.runtime.reference import formula

        transform, slots = self._transform, self.slots[some]
        queries = transform.apply(self._given[some])[:, None]
        points = transform.apply(taken(self._snapshot.values, slots.ravel()))
        values = formula(queries, points.reshape(*slots.shape, -1), transform.metric.power)
        self.lengths[some] = self._checked(some, values, slots, transform, self._slack[some])
        self.slots[some] = slots
