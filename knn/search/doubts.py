"""The queries whose answer float32 may have changed. Each gets more work, until it is sure.

A kernel's distance is doubtful if it is small beside what rounding may have moved it, or outside
the range in which squares are safe. Such points are measured on the user's own values. The k
nearest are then sure if no point beyond the kernel's list can be nearer than the k-th, by more than
the tolerance. If one could be, the query is searched for a longer list. If that does not help, it
is searched among the points around it, in a frame that is centred and scaled for it.

Every step depends on the query and the points alone. So does the answer.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from knn.arrays import (
    Choice,
    Distances,
    Doubles,
    Keys,
    Longs,
    RowSource,
    Values,
    chosen,
    each_piece,
    pieces,
    taken,
)
from knn.metrics import to_24_bits
from knn.plan.subset import Subset
from knn.runtime.keys import rows_of, values_of
from knn.search.engine import Engine
from knn.search.frame import Frame

LONGER_LISTS = 8, 512  # keys more than twice k
TEMPORARIES = 4  # times the floats of a piece, which measuring takes
KEYS_AT_ONCE = 1 << 17
# Queries share a frame if their k-th distances agree within 2^4, and they lie in one cell. That is
# 2^10 times as wide, so rounding inside it is far finer than that distance.
REACH_BINADES, CELL_BINADES = 4, 10
SHRINKING_BINADES = 8  # of the cell, at least, for a query that is still not sure
SAFE_LENGTHS = 2.0**-60, 2.0**60  # whose distances float32 holds under every metric
SAME_DIRECTION = 2.0**-50  # a chord that only float64's own rounding tells from 0


class Search(Protocol):
    """A knn.search.exact.ExactSearch."""

    points: RowSource
    frame: Frame
    is_single: bool
    is_rounded: bool

    @property
    def engine(self) -> Engine: ...


def settle(
    search: Search,
    queries: Values,
    keys: Keys,
    suspects: Longs,
    distances: Distances,
    k: int,
    subset: Subset | None,
) -> Distances:
    """Puts right the first k rows in the keys of the queries `suspects`, and their distances.

    The distances are changed in place, unless one needs a wider range than they have.
    """
    metric, rows, is_left = search.frame.metric, rows_of(keys), np.zeros(len(keys), bool)

    def first_look(part: slice) -> None:
        doubts = _Doubts(search, queries.take(some := suspects[part], axis=0), k, subset)
        doubts.judge(slice(None), keys.take(some, axis=0), search.frame, doubts.slack, None)
        lengths, found, done = doubts.lengths, doubts.rows, doubts.sure
        if ((lengths > SAFE_LENGTHS[1]) | (lengths < SAFE_LENGTHS[0]) & (lengths > 0)).any():
            done = np.zeros_like(done)
        if not done.all():
            is_left[some[~done]] = True
            some, lengths, found = some[done], lengths[done], found[done]
        distances[some, :k], rows[some, :k] = metric.as_distances(lengths).astype(np.float32), found

    each_piece(first_look, len(suspects), 2 * (keys.shape[1] + queries.shape[1]), passes=10)
    if len(left := np.flatnonzero(is_left)):
        doubts, distances = _Doubts(search, queries[left], k, subset), distances.astype(np.float64)
        _resolve(doubts, search, keys[left])
        distances[left, :k], rows[left, :k] = (
            to_24_bits(metric.as_distances(doubts.lengths)),
            doubts.rows,
        )
    return distances


def _resolve(doubts: "_Doubts", search: Search, keys: Keys) -> None:
    doubts.judge(slice(None), keys, search.frame, doubts.slack, None)
    if not doubts.sure.all():
        doubts.widen(np.arange(len(keys)), search.engine, search.frame, doubts.slack, None)
    far = np.flatnonzero(~doubts.sure & (doubts.lengths[:, -1] > 1))
    if len(far) and search.frame.metric.name == "haversine":  # no frame helps near the antipode
        doubts.measure_all(far)
    cells = np.full(len(keys), 1 << 20)
    while len(pending := np.flatnonzero(~doubts.sure)):
        reaches = -(-np.frexp(doubts.lengths[pending, -1])[1] // REACH_BINADES) * REACH_BINADES
        cells[pending] = np.minimum(reaches + CELL_BINADES, cells[pending] - SHRINKING_BINADES)
        for reach, cell in np.unique(np.column_stack([reaches, cells[pending]]), axis=0).tolist():
            doubts.search_nearby(
                pending[(reaches == reach) & (cells[pending] == cell)], reach, cell
            )


class _Doubts:
    """Some queries, and the k nearest that are known of each. `some` numbers a few of them."""

    def __init__(self, search: Search, given: Values, k: int, subset: Subset | None) -> None:
        self._search, self._given, self._k, self._subset = search, given, k, subset
        self.queries = search.frame.precise(given)
        roundings: Values | int = 2
        if not search.frame.rounds:
            with np.errstate(all="ignore"):
                moved = given.astype(np.float32).astype(given.dtype) != given
            roundings = search.is_rounded + np.sign(np.einsum("ij->i", moved, dtype=np.int32))
        self.slack = search.frame.slack(self.queries, roundings)  # in the search's own frame
        self.lengths, self.rows = np.empty((len(given), k)), np.empty((len(given), k), np.int64)
        self.sure = np.zeros(len(given), bool)
        self._in_range = np.ones(len(given), bool)  # or else a longer list would not help

    def judge(
        self, some: Choice, keys: Keys, frame: Frame, slack: Doubles, among: Longs | None
    ) -> None:
        """Takes the kernels' keys, for all the points or for the rows `among`.

        A list that ends in an empty place holds all that are wanted. Its length there is NaN.
        """
        lengths = frame.metric.lengths(values_of(keys), frame.exponent)
        rows = rows_of(keys).astype(np.int64) if among is None else among[rows_of(keys)]
        last = lengths[:, -1].copy()
        least = np.maximum(slack / frame.tolerance, frame.floor)
        places = np.flatnonzero((lengths < least[:, None]) | (lengths >= frame.ceiling))
        measured = self._measured(self.queries[some], places // keys.shape[1], rows.take(places))
        if self._search.is_single and frame.metric.name != "haversine":  # a right value stays
            old = lengths.take(places)
            measured = np.where(np.abs(old - measured) <= frame.tolerance * measured, old, measured)
        lengths.put(places, measured)
        _sort(lengths, rows)

        beyond = np.where(last < frame.floor, 0, np.minimum(last, frame.ceiling) - slack).clip(0)
        has_all = keys.shape[1] == len(self._search.points if among is None else among)
        self.sure[some] = (
            has_all | np.isnan(last) | (lengths[:, self._k - 1] * (1 - frame.tolerance) <= beyond)
        )
        self._in_range[some] = (frame.floor <= last) & (last < frame.ceiling) & (slack < np.inf)
        self.lengths[some], self.rows[some] = lengths[:, : self._k], rows[:, : self._k]

    def widen(
        self, some: Longs, engine: Engine, frame: Frame, slack: Doubles, among: Longs | None
    ) -> None:
        """Searches those that are not sure for longer and longer lists."""
        n = len(self._search.points if among is None else among)
        for width in (min(2 * self._k + more, n) for more in LONGER_LISTS):
            left = np.flatnonzero(~self.sure[some] & (self._in_range[some] | (width == n)))
            step = max(1, KEYS_AT_ONCE // width)
            for first in range(0, len(left), step):
                part = left[first : first + step]
                placed = frame.placed(self._given[some[part]])
                later, subset = (
                    len(left) - first - len(part),
                    self._subset if among is None else None,
                )
                for place, keys in engine.batches(placed, width, later=later, subset=subset):
                    self.judge(some[part[place]], keys, frame, slack[part[place]], among)

    def search_nearby(self, some: Longs, reach: int, cell: int) -> None:
        """Searches queries whose k nearest are within 2^reach, each in the frame of its cell."""
        base, points, queries = self._search.frame, self._search.points, self.queries[some]
        with np.errstate(over="ignore", under="ignore"):
            centres = np.ldexp(np.rint(np.ldexp(queries, -cell)), cell)
        centres = np.where(np.isfinite(centres), centres, queries)
        margin = np.ldexp(0.5, cell) + np.ldexp(2.0, reach)
        for members, among in self._cells(centres, margin):
            frame = Frame(base.metric, base.convert, points.shape[1], -reach, centres[members[0]])
            near = frame.placed_lazily(chosen(points, among))
            self._in_range[some[members]] = True
            engine = self._search.engine.among(near)
            self.widen(some[members], engine, frame, frame.slack(queries[members], 2), among)

    def measure_all(self, some: Longs) -> None:
        """Takes the k nearest from the true lengths to every point."""
        points, frame, among = self._search.points, self._search.frame, self._all_rows()
        self.lengths[some], self.sure[some] = np.nan, True
        for piece in pieces(frame.d, 0, len(among)):
            values = frame.precise(points[among[piece]])
            for query in some:
                lengths = np.append(
                    self.lengths[query], frame.metric.norms(values - self.queries[query])
                )
                nearest = lengths.argsort(kind="stable")[: self._k]
                self.lengths[query] = lengths[nearest]
                self.rows[query] = np.append(self.rows[query], among[piece])[nearest]

    def _all_rows(self) -> Longs:
        return self._subset.rows if self._subset else np.arange(len(self._search.points))

    def _cells(self, centres: Values, margin: float) -> Iterator[tuple[Longs, Longs]]:
        """The queries that share a centre, and the points within `margin` of it on every axis.

        The centres are halved again and again, and each half keeps only the points around it.
        """
        points, precise = self._search.points, self._search.frame.precise
        groups = [(np.arange(len(centres)), self._all_rows())]
        while groups:
            members, among = groups.pop()
            low, high = centres[members].min(axis=0), centres[members].max(axis=0)
            kept = []
            for piece in pieces(points.shape[1], 0, len(among)):
                values = precise(points[among[piece]])
                inside = (values - low >= -margin) & (values - high <= margin)
                kept.append(among[piece][inside.all(axis=1)])
            among, axis = np.concatenate(kept), (high - low).argmax()
            if low[axis] == high[axis]:
                yield members, among
                continue
            column = centres[members, axis]
            middle = np.sort(column)[len(column) // 2]
            lower = column < middle if middle > low[axis] else column <= middle
            groups += [(members[lower], among), (members[~lower], among)]

    def _measured(self, queries: Values, some: Longs, rows: Longs) -> Doubles:
        """The true length from each of the queries `some` to its row."""
        points, frame, lengths = self._search.points, self._search.frame, np.empty(len(rows))
        # A file is read once, in order.
        order = None if isinstance(points, np.ndarray) else rows.argsort()
        for piece in pieces(TEMPORARIES * points.shape[1], 0, len(rows)):
            places = piece if order is None else order[piece]
            values = frame.precise(taken(points, rows[places]))
            differences = values - queries.take(some[places], axis=0)
            lengths[places] = frame.metric.norms(differences.astype(np.float64, copy=False))
        if frame.metric.convert:
            lengths[lengths < SAME_DIRECTION] = 0
        return lengths


def _sort(lengths: Doubles, rows: Longs) -> None:
    """Orders each list by length, and then by row. Most are in order already."""
    suspect = np.flatnonzero(lengths[:, 1:] <= lengths[:, :-1]) // max(lengths.shape[1] - 1, 1)
    if len(lists := suspect[np.diff(suspect, prepend=-1) > 0]):
        order = np.lexsort((rows[lists], lengths[lists]))
        lengths[lists] = np.take_along_axis(lengths[lists], order, 1)
        rows[lists] = np.take_along_axis(rows[lists], order, 1)
