"""Searches among the points around some queries, shifted to where float32 is fine enough.

Space is cut into cells. The queries in one cell, and the points in and around it, are shifted by
its centre. Many cells are then searched at once, as the groups of one small index.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knn.arrays import Choice, LazyRows, Longs, Values, equal_rows, pieces, taken
from knn.metrics.minkowski import Minkowski
from knn.metrics.transform import Transform
from knn.points.snapshot import Snapshot
from knn.search.prepared import PreparedSearch
from knn.stored import Stored

SMALL_GROUP_POINTS = 1024  # a cell takes all the points of a group that has no more
VALUES_AT_ONCE = 1 << 22  # of the points of cells that are searched together

Members = tuple[Longs, Longs]  # pairs of a cell's number and the slot of a point around that cell


class Recentred(NamedTuple):
    """A search for some of the queries, each among the points around its cell."""

    search: PreparedSearch
    lines: Longs  # which of the queries
    queries: Values  # shifted as their points are
    slots: Longs  # in the index, of each point that is searched


def recentred(
    search: PreparedSearch, queries: Values, scale: int, cell: int
) -> Iterator[Recentred]:
    """Covers converted queries whose neighbours are within 2^scale, with cells 2^cell wide."""
    snapshot, d = search.snapshot, queries.shape[1]
    with np.errstate(over="ignore", under="ignore"):
        rounded = np.ldexp(np.rint(np.ldexp(queries, -cell)), cell)
    rounded = np.where(np.isfinite(rounded), rounded, queries)
    order, is_first = equal_rows(rounded, np.arange(len(queries)), search.groups)
    homes, centres = np.empty(len(queries), np.int64), rounded[order[is_first]]
    homes[order] = is_first.cumsum() - 1
    transform = Transform(Minkowski(snapshot.metric.power), d, -scale, np.zeros(d))

    def together(parts: list[Members]) -> Recentred:
        cells, slots = map(np.concatenate, zip(*parts, strict=True))

        def shifted(choice: Choice) -> Values:
            points = snapshot.metric.convert(taken(snapshot.values, slots[choice]))
            return points - taken(centres, cells[choice])

        lines = np.flatnonzero(np.isin(homes, cells, kind="table"))
        points = Stored(LazyRows((len(slots), d), shifted), transform.metric, groups=cells)
        near = PreparedSearch(search.executor, Snapshot(points, transform), groups=homes[lines])
        return Recentred(near, lines, queries[lines] - centres[homes[lines]], slots)

    parts, values = list[Members](), 0
    margin = np.ldexp(0.5, cell) + np.ldexp(2.0, scale)
    for members in _members(search.part(order[is_first]), centres, margin):
        if values >= VALUES_AT_ONCE:
            yield together(parts)
            parts, values = [], 0
        parts.append(members)
        values += len(members[1]) * d
    yield together(parts)


def _members(search: PreparedSearch, centres: Values, margin: float) -> Iterator[Members]:
    """Finds at least the points within `margin` of each centre on every axis.

    The centres are halved again and again, and each half keeps only the points around it.
    """
    values, convert = search.snapshot.values, search.snapshot.metric.convert
    rest = np.arange(len(centres))
    if search.groups is not None:
        is_small = search.sizes(search.groups) <= SMALL_GROUP_POINTS
        small, rest = rest[is_small], rest[~is_small]
        for piece in pieces(32 * centres.shape[1], 0, len(small)):
            places, slots = search.members(search.groups[small[piece]])
            yield small[piece][places], slots
    for some, own in search.by_group(rest):
        halves = [(some, own.slots())]
        while halves:
            cells, slots = halves.pop()
            low, high = centres[cells].min(axis=0), centres[cells].max(axis=0)
            kept = []
            for piece in pieces(values.shape[1], 0, len(slots)):
                points = convert(taken(values, slots[piece]))
                wide = np.full(1, margin, points.dtype)  # so that the edges keep every digit
                is_outside = (points < low - wide) | (points > high + wide)
                kept.append(slots[piece][~np.einsum("ij->i", is_outside)])
            slots, axis = np.concatenate(kept), (high - low).argmax()
            if low[axis] == high[axis]:
                yield cells.repeat(len(slots)), np.tile(slots, len(cells))
                continue
            column = centres[cells, axis]
            middle = np.sort(column)[len(column) // 2]
            is_lower = column < middle if middle > low[axis] else column <= middle
            halves += [(cells[is_lower], slots), (cells[~is_lower], slots)]
