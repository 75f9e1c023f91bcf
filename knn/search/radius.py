"""Radius searches: how long each query's list must be, and the lists end to end.

A count on a few queries gives the length of the first lists. A query that fills its list is
counted, and searched again with room for all. Counts need lists only where rounding blurs the edge.
"""

from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import (
    Distances,
    Doubles,
    Flags,
    Floats,
    Keys,
    Longs,
    RowSource,
    chosen,
    each_piece,
    pieces,
    sample_rows,
)
from knn.errors import InputError
from knn.limits import MAX_NEIGHBOURS
from knn.plan.batch import Wanted
from knn.plan.planner import FEW_QUERIES
from knn.search.edges import Edges, checked_radii
from knn.search.exact import ExactSearch
from knn.search.neighbours import EVERYTHING, Neighbours, Scope, without
from knn.system.memory import require_memory

FIRST_K = 64  # for a few queries
PILOT_QUERIES = 64
GROWTH = 4  # of a list whose points cannot be counted ahead
BYTES_PER_NEIGHBOUR = 28  # its key and distance, and its place in the result
LONG_LIST = 100  # from which on it is quicker to copy lists one by one

# Some queries, how many are within for each, and their lists.
Part = tuple[Longs, Longs, Neighbours]


def search_radius(
    search: ExactSearch, queries: RowSource | None, radius: ArrayLike, scope: Scope = EVERYTHING
) -> tuple[Floats, Longs, Longs]:
    """Distances, rows and offsets. Without queries, each point's neighbours among the others."""
    balls = _Balls(search, queries, radius, scope)
    counts, parts, total = np.zeros(len(balls.asked), np.int64), [], 0
    for part in balls.lists(np.arange(len(counts)), are_kept=True):
        counts[part[0]] = part[1]
        parts.append(part)
        require_memory(BYTES_PER_NEIGHBOUR * (total := total + int(part[1].sum())), "the result")

    offsets = np.concatenate([[0], counts.cumsum()])
    distances, rows = np.empty(total, np.float32), np.empty(total, np.int64)
    while parts:
        q, k = parts[-1][2].rows.shape
        each_piece(partial(_copy, parts.pop(), offsets, distances, rows), q, max(k, 1), passes=12)
    return distances, rows, offsets


def _copy(part: Part, offsets: Longs, distances: Floats, rows: Longs, piece: slice) -> None:
    """Puts some of a part's lists in their places in the result."""
    starts, sizes = offsets[part[0][piece]], part[1][piece]
    found = Neighbours(part[2].distances[piece], part[2].rows[piece])
    values = found.single_distances
    if values.shape[1] >= LONG_LIST:
        for line, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
            distances[start : start + size] = values[line, :size]
            rows[start : start + size] = found.rows[line, :size]
        return
    is_used = np.arange(values.shape[1]) < sizes[:, None]
    places = np.arange(sizes.sum()) + (starts + sizes - sizes.cumsum()).repeat(sizes)
    distances[places], rows[places] = values[is_used], found.rows[is_used]


def count_radius(
    search: ExactSearch, queries: RowSource | None, radius: ArrayLike, scope: Scope = EVERYTHING
) -> Longs:
    """The lengths of the lists that `search_radius` gives."""
    balls = _Balls(search, queries, radius, scope)
    everyone = np.arange(len(balls.asked))
    inner, outer = np.empty((2, len(everyone)), np.int64)
    for piece, edges in balls.edges:
        inner[piece], outer[piece] = edges.for_counts()
    sharp, counts = np.flatnonzero(~balls.is_blurred), np.zeros(len(everyone), np.int64)
    k = balls.first_k(sharp)
    counts[sharp] = balls.counted(sharp, outer, k)

    is_open, banded = balls.is_blurred.copy(), sharp[inner[sharp] < outer[sharp]]
    is_open[banded] = counts[banded] > 0
    banded = banded[is_open[banded] & (inner[banded] >= 0)]
    is_open[banded] = balls.counted(banded, inner, k) < counts[banded]
    if queries is None:  # each has counted itself, if it is allowed
        selves = everyone if scope.selves is None else scope.selves
        has_itself = scope.subset.flags[selves] if scope.subset else np.ones(len(selves), bool)
        if search.metric.name == "cosine":  # and unless it is zero, and so at 1 from itself
            for piece, _ in balls.edges:
                has_itself[piece] &= balls.asked[piece].any(axis=1) | balls.reaches(piece, 1)
        counts -= has_itself
    for numbers, sizes, _ in balls.lists(np.flatnonzero(is_open), are_kept=False):
        counts[numbers] = sizes
    return counts


