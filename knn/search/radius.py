"""Radius searches: how long each query's list must be, and the lists end to end.

A count on a few queries gives the length of the first lists. A query that fills its list is
counted, and searched again with room for all. Counts need lists only where rounding blurs the edge.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from codegen.shape import clamp
from knn.arrays import (
    Doubles,
    Flags,
    Floats,
    Integers,
    Keys,
    Longs,
    RowSource,
    chosen,
    each_piece,
    sample_rows,
    to_24_bits,
)
from knn.checks.rows import checked_radii
from knn.errors import InputError
from knn.limits import MAX_NEIGHBOURS
from knn.plan.batch import UNCOUNTED, ResultMode
from knn.plan.planner import SMALL_CALL_QUERIES
from knn.search.nearest import refined
from knn.search.prepared import PreparedSearch
from knn.search.radius_bounds import RadiusBounds
from knn.search.refine import search_again
from knn.system.memory import require_memory

FIRST_WIDTH = 64  # for a few queries
COUNTED_QUERIES = 64  # whose counts give the length of the first lists
GROWTH = 4  # of a list whose points cannot be counted ahead
BYTES_PER_NEIGHBOUR = 28  # its key and distance, and its place in the result
BATCH_BYTES = 256 << 20  # of lists


class Lists(NamedTuple):
    """Some queries' lists, which may go on beyond the radius."""

    some: Longs  # the queries' numbers
    sizes: Longs  # how many of each list's points are within the radius
    distances: Floats
    slots: Integers

    def copy_to(self, distances: Floats, slots: Longs, offsets: Longs, piece: slice) -> None:
        """Puts a piece of the lists in their places in the result."""
        starts, sizes = offsets[self.some[piece]], self.sizes[piece]
        is_used = np.arange(self.slots.shape[1]) < sizes[:, None]
        places = np.arange(sizes.sum()) + (starts + sizes - sizes.cumsum()).repeat(sizes)
        distances[places] = self.distances[piece][is_used]
        slots[places] = self.slots[piece][is_used]


