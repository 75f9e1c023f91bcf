"""Inner products, whose keys are only bounds: see knn.metrics.inner_product.

The candidates are multiplied in float64 on the user's values. The order is that of the products
rounded to 24 bits, and then of the rows. A query is sure if no point beyond its list can be among
its k. If one could be, it gets a longer list. Where many products are equal, no bound can tell them
apart, and the query is left to knn.search.ties.
"""

import numpy as np

from knn.arrays import Doubles, Keys, Longs, Values, pieces
from knn.metrics.formula import norms
from knn.metrics.inner_product import bounds_of
from knn.runtime.keys import rows_of, sort_lists
from knn.search.neighbours import Neighbours
from knn.search.prepared import PreparedSearch
from knn.search.refine import refine

PILOT_QUERIES = 16


def settle(search: PreparedSearch, queries: Values, keys: Keys, k: int) -> Neighbours:
    """The k largest products and their slots."""
    found = _Products(search, queries, k)
    found.judge(np.arange(len(queries)), keys)
    if len(left := np.flatnonzero(~found.is_sure)):
        for members, own in search.part(left).by_group(len(left)):
            some = left[members]
            unsure = _Products(own, queries[some], k)
            unsure.values, unsure.slots = found.values[some], found.slots[some]
            unsure.resolve(own, 4 * keys.shape[1] + 32)
            found.values[some], found.slots[some] = unsure.values, unsure.slots
    with np.errstate(under="ignore"):
        return Neighbours(np.ldexp(0.0 - found.values, found.exponents[:, None]), found.slots)


class _Products:
    """Some queries, and the k best that are known of each. `values` are the negated products."""

    def __init__(self, search: PreparedSearch, given: Values, k: int) -> None:
        self._snapshot, self._given, self._k, q = search.snapshot, given, k, len(given)
        queries = given.astype(np.float64)
        # They are scaled to lengths near 1, so that small products keep their order.
        self._lengths, self.exponents = np.frexp(norms(queries))
        with np.errstate(under="ignore"):
            self._queries: Doubles = np.ldexp(queries, -self.exponents[:, None], out=queries)
        self.values, self.slots = np.empty((q, k)), np.empty((q, k), np.int64)
        self.is_sure = np.zeros(q, bool)

    def resolve(self, search: PreparedSearch, width: int) -> None:
        """Tries lists of that width, then the same without copies, and then every point."""
        if self._k not in search.without_copies:
            self._widen(search, width)
        if self.is_sure.all():
            return
        from knn.search import ties

        if self._k not in search.without_copies:
            search.without_copies[self._k] = ties.without_copies(search, self._k)
        fewer = search.without_copies[self._k]
        self._widen(fewer or search, width)
        if len(left := np.flatnonzero(~self.is_sure)):
            found = ties.scan(fewer or search, self._queries[left], self.values[left])
            self.values[left], self.slots[left] = found

    def _widen(self, search: PreparedSearch, width: int) -> None:
        """It ends early if that does not help most of the first few."""
        for some in np.split(np.flatnonzero(~self.is_sure), [PILOT_QUERIES]):
            widths = np.zeros(len(self.is_sure), np.int64)
            widths[some] = min(width, self._snapshot.numbering.slots)
            for attempt in refine(search, self._given, widths):
                self.judge(attempt.some, attempt.keys)
            if 2 * self.is_sure[some].sum() < len(some):
                return

    def judge(self, some: Longs, keys: Keys) -> None:
        for piece in pieces(keys.shape[1], 0, len(some)):
            self._judge(some[piece], keys[piece])

    def _judge(self, some: Longs, keys: Keys) -> None:
        k, slots = self._k, rows_of(keys).astype(np.int64)
        with np.errstate(under="ignore"):
            bounds = bounds_of(keys >> 32) * self._lengths[some, None]
        values, is_first = np.full(keys.shape, np.nan), np.arange(keys.shape[1]) < k

        def measure(wanted: Values) -> None:
            places = np.flatnonzero(wanted)
            lines = some[places // keys.shape[1]]
            values.put(places, self._snapshot.exact(self._queries, lines, slots.take(places)))

        measure(is_first & (slots >= 0))
        measure(~is_first & (bounds <= values[:, :k].max(axis=1, keepdims=True)))
        last_bound, last_slot = bounds[:, -1], slots[:, -1].copy()
        sort_lists(values, slots)
        # Only a row of zeros, or a query of them, has a bound that its product can equal.
        is_tied = (values[:, k - 1] == last_bound) & (slots[:, k - 1] <= last_slot)
        has_all = (last_slot < 0) | (keys.shape[1] == self._snapshot.numbering.slots)
        self.is_sure[some] = has_all | is_tied | (values[:, k - 1] < last_bound)
        self.values[some], self.slots[some] = values[:, :k], slots[:, :k]
