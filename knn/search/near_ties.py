"""Refines the queries whose neighbours float32 may have changed.

A kernel's length is ambiguous if it is small beside what rounding may have moved it, or outside the
range in which squares are safe. The length of such a pair is measured on the user's own values, and
that of any other pair is the kernel's. So a pair has one length, however it was found.

The first list is accepted if no point beyond it can be nearer than the k-th by more than the
tolerance. For any other query the true k nearest are sought, in longer lists and then among the
points around it, shifted to a centre that is close by. Which of those steps run depends on the
batch, but all give the same answer. Only where even the longest list around the query ends in a
near-tie is the tolerance used again, and that list depends on the query and the points alone.
"""

from functools import partial

import numpy as np

from knn.arrays import ROUNDING, Doubles, Flags, Keys, Longs, Values, pieces, taken, to_24_bits
from knn.metrics.base import CROWDED_DIMENSIONS, is_ordinary
from knn.metrics.transform import Transform
from knn.runtime.keys import rows_of, values_of
from knn.runtime.reference import formula
from knn.search.neighbours import enter
from knn.search.prepared import PreparedSearch
from knn.search.recentred import Recentred, recentred
from knn.search.refine import LONGER_LISTS, Refinement

# Queries share a centre if their k-th lengths agree within 2^4, and they lie in one cell. That is
# 2^10 times as wide, so rounding inside it is far finer than that length.
REACH_BINADES, CELL_BINADES = 4, 10
SHRINKING_BINADES = 8  # of the cell, at least, for a query that is still not sure
BLURRED_SLACKS = 4  # a k-th length below so many times the slack says little
RECENTRING_KEYS = 1 << 16  # take longer lists about as long as the smallest recentred search takes