class RadiusQuery:
    """A radius search, with one radius or one for each query. `some` holds numbers of queries.

    If the queries are points of the index, `own` has their slots, which are left out.
    """

    def __init__(self, search: PreparedSearch, queries: RowSource, radii: Doubles) -> None:
        self._search, self._queries, self._q = search, queries, len(queries)
        self._radii = np.broadcast_to(radii, self._q)
        self._bounds = RadiusBounds(search.snapshot, queries, radii)
        self._most = max(search.snapshot.numbering.slots, 1)  # keys in a list

    def neighbours(self, own: Longs | None = None) -> tuple[Floats, Longs, Longs]:
        """Returns all the lists end to end: their distances, their slots, and where each starts."""
        distances, slots, offsets = self._all_neighbours()
        if own is None:
            return distances, slots, offsets
        is_other = slots != own.repeat(np.diff(offsets))
        offsets -= np.flatnonzero(~is_other).searchsorted(offsets)
        return distances[is_other], slots[is_other], offsets

    def counts(self, own: Longs | None = None) -> Longs:
        """Returns the lengths of the lists that `neighbours` gives."""
        counts, snapshot, subset = self._all_counts(), self._search.snapshot, self._search.subset
        if own is None:
            return counts
        has_counted_itself = subset.flags[own] if subset else np.ones(self._q, bool)
        if snapshot.metric.zero_score is not None:  # a zero vector is far from itself
            apart = snapshot.distances(self._queries, np.arange(self._q), own)
            has_counted_itself &= to_24_bits(apart) <= self._radii
        return counts - has_counted_itself

    def _all_neighbours(self) -> tuple[Floats, Longs, Longs]:
        counts, parts, total = np.zeros(self._q, np.int64), [], 0
        for part in self._lists(np.ones(self._q, bool), are_kept=True):
            counts[part.some] = part.sizes
            parts.append(part)
            total += int(part.sizes.sum())
            require_memory(BYTES_PER_NEIGHBOUR * total, "the result")

        offsets = np.concatenate([[0], counts.cumsum()])
        distances, slots = np.empty(total, np.float32), np.empty(total, np.int64)
        while parts:
            part = parts.pop()
            copy = partial(part.copy_to, distances, slots, offsets)
            each_piece(copy, len(part.some), part.slots.shape[1], passes=12)
        return distances, slots, offsets

    def _all_counts(self) -> Longs:
        (inner, outer), is_open = self._bounds.for_counts(), self._bounds.is_blurred.copy()
        sharp, counts = np.flatnonzero(~is_open), np.zeros(self._q, np.int64)
        k = self._first_width(sharp)
        counts[sharp] = self._counted(sharp, outer, k)

        at_edge = sharp[inner[sharp] < outer[sharp]]
        is_open[at_edge] = counts[at_edge] > 0
        at_edge = at_edge[is_open[at_edge] & (inner[at_edge] >= 0)]
        is_open[at_edge] = self._counted(at_edge, inner, k) < counts[at_edge]
        for part in self._lists(is_open, are_kept=False):
            counts[part.some] = part.sizes
        return counts

    def _counted(self, some: Longs, limits: Keys, k: int, later: int = 0) -> Longs:
        """Counts the points within the queries' limits, which are expected to be about k."""
        counts, widths = np.empty(len(some), np.int64), np.full(len(some), min(k, self._most))
        search, queries = self._search.part(some), chosen(self._queries, some)
        mode = ResultMode.COUNT
        for own, width, keys in search_again(search, queries, widths, limits[some], mode, later):
            counts[own] = keys[:, 0]
            widths[own[keys[:, 0] >= UNCOUNTED]] = min(GROWTH * width, self._most)
        return counts

    def _first_width(self, some: Longs, *, are_kept: bool = False) -> int:
        """Chooses a length of list that is enough for most of the queries, and wastes little."""
        if len(some) <= SMALL_CALL_QUERIES:
            return FIRST_WIDTH
        pilots = some[sample_rows(len(some), COUNTED_QUERIES)]
        counts = self._counted(pilots, self._bounds.outer_keys, 16, later=len(some))
        if are_kept:  # half of it is certain enough to refuse at once
            least = int(np.sort(counts)[len(counts) // 4]) * len(some) // 2
            require_memory(BYTES_PER_NEIGHBOUR * least, "the result")
        most = min(counts.max(), 3 * counts.mean())
        return int(_with_room(most + most**0.5 + 2))

    def _lists(self, is_open: Flags, *, are_kept: bool) -> Iterator[Lists]:
        """Yields these queries' lists, in any order. If they `are_kept`, all must fit in memory."""
        needed = 0  # keys, in the lists that are searched again
        for mode, is_such in (
            (ResultMode.ALL, is_open & ~self._bounds.is_blurred),
            (ResultMode.NEAREST, is_open & self._bounds.is_blurred),
        ):
            first = FIRST_WIDTH // GROWTH
            if mode is ResultMode.ALL:
                first = self._first_width(np.flatnonzero(is_such), are_kept=are_kept)
            widths = self._possible(np.where(is_such, first, 0))
            lists = search_again(self._search, self._queries, widths, self._bounds.outer_keys, mode)
            for some, width, keys in lists:
                part, full = self._cut(some, keys, mode)
                yield part
                if mode is ResultMode.ALL:
                    counts = self._counted(full, self._bounds.outer_keys, 2 * width)
                    widths[full] = self._possible(_with_room(counts))
                else:
                    counts = np.full(len(full), width)
                    widths[full] = self._possible(GROWTH * counts)
                if are_kept:
                    needed += int(counts.sum())
                    require_memory(BYTES_PER_NEIGHBOUR * needed, "the result")

    def _cut(self, some: Longs, keys: Keys, mode: ResultMode) -> tuple[Lists, Longs]:
        """Cuts the lists that had room enough at the radius, and names the other queries."""
        queries, width = chosen(self._queries, some)[:], keys.shape[1]
        placed = self._search.snapshot.transform.apply(queries)
        found = refined(self._search.part(some), queries, placed, keys, width, None, mode)
        sizes = np.einsum("ij->i", found.distances <= self._radii[some, None], dtype=np.int64)
        is_full = found.rows[:, -1] >= 0 if mode is ResultMode.ALL else sizes == width
        is_full &= width < self._most
        sizes[is_full] = 0
        return Lists(some, sizes, found.single_distances, found.rows), some[is_full]

    def _possible(self, widths: Longs) -> Longs:
        widths = np.minimum(widths, self._most)
        if widths.max(initial=0) > MAX_NEIGHBOURS:
            raise InputError(f"a radius may hold at most {MAX_NEIGHBOURS:,} points")
        return widths


def in_batches(
    search: PreparedSearch, queries: RowSource | None, radius: float
) -> Iterator[tuple[int, Floats, Longs, Longs]]:
    """Yields the number of each batch's first query, and the batch's neighbours.

    A batch has as many queries as the memory has room for, if their lists are like the last.
    """
    snapshot, cap = search.snapshot, search.executor.memory
    asked, own = snapshot.as_queries(queries)
    room = (min(BATCH_BYTES, cap // 4) if cap else BATCH_BYTES) // (3 * BYTES_PER_NEIGHBOUR)
    radii, first, size = checked_radii(radius, 1, snapshot.metric), 0, SMALL_CALL_QUERIES
    while first < len(asked):
        place = slice(first, min(first + size, len(asked)))
        query = RadiusQuery(search, chosen(asked, place), radii)
        distances, slots, offsets = query.neighbours(None if own is None else own[place])
        yield first, distances, slots, offsets
        first, size = place.stop, clamp(room * size // (len(slots) + 4 * size), 1, 16 * size)


def _with_room(counts: Any) -> Longs:
    """Rounds counts up to lengths of list, of which there are only four to a doubling."""
    step = 1 << (np.frexp(counts)[1].astype(np.int64) - 3).clip(3)
    return np.asarray((counts // step + 1) * step, np.int64)
