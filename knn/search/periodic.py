"""Searches in a periodic box: a query near a face is also searched from beyond the opposite one.

On each axis a point's nearest image is at most half the box away, so a query needs only one other
place there. Each of its images is an ordinary query. A point that several find counts once.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Doubles, Floats, Longs, RowSource, Values, pieces, taken
from knn.metrics.formula import norms
from knn.runtime.keys import pack
from knn.search import nearest as plain
from knn.search.neighbours import Neighbours
from knn.search.prepared import PreparedSearch
from knn.search.radius import RadiusQuery
from knn.search.radius_bounds import checked_radii

MARGIN = 1.001  # more than any distance is wrong by


def nearest(
    search: PreparedSearch, queries: RowSource | None, k: int, max_distance: ArrayLike | None
) -> Iterator[tuple[slice, Neighbours]]:
    """As knn.search.nearest.nearest."""
    snapshot, (asked, own) = search.snapshot, _inside(search, queries)
    limit = np.inf if max_distance is None else max_distance
    limits = np.broadcast_to(
        checked_radii(limit, len(asked), snapshot.metric, "max_distance"), len(asked)
    )
    wanted = k if own is None else k + 1
    for place, found in plain.nearest(search, asked, wanted, max_distance):
        distances, slots = found.distances.astype(np.float64), found.rows.copy()
        reaches = np.minimum(distances[:, -1], limits[place])
        for some, images in _images(search, asked[place], reaches):
            part = search.part(place.start + some)
            for piece, more in plain.nearest(part, images, wanted, reaches[some]):
                lines = some[piece]
                distances[lines], slots[lines] = _merged(distances[lines], slots[lines], more)
                reaches[lines] = np.minimum(reaches[lines], distances[lines, -1])
        found = Neighbours(distances, slots)
        yield place, found if own is None else found.without(own[place])


class PeriodicRadiusQuery:
    """As knn.search.radius.RadiusQuery."""

    def __init__(
        self, search: PreparedSearch, queries: RowSource, radii: Doubles, own: Longs | None
    ) -> None:
        self._search, self._queries, self._own = search, queries, own
        self._radii = np.broadcast_to(radii, len(queries))
        self._home = RadiusQuery(search, queries, radii, own)
        assert search.snapshot.box is not None
        # Whether a query may meet a point twice.
        self._is_wide = 2 * MARGIN * radii.max(initial=0) >= search.snapshot.box.lengths.min()

    @classmethod
    def of(
        cls, search: PreparedSearch, queries: RowSource | None, radius: ArrayLike
    ) -> "PeriodicRadiusQuery":
        asked, own = _inside(search, queries)
        return cls(search, asked, checked_radii(radius, len(asked), search.snapshot.metric), own)

    def neighbours(self) -> tuple[Floats, Longs, Longs]:
        distances, slots, offsets = self._home.neighbours()
        parts = [(some, *query.neighbours()) for some, query in self._from_images()]
        if not parts:
            return distances, slots, offsets
        sizes = np.diff(offsets)
        is_near_face = np.zeros(len(sizes), bool)
        for some, *_ in parts:
            is_near_face[some] = True
        is_moved, near = is_near_face.repeat(sizes), np.flatnonzero(is_near_face)
        lines, values, found = _each_once(
            np.concatenate(
                [near.repeat(sizes[near]), *(p[0].repeat(np.diff(p[3])) for p in parts)]
            ),
            np.concatenate([distances[is_moved], *(part[1] for part in parts)]),
            np.concatenate([slots[is_moved], *(part[2] for part in parts)]),
        )
        sizes[near] = np.bincount(lines, minlength=len(sizes))[near]
        is_new = is_near_face.repeat(sizes)
        all_distances, all_slots = (
            np.empty(len(is_new), np.float32),
            np.empty(len(is_new), np.int64),
        )
        all_distances[is_new], all_slots[is_new] = values, found
        all_distances[~is_new], all_slots[~is_new] = distances[~is_moved], slots[~is_moved]
        return all_distances, all_slots, np.concatenate([[0], sizes.cumsum()])

    def counts(self) -> Longs:
        if self._is_wide:
            return self._counts_of_lists()
        counts = self._home.counts()
        for some, query in self._from_images():
            counts[some] += query.counts()
        return counts

    def _counts_of_lists(self) -> Longs:
        counts, n = np.empty(len(self._queries), np.int64), self._search.snapshot.numbering.slots
        for piece in pieces(max(n // 16, 1), 0, len(counts)):
            own = None if self._own is None else self._own[piece]
            part = PeriodicRadiusQuery(
                self._search.part(piece), self._queries[piece], self._radii[piece], own
            )
            counts[piece] = np.diff(part.neighbours()[2])
        return counts

    def _from_images(self) -> Iterator[tuple[Longs, RadiusQuery]]:
        for some, images in _images(self._search, self._queries[:], self._radii):
            own = None if self._own is None or not self._is_wide else self._own[some]
            yield some, RadiusQuery(self._search.part(some), images, self._radii[some], own)


def _inside(search: PreparedSearch, queries: RowSource | None) -> tuple[RowSource, Longs | None]:
    """The queries wrapped into the box. If they are the points, their slots too."""
    snapshot = search.snapshot
    assert snapshot.box is not None
    if queries is not None:
        return snapshot.box.inside(queries), None
    return snapshot.live_values(), snapshot.numbering.live_slots(slice(0, snapshot.numbering.alive))


def _images(
    search: PreparedSearch, queries: Values, reaches: Doubles
) -> Iterator[tuple[Longs, Doubles]]:
    """For each set of axes: the queries whose image across those is within reach of the box.

    The caller may lower the reaches as it goes.
    """
    box, power = search.snapshot.box, search.snapshot.metric.power
    assert box is not None

    def across(some: Longs, crossed: list[int]) -> Iterator[tuple[Longs, Doubles]]:
        for axis in box.axes[box.axes > max(crossed, default=-1)].tolist():
            length, axes = box.lengths[axis], [*crossed, axis]
            column = queries[some, axis].astype(np.float64)
            near = some[np.minimum(column, length - column) <= MARGIN * reaches[some]]
            images = taken(queries, near).astype(np.float64)
            own, lengths = images[:, axes], box.lengths[axes]
            images[:, axes] += np.where(own < lengths / 2, lengths, -lengths)
            is_near = norms(np.minimum(own, lengths - own), power) <= MARGIN * reaches[near]
            if is_near.any():
                yield near[is_near], images[is_near]
                yield from across(near[is_near], axes)

    return across(np.arange(len(queries)), [])


def _merged(distances: Doubles, slots: Values, more: Neighbours) -> tuple[Doubles, Values]:
    """The nearest of two lists for each query, with each point once."""
    k = slots.shape[1]
    distances, slots = np.hstack([distances, more.distances]), np.hstack([slots, more.rows])
    order = np.lexsort((distances, slots))
    distances, slots = (np.take_along_axis(part, order, 1) for part in (distances, slots))
    is_repeated = slots[:, 1:] == slots[:, :-1]
    distances[:, 1:][is_repeated], slots[:, 1:][is_repeated] = np.inf, -1
    order = distances.argsort(axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(slots, order, 1)


def _each_once(lines: Longs, distances: Floats, slots: Longs) -> tuple[Longs, Floats, Longs]:
    """Neighbours by query, distance and slot. Of one query's with the same slot, the nearest."""
    order = np.lexsort((pack(distances, slots), lines))
    _, firsts = np.unique((lines << 32 | slots)[order], return_index=True)
    order = order[np.sort(firsts)]
    return lines[order], distances[order], slots[order]
