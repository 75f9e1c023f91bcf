"""Refines inner products, whose keys are always mere bounds: see knn.metrics.inner_product.

The candidates are multiplied in float64 on the user's values. The order is that of the products
rounded to 24 bits, and then of the rows. Where more products are equal than the longest list holds,
no bound can tell them apart. Then copies are left out, and at worst all the points are multiplied.
"""

import math
from functools import partial

import numpy as np

from knn.arrays import Doubles, Keys, Longs, Values, each_piece, equal_rows, taken
from knn.metrics.base import norms
from knn.metrics.inner_product import bounds_of, scores_of
from knn.plan.blas import one_thread
from knn.points.numbering import Subset
from knn.runtime.keys import rows_of
from knn.search.neighbours import Neighbours, enter
from knn.search.prepared import PreparedSearch
from knn.search.refine import Refinement

POINTS_AT_ONCE = 512  # in a matrix product


class Products(Refinement):
    """A refinement whose values are the negated products, over 2 to each query's exponent."""

    def __init__(self, search: PreparedSearch, given: Values, k: int) -> None:
        super().__init__(search, given, k)
        queries = given.astype(np.float64)
        # They are scaled to lengths near 1, so that small products keep their order.
        self._lengths, self._exponents = np.frexp(norms(queries))
        with np.errstate(under="ignore"):
            self._queries: Doubles = np.ldexp(queries, -self._exponents[:, None], out=queries)

    def neighbours(self, keys: Keys) -> Neighbours:
        """Finds each query's k largest products, starting from the kernels' first lists."""
        self._in_pieces(self._judge, np.arange(len(keys)), keys)
        if keys.shape[1] < self._snapshot.numbering.slots and not self.is_sure.all():
            self._get_past_ties()
        with np.errstate(under="ignore"):
            return Neighbours(np.ldexp(0.0 - self.values, self._exponents[:, None]), self.slots)

    def _get_past_ties(self) -> None:
        everyone, k = np.arange(len(self._given)), self._k
        if self._search.without_copies.get(k) is None:
            self._widen(self._search, everyone, self._judge)
        for some, search in self._search.by_group(np.flatnonzero(~self.is_sure)):
            if k not in search.without_copies:
                search.without_copies[k] = _without_copies(search, k)
            if fewer := search.without_copies[k]:
                self._widen(fewer, some, self._judge)
            if len(left := some[~self.is_sure[some]]):
                self._scan(left, (fewer or search).slots())

    def _upper_bounds(self, some: Longs) -> Keys:
        with np.errstate(all="ignore"):  # a query of zeros is sure already
            return scores_of(self.values[some, -1] / self._lengths[some]) + 2 << 32

    def _judge(self, some: Longs, keys: Keys) -> None:
        slots = rows_of(keys).astype(np.int64)
        with np.errstate(under="ignore"):
            bounds = bounds_of(keys >> 32) * self._lengths[some, None]
        self._select(some, slots, bounds, partial(self._snapshot.exact, self._queries))
        # Only a row of zeros, or a query of them, has a bound that its product can equal.
        is_tied = self.values[some, -1] == bounds[:, -1]
        self.is_sure[some] |= is_tied & (self.slots[some, -1] <= rows_of(keys)[:, -1])

    @one_thread()
    def _scan(self, some: Longs, slots: Longs) -> None:
        """Offers all the points to some queries, in the order of their rows.

        So a point enters a full list only if its product, rounded to 24 bits, is above the k-th.
        """

        def scan_for(piece: slice) -> None:
            own, first = some[piece], 0
            queries, worst = self._queries[own], self.values[own, -1]
            bars = -worst - abs(worst) * 2.0**-23 - math.ulp(0)  # that a product must be above
            self.values[own], self.slots[own] = np.nan, -1
            while len(step := slots[first : first + min(max(first, self._k), POINTS_AT_ONCE)]):
                first += len(step)  # the steps are short at first, while many points enter
                with np.errstate(under="ignore"):
                    lines, places = _may_exceed(queries, taken(self._snapshot.values, step), bars)
                    if len(lines):
                        exact = self._snapshot.exact(self._queries, own[lines], step[places])
                        enter(self.values, self.slots, own[lines], exact, step[places])
                        kth = self.values[own, -1]
                        bars = np.fmax(bars, abs(kth) * 2.0**-26 - kth)

        each_piece(scan_for, len(some), POINTS_AT_ONCE, passes=len(slots))


def _may_exceed(queries: Doubles, points: Values, bars: Doubles) -> tuple[Longs, Longs]:
    """Finds the pairs whose product may be above the query's bar, by a matrix product in float64.

    The order in which BLAS sums changes only which points are then multiplied in the usual way.
    """
    d, columns = queries.shape[1], np.flatnonzero(queries.any(axis=0) & points.any(axis=0))

    def raised(products: Doubles, sizes: Doubles) -> Doubles:
        """Adds the error of two sums whose terms' sizes add up to at most `sizes`."""
        underflow = np.minimum(sizes, 2 * d * math.ulp(0))
        return np.asarray(products + ((d + 2) * 2.0**-52 * sizes + underflow))

    queries, points = queries[:, columns], points.take(columns, axis=1).astype(np.float64)
    products = queries @ points.T
    best = products.max(axis=1)
    lines = np.flatnonzero(raised(best, norms(points).max()) > bars)
    sizes = best[lines]
    if (queries < 0).any() or (points < 0).any():  # a product of 0 needs a closer bound
        sizes = (abs(queries[lines]) @ abs(points).T).max(axis=1)
    is_open = raised(best[lines], sizes) > bars[lines]
    lines, sizes = lines[is_open], sizes[is_open]
    hits, places = np.nonzero(raised(products[lines], sizes[:, None]) > bars[lines, None])
    return lines[hits], places


def _without_copies(search: PreparedSearch, k: int) -> PreparedSearch | None:
    """Makes a search that leaves out each point with k copies in lower rows, if any point has."""
    slots, is_first = equal_rows(search.snapshot.values, search.slots())
    places = np.arange(len(slots))
    earlier_copies = places - np.maximum.accumulate(np.where(is_first, places, 0))
    if earlier_copies.max() < k:
        return None
    flags = np.zeros(len(search.snapshot.values), bool)
    flags[slots[earlier_copies < k]] = True
    return search.among(Subset(flags), search.groups)
