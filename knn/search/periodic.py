"""Searches in a periodic box: a query near a face is also searched from beyond the opposite one.

On each axis a point's nearest image is at most half the box away, so a query needs only one other
place there. Each of its images is an ordinary query. A point that several find counts once.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Doubles, Flags, Floats, Longs, RowSource, Values, pieces, taken
from knn.checks.rows import checked_radii
from knn.metrics.base import norms
from knn.metrics.box import Box
from knn.points.numbering import Subset
from knn.search import nearest as plain
from knn.search.neighbours import Neighbours, each_once, enter
from knn.search.prepared import PreparedSearch
from knn.search.radius import RadiusQuery

MARGIN = 1.001  # a factor that exceeds any distance's relative error
COUNTED_TOGETHER = 128  # queries, where a radius may hold two images of a point

Images = Iterator[tuple[Longs, Doubles]]  # batches of images, each after its query's number


def nearest(
    search: PreparedSearch, queries: RowSource | None, k: int, max_distance: ArrayLike | None
) -> Iterator[tuple[slice, Neighbours]]:
    """Does what knn.search.nearest.nearest does, in a box."""
    metric, (asked, own) = search.snapshot.metric, search.snapshot.as_queries(queries)
    limit = np.inf if max_distance is None else max_distance
    limits = np.broadcast_to(checked_radii(limit, len(asked), metric, "max_distance"), len(asked))
    wanted = k if own is None else k + 1
    for place, found in plain.nearest(search, asked, wanted, max_distance):
        distances, slots = found.distances.astype(np.float64), found.rows.copy()
        reaches = np.minimum(distances[:, -1], limits[place])
        for some, images in _images(search, asked[place], reaches):
            part = search.part(place.start + some)
            for piece, more in plain.nearest(part, images, wanted, reaches[some]):
                found_by, _ = places = np.nonzero(more.rows >= 0)
                enter(distances, slots, some[piece][found_by], *(each[places] for each in more))
            reaches[some] = np.minimum(reaches[some], distances[some, -1])
        found = Neighbours(distances, slots)
        yield place, found if own is None else found.without(own[place])


class PeriodicRadiusQuery(RadiusQuery):
    """A radius search in a box, which adds what the queries' images find."""

    def _all_neighbours(self) -> tuple[Floats, Longs, Longs]:
        distances, slots, offsets = super()._all_neighbours()
        sizes, parts = np.diff(offsets), []
        for some, query in self._from_images():
            *found, theirs = query.neighbours()
            parts.append((some.repeat(np.diff(theirs)), *found))
        if not parts:
            return distances, slots, offsets
        # Only the lists that an image has added to are sorted anew, and then put back.
        additions = np.bincount(np.concatenate([lines for lines, *_ in parts]), None, len(sizes))
        changed, is_moved = np.flatnonzero(additions), (additions > 0).repeat(sizes)
        parts.append((changed.repeat(sizes[changed]), distances[is_moved], slots[is_moved]))
        lines, values, rows = each_once(*map(np.concatenate, zip(*parts, strict=True)))
        sizes[changed] = 0
        places = sizes.cumsum()[lines]
        sizes += np.bincount(lines, minlength=len(sizes))
        distances = np.insert(distances[~is_moved], places, values)
        return distances, np.insert(slots[~is_moved], places, rows), np.append(0, sizes.cumsum())

    def _all_counts(self) -> Longs:
        """Adds up the images' counts, but lists the few points that two images may both reach."""
        if 2 * MARGIN * self._radii.max(initial=0) < _box(self._search).lengths.min():
            return self._counts_of_images()
        counts, subset = np.zeros(len(self._queries), np.int64), self._search.subset
        is_allowed = subset.flags if subset else True
        for first in range(0, len(counts), COUNTED_TOGETHER):
            piece = slice(first, min(first + COUNTED_TOGETHER, len(counts)))
            twice = Subset(self._part(piece, subset)._met_twice() & is_allowed)
            counts[piece] = self._part(piece, Subset(~twice.flags & is_allowed))._counts_of_images()
            for few in pieces(max(twice.count // 16, 1), first, piece.stop):
                counts[few] += np.diff(self._part(few, twice).neighbours()[2])
        return counts

    def _met_twice(self) -> Flags:
        """Flags at least the points that a query meets twice, or all if there are many such.

        Two images that differ on an axis are a box's length L apart there. A point within r of both
        is within (r^p - (L / 2)^p)^(1 / p) of the place half a box from the query along that axis.
        """
        snapshot, box, radii = self._search.snapshot, _box(self._search), self._radii * MARGIN
        flags, power = np.zeros(snapshot.numbering.slots, bool), snapshot.metric.power
        for axis in np.flatnonzero(box.lengths <= 2 * radii.max()):
            half, opposite = box.lengths[axis] / 2, self._queries[:].astype(np.float64)
            with np.errstate(under="ignore"):
                shares = (1 - (half / np.maximum(radii, half)) ** power) ** (1 / power)
            if shares.max() > 0.5:
                return np.ones_like(flags)
            opposite[:, axis] = (opposite[:, axis] + half) % (2 * half)
            near = PeriodicRadiusQuery(self._search, opposite, MARGIN * shares * radii)
            flags[near.neighbours()[1]] = True
        return flags

    def _counts_of_images(self) -> Longs:
        counts = super()._all_counts()
        for some, query in self._from_images():
            np.add.at(counts, some, query.counts())
        return counts

    def _part(self, piece: slice, subset: Subset | None) -> "PeriodicRadiusQuery":
        search = self._search.among(subset, self._search.groups).part(piece)
        return PeriodicRadiusQuery(search, self._queries[piece], self._radii[piece])

    def _from_images(self) -> Iterator[tuple[Longs, RadiusQuery]]:
        for some, images in _images(self._search, self._queries[:], self._radii):
            yield some, RadiusQuery(self._search.part(some), images, self._radii[some])


def _box(search: PreparedSearch) -> Box:
    assert search.snapshot.box is not None
    return search.snapshot.box


def _images(search: PreparedSearch, queries: Values, reaches: Doubles) -> Images:
    """Yields the queries' images that are within reach of the box.

    An image that has crossed some axes leads to those that cross one later axis too. The caller may
    lower the reaches as it goes.
    """
    box, power = _box(search), search.snapshot.metric.power
    lengths, numbers = box.lengths[box.axes], np.arange(len(box.axes))

    def across(lines: Longs, crossed: Flags, last_axes: Longs) -> Images:
        for piece in pieces(max(queries.shape[1] // 4, 1), 0, len(lines)):
            some = lines[piece]
            places = taken(queries, some)[:, box.axes].astype(np.float64)
            gaps, limits = np.minimum(places, lengths - places), MARGIN * reaches[some]
            is_next = (numbers > last_axes[piece, None]) & (gaps <= limits[:, None])
            if not is_next.any():
                continue
            parents, axes = np.nonzero(is_next)
            after = crossed[piece][parents] | (numbers == axes[:, None])
            is_near = norms(gaps[parents] * after, power) <= limits[parents]
            parents, axes, after = parents[is_near], axes[is_near], after[is_near]
            if len(parents):
                images = taken(queries, some[parents]).astype(np.float64)
                shifts = np.where(places[parents] < lengths / 2, lengths, -lengths)
                images[:, box.axes] += after * shifts
                yield some[parents], images
                yield from across(some[parents], after, axes)

    q = len(queries)
    return across(np.arange(q), np.zeros((q, len(numbers)), bool), np.full(q, -1))