class NearTies(Refinement):
    """A refinement whose values are lengths."""

    def __init__(self, search: PreparedSearch, given: Values, k: int) -> None:
        super().__init__(search, given, k)
        self._transform = transform = self._snapshot.transform
        self._queries = self._snapshot.metric.convert(given)
        roundings: Values | int = 2
        if not transform.rounds:
            with np.errstate(all="ignore"):
                moved = given.astype(np.float32).astype(given.dtype) != given
            is_rounded = np.sign(np.einsum("ij->i", moved, dtype=np.int32))
            roundings = is_rounded + self._snapshot.is_rounded
        self._slack = transform.slack(self._queries, roundings)
        # A kernel's length below this is ambiguous.
        self._least = np.maximum(self._slack / transform.tolerance, transform.floor)
        # A bound is lowered by this share, which is more than any two lengths of a pair differ by.
        self._margin = 4 * transform.tolerance + 2 * (transform.d + 3) * ROUNDING

    def distances(self, keys: Keys) -> Values:
        """Finds each query's k nearest from its first list. Distances are float32 if they fit."""
        self._resolve(keys)
        distances = self._snapshot.metric.as_distances(self.values)
        fits = (is_ordinary(self.values) | ~(self.values > 0)).all()
        return np.asarray(distances, np.float32) if fits else to_24_bits(distances)

    def _resolve(self, keys: Keys) -> None:
        everyone, n = np.arange(len(keys)), self._snapshot.numbering.slots
        transform, is_short = self._transform, (rows_of(keys)[:, -1] >= 0) & (keys.shape[1] < n)
        kth = transform.lengths(values_of(keys)[:, self._k - 1])
        reaches = (kth + self._slack) * (1 + self._margin)  # within which the k nearest lie
        # A list whose lengths rounding has blurred so much is not worth measuring.
        is_blurred = (transform.floor <= kth) & (kth < BLURRED_SLACKS * self._slack)
        some = np.flatnonzero(~(is_blurred & is_short & (reaches < transform.ceiling)))
        self._in_pieces(partial(self._judge, is_final=True), some, taken(keys, some))
        if keys.shape[1] == n or self.is_sure.all():
            return
        reaches[some] = self.values[some, -1]
        is_far = reaches > transform.metric.longest / 2
        for some, search in self._search.by_group(np.flatnonzero(is_far & ~self.is_sure)):
            self._measure_all(some, search.slots())  # no centre would make these more precise
        # Recentring passes over all the points, and in many dimensions several times.
        passes = 1 if self._transform.d <= CROWDED_DIMENSIONS else 10
        self._widen(self._search, everyone, self._judge, max(passes * n, RECENTRING_KEYS))

        cells = np.full(len(keys), 1 << 20)  # like `scales`, the exponent of a power of two
        while len(some := np.flatnonzero(~self.is_sure)):
            scales = -(-np.frexp(reaches[some])[1] // REACH_BINADES) * REACH_BINADES
            cells[some] = np.minimum(scales + CELL_BINADES, cells[some] - SHRINKING_BINADES)
            for both in np.unique(pairs := scales + 1j * cells[some]):
                self._search_nearby(some[pairs == both], int(both.real), int(both.imag))
            reaches[some] = self.values[some, -1]

    def _judge(self, some: Longs, keys: Keys, *, is_final: bool = False) -> None:
        lengths = self._transform.lengths(values_of(keys))
        bounds = _bounds(lengths, self._transform, self._slack[some])
        known = np.where(self._is_ambiguous(lengths, some[:, None]), np.nan, lengths)
        slots, measure = rows_of(keys).astype(np.int64), partial(self._lengths, are_ambiguous=True)
        self._select(some, slots, bounds * (1 - self._margin), measure, known)
        if is_final:
            self._tolerate(some, bounds[:, -1])

    def _tolerate(self, some: Longs, beyond: Doubles) -> None:
        """Accepts the lists that a point as near as `beyond` would change within the tolerance."""
        self.is_sure[some] |= self.values[some, -1] * (1 - self._transform.tolerance) <= beyond

    def _search_nearby(self, some: Longs, scale: int, cell: int) -> None:
        """Searches queries whose k nearest are within 2^scale, each around its cell's centre."""

        def judge(near: Recentred, width: int, own: Longs, keys: Keys) -> None:
            transform = near.search.snapshot.transform
            bounds = _bounds(transform.lengths(values_of(keys)), transform, slack[own])
            slots = np.where(rows_of(keys) < 0, -1, near.slots[rows_of(keys)])
            self._select(own, slots, bounds * (1 - self._margin), self._lengths)
            if width == widths[-1]:
                self._tolerate(own, bounds[:, -1])

        widths = [self._k + 1, *(2 * self._k + more for more in LONGER_LISTS)]
        slack = np.empty(len(self._given))
        for near in recentred(self._search.part(some), self._queries[some], scale, cell):
            own = some[near.lines]
            slack[own] = near.search.snapshot.transform.slack(near.queries, 2)
            for width in widths:
                self._search_for(width, near.search, near.queries, own, partial(judge, near, width))

    def _measure_all(self, some: Longs, slots: Longs) -> None:
        """Takes the k nearest from the lengths to all of these points."""
        self.is_sure[some], self.slots[some], k = True, -1, self._k
        for query in some:
            exact = self._snapshot.exact(self._queries, np.full(len(slots), query), slots)
            near = slots[exact * (1 - self._margin) <= np.partition(exact, k - 1)[k - 1]]
            lines = np.full(len(near), query)
            enter(self.values, self.slots, lines, self._lengths(lines, near), near)

    def _lengths(self, lines: Longs, slots: Longs, *, are_ambiguous: bool = False) -> Doubles:
        """Returns the one length of each pair of a query and a point."""
        transform, is_rounded = self._transform, self._snapshot.is_rounded
        lengths = self._snapshot.exact(self._queries, lines, slots)
        if are_ambiguous and is_rounded:
            return lengths
        slack = self._slack[lines]
        is_unrounded = (slack == 0) & (not is_rounded)
        may_be_clear = (2 * lengths >= self._least[lines]) & (not are_ambiguous)
        is_in_range = lengths <= 2 * (transform.ceiling + slack)
        pairs = np.flatnonzero(is_unrounded | may_be_clear & is_in_range)
        for piece in pieces(transform.d, 0, len(pairs)):
            own = pairs[piece]
            queries = transform.apply(taken(self._given, lines[own]))
            points = transform.apply(taken(self._snapshot.values, slots[own]))
            theirs = transform.lengths(formula(queries, points, transform.metric.formula))
            # Where nothing was rounded, a length that is right keeps the formula's bits.
            is_right = abs(theirs - lengths[own]) <= transform.tolerance * lengths[own]
            is_kept = is_right & is_unrounded[own] | ~self._is_ambiguous(theirs, lines[own])
            lengths[own[is_kept]] = theirs[is_kept]
        return lengths

    def _is_ambiguous(self, lengths: Doubles, lines: Longs) -> Flags:
        return (lengths < self._least[lines]) | (lengths >= self._transform.ceiling)


def _bounds(lengths: Doubles, transform: Transform, slack: Doubles) -> Doubles:
    """Lowers the kernels' lengths by what the transform may have added to them."""
    bounds = np.minimum(lengths, transform.ceiling) - slack[:, None]
    return np.where(lengths < transform.floor, 0, np.maximum(bounds, 0))
