"""What serves a query that has the same product with many points, which no bound tells apart."""

import math

import numpy as np

from knn.arrays import VALUES_IN_A_PIECE, Doubles, Longs, each_piece, taken
from knn.metrics.formula import norms
from knn.plan.blas import one_thread
from knn.points.numbering import Subset
from knn.points.snapshot import Snapshot
from knn.search.prepared import PreparedSearch

QUERIES_AT_ONCE, POINTS_AT_ONCE = 256, 1024


def without_copies(search: PreparedSearch, k: int) -> PreparedSearch | None:
    """A search that leaves out each point with k copies in lower rows, if any point has."""
    values, slots = search.snapshot.values, search.slots()
    n, d = len(slots), values.shape[1]
    weights, digests, is_copy = np.sin(np.arange(1.0, d + 1)), np.empty(n), np.zeros(n, bool)

    def digest(piece: slice) -> None:
        with np.errstate(under="ignore"):
            digests[piece] = np.einsum("ij,j->i", taken(values, slots[piece]), weights)

    def compare(piece: slice) -> None:
        places = 1 + piece.start + np.flatnonzero(is_alike[piece])
        is_copy[places] = (taken(values, slots[places]) == taken(values, slots[places - 1])).all(1)

    each_piece(digest, n, d)
    order = digests.argsort(kind="stable")  # puts copies side by side, lowest row first
    slots, is_alike = slots[order], np.diff(digests[order]) == 0
    each_piece(compare, n - 1, 2 * d)
    places = np.arange(n)
    earlier_copies = places - np.maximum.accumulate(np.where(is_copy, 0, places))
    if earlier_copies.max() < k:
        return None
    flags = np.zeros(len(values), bool)
    flags[slots[earlier_copies < k]] = True
    return search.among(Subset(flags))


def scan(search: PreparedSearch, queries: Doubles, known: Doubles) -> tuple[Doubles, Longs]:
    """The k least negated products and their slots, for queries whose lengths are at most 1.

    Each query's k are no worse than those that are `known`.
    """
    values, found = np.full(known.shape, np.nan), np.full(known.shape, -1)
    slots, d = search.slots(), queries.shape[1]

    def scan_for(piece: slice) -> None:
        lists = _Lists(
            search.snapshot, queries[piece], values[piece], found[piece], known[piece, -1]
        )
        first, most = 0, max(VALUES_IN_A_PIECE // d, POINTS_AT_ONCE // 8)
        while first < len(slots):  # in short steps at first, while many points enter
            last = first + min(max(first, known.shape[1]), most, POINTS_AT_ONCE)
            with np.errstate(under="ignore"):
                lists.offer(slots[first:last])
            first = last

    with one_thread():
        each_piece(scan_for, len(queries), VALUES_IN_A_PIECE // QUERIES_AT_ONCE, passes=len(slots))
    return values, found


class _Lists:
    """Some queries' best points so far, which are offered in the order of their rows.

    So a point enters a full list only if its product, rounded to 24 bits, is above the k-th. A
    matrix product in float64 is precise enough to show that it is not. The order in which that is
    summed changes only which points are then multiplied in the usual way.
    """

    def __init__(
        self, snapshot: Snapshot, queries: Doubles, values: Doubles, slots: Longs, worst: Doubles
    ) -> None:
        self._snapshot, self._queries, self._values, self._slots = snapshot, queries, values, slots
        self._bars = -worst - abs(worst) * 2.0**-23 - math.ulp(0)  # that a product must be above
        # The error of two sums, over the sum of the terms' sizes.
        self._error = (queries.shape[1] + 2) * 2.0**-52
        self._is_used, self._has_signs = queries.any(axis=0), bool((queries < 0).any())

    def offer(self, slots: Longs) -> None:
        points = taken(self._snapshot.values, slots)
        columns = np.flatnonzero(self._is_used & points.any(axis=0))
        queries, points = self._queries[:, columns], points.take(columns, axis=1).astype(np.float64)
        products = queries @ points.T
        best = products.max(axis=1)
        lines = np.flatnonzero(self._raised(best, norms(points).max()) > self._bars)
        sizes = best[lines]
        if self._has_signs or (points < 0).any():  # a product of 0 needs a closer bound
            sizes = (abs(queries[lines]) @ abs(points).T).max(axis=1)
        is_open = self._raised(best[lines], sizes) > self._bars[lines]
        lines, sizes = lines[is_open], sizes[is_open]
        if len(lines):
            hits, places = np.nonzero(
                self._raised(products[lines], sizes[:, None]) > self._bars[lines, None]
            )
            self._enter(lines, lines[hits], slots[places])

    def _raised(self, products: Doubles, sizes: Doubles) -> Doubles:
        """Upper bounds, if the sizes of a product's terms add up to no more than `sizes`."""
        underflow = np.minimum(sizes, 2 * self._queries.shape[1] * math.ulp(0))
        return np.asarray(products + (self._error * sizes + underflow))

    def _enter(self, changed: Longs, lines: Longs, slots: Longs) -> None:
        k, values = self._values.shape[1], self._snapshot.exact(self._queries, lines, slots)
        lines = np.append(changed.repeat(k), lines)
        values = np.append(self._values[changed], values)
        slots = np.append(self._slots[changed], slots)
        order = np.lexsort((slots, values, lines))
        best = order[lines[order].searchsorted(changed)[:, None] + np.arange(k)]
        self._values[changed], self._slots[changed] = values[best], slots[best]
        kth = self._values[changed, -1]
        self._bars[changed] = np.fmax(self._bars[changed], abs(kth) * 2.0**-26 - kth)