class _Balls:
    """The queries and their radii. `some` numbers a few of them."""

    def __init__(
        self, search: ExactSearch, queries: RowSource | None, radius: ArrayLike, scope: Scope
    ) -> None:
        points, selves = search.points, scope.selves
        own = points if selves is None else chosen(points, selves)
        self.asked = own if queries is None else queries
        search.checked_k(self.asked, 1)
        self._search, self._scope, self._are_points = search, scope, queries is None
        self._radii = checked_radii(radius, len(self.asked), search.metric)
        self._most = len(points)  # keys in a list
        self.edges: list[tuple[slice, Edges]] = []
        self._outer, self.is_blurred = (
            np.empty(len(self.asked), np.int64),
            np.empty(len(self.asked), bool),
        )
        for piece in pieces(points.shape[1], 0, len(self.asked)):
            given = self.asked[piece]
            edges = search.edges(given, search.frame.placed(given), self._radii, piece)
            self._outer[piece], self.is_blurred[piece] = edges.outer_keys, edges.is_blurred
            self.edges.append((piece, edges))

    def reaches(self, piece: slice, distance: float) -> Flags:
        return np.broadcast_to(self._radii, len(self.asked))[piece] >= distance

    def counted(self, some: Longs, limits: Keys, k: int, later: int = 0) -> Longs:
        """The points within the queries' limits, which are expected to be about k."""
        search, counts = self._search, np.empty(len(some), np.int64)
        search.engine.begin_call()
        for place, found in search.engine.batches(
            search.frame.placed_lazily(chosen(self.asked, some)), min(k, self._most), later=later,
            subset=self._scope.subset, limits=lambda place, _: limits[some[place]],
            wanted=Wanted.COUNT,
        ):  # fmt: skip
            counts[place] = found[:, 0]
        return counts

    def first_k(self, some: Longs, *, are_kept: bool = False) -> int:
        """A length of list that is enough for most of the queries, and wastes little."""
        if len(some) <= FEW_QUERIES:
            return FIRST_K
        pilots = some[sample_rows(len(some), PILOT_QUERIES)]
        counts = self.counted(pilots, self._outer, 16, later=len(some))
        if are_kept:  # half of it is certain enough to refuse at once
            require_memory(
                int(BYTES_PER_NEIGHBOUR * len(some) * np.sort(counts)[len(counts) // 4] / 2),
                "the result",
            )
        most = min(counts.max(), 3 * counts.mean())
        return int(_with_room(most + most**0.5 + 2))

    def lists(self, some: Longs, *, are_kept: bool) -> Iterator[Part]:
        """The lists of these queries, in any order. `are_kept` says if all must fit in memory."""
        sharp, blurred = some[~self.is_blurred[some]], some[self.is_blurred[some]]
        k = self.first_k(sharp, are_kept=are_kept)
        full = yield from self._listed(sharp, k, Wanted.ALL)
        counts = self.counted(full, self._outer, 2 * k)
        if are_kept:
            require_memory(BYTES_PER_NEIGHBOUR * int(counts.sum()), "the result")
        rooms = _with_room(counts)
        for room in np.unique(rooms).tolist():
            yield from self._listed(full[rooms == room], room, Wanted.ALL)

        k = FIRST_K // GROWTH
        while len(blurred := (yield from self._listed(blurred, k, Wanted.NEAREST))):
            require_memory(BYTES_PER_NEIGHBOUR * k * len(blurred) * are_kept, "the result")
            k *= GROWTH

    def _listed(self, some: Longs, k: int, wanted: Wanted) -> Generator[Part, None, Longs]:
        """Yields the lists that k keys have room for, and returns the other queries."""
        k, is_full = min(k, self._most), np.zeros(len(some), bool)
        if k > MAX_NEIGHBOURS:
            raise InputError(f"a radius may hold at most {MAX_NEIGHBOURS:,} points")
        radii = self._radii if len(self._radii) == 1 else self._radii[some]
        scope = self._scope._replace(radii=radii, wanted=wanted)
        batches = (
            self._search.batches(chosen(self.asked, some), k, scope=scope) if len(some) else ()
        )
        for place, found in batches:
            numbers, edge = some[place], radii if len(radii) == 1 else radii[place]
            sizes = _within(found.distances, edge)
            has_more = found.rows[:, -1] >= 0 if wanted is Wanted.ALL else sizes == k
            is_full[place] = has_more & (k < self._most)
            sizes[is_full[place]] = 0
            if self._are_points:
                sizes, found = self._without_selves(numbers, sizes, found)
            yield numbers, sizes, found
        return some[is_full]

    def _without_selves(
        self, some: Longs, sizes: Longs, found: Neighbours
    ) -> tuple[Longs, Neighbours]:
        selves = some if self._scope.selves is None else self._scope.selves[some]
        places = (found.rows == selves[:, None]).argmax(axis=1)
        has_self = (found.rows[np.arange(len(some)), places] == selves) & (places < sizes)
        return sizes - has_self, without(selves[:, None], found)


def _within(distances: Distances, radii: Doubles) -> Longs:
    """How many of each sorted list are within its radius, by bisection."""
    q, k = distances.shape
    lines, sizes = np.arange(q), np.zeros(q, np.int64)
    for bit in reversed(range(k.bit_length())):
        ends = sizes + (1 << bit)
        sizes += ((ends <= k) & (distances[lines, np.minimum(ends, k) - 1] <= radii)) << bit
    return sizes


def _with_room(counts: Any) -> Longs:
    """Lengths above the counts, of which there are only four to a doubling."""
    step = 1 << (np.frexp(counts)[1].astype(np.int64) - 3).clip(3)
    return np.asarray((counts // step + 1) * step, np.int64)
