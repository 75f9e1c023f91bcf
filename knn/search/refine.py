"""Makes sure of the neighbours where the kernels' float32 keys are only bounds.

A key gives a lower bound on the true value of its point, and the last key of a list gives one for
all the points beyond the list. So the candidates are measured in float64, and a query is sure once
its k-th value is below the last bound. A query that is not is searched again for a longer list.
Every step takes a whole batch, whatever groups its queries are in.

knn.search.near_ties does this for distances, and knn.search.products for inner products. A radius
search uses the same loop for the lists that turn out too short.
"""

from collections.abc import Callable, Iterator

import numpy as np

from knn.arrays import Doubles, Flags, Keys, Longs, RowSource, Values, each_piece, taken
from knn.plan.batch import ResultMode
from knn.runtime.keys import rows_of, sort_lists
from knn.search.prepared import PreparedSearch

LONGER_LISTS = 8, 512  # keys more than twice k
PILOT_QUERIES = 32  # show whether a longer list helps, before many more are searched for one

Judge = Callable[[Longs, Keys], None]  # takes the numbers of some queries, and their lists


def search_again(
    search: PreparedSearch,
    queries: RowSource,
    widths: Longs,
    upper_bounds: Keys | None = None,
    mode: ResultMode = ResultMode.NEAREST,
    later: int = 0,
) -> Iterator[tuple[Longs, int, Keys]]:
    """Searches each query for a list of its width, the shortest first, until no width is left.

    It yields the numbers of some queries, their width and their lists, and sets that width to 0.
    If a list is not enough, the caller sets a larger one. `later` more queries will follow.
    """
    is_continued = mode.is_nearest and upper_bounds is not None
    while widths.any():
        width = int(widths.min(where=widths > 0, initial=widths.max()))
        pending = np.flatnonzero(widths == width)
        for place in search.batches(len(pending), width):
            some = pending[place]
            placed = search.snapshot.transform.apply(taken(queries, some))
            bounds = None if upper_bounds is None else upper_bounds[some]
            rest = later + len(pending) - place.stop
            keys = search.part(some).keys(
                placed, width, rest, upper_bounds=bounds, mode=mode, is_continued=is_continued
            )
            widths[some] = 0
            yield some, width, keys


class Refinement:
    """Some queries, and the k best points that are known for each. The least value is the best.

    A subclass's `judge` turns keys into bounds, and passes them to `_select`.
    In the methods, `some` numbers a few of the queries, and a `search` is for just those.
    """

    def __init__(self, search: PreparedSearch, given: Values, k: int) -> None:
        self._search, self._snapshot, self._given, self._k = search, search.snapshot, given, k
        self.values, self.slots = np.empty((len(given), k)), np.empty((len(given), k), np.int64)
        self.is_sure = np.zeros(len(given), bool)

    def _upper_bounds(self, some: Longs) -> Keys | None:
        """Returns keys just behind the k-th values, if those are known to be nearly final."""
        return None

    def _in_pieces(self, judge: Judge, some: Longs, keys: Keys) -> None:
        """Judges lists a few at a time, so that the temporary arrays stay in cache."""
        size = 2 * (keys.shape[1] + self._given.shape[1])
        each_piece(lambda piece: judge(some[piece], keys[piece]), len(some), size, passes=10)

    def _select(
        self,
        some: Longs,
        slots: Longs,
        bounds: Doubles,
        measure: Callable[[Longs, Longs], Doubles],
        known: Doubles | None = None,
    ) -> None:
        """Keeps the k best of each list, and notes the queries that it makes sure of.

        `bounds` rise along a list, and are NaN in its empty places. `measure` takes pairs of a
        query and a slot. It is asked only for those that could be among the k, and whose
        values are not `known`, or are NaN there.
        """
        k, width = self._k, slots.shape[1]
        first = width if width == k + 1 else k  # one candidate more is not worth a second step
        values = np.full(slots.shape, np.nan) if known is None else known

        def fill(is_wanted: Flags) -> None:
            if len(places := np.flatnonzero(is_wanted & np.isnan(values))):
                values.put(places, measure(some[places // width], slots.take(places)))

        fill((np.arange(width) < first) & (slots >= 0))
        if width > first:
            may_enter = bounds <= np.fmax.reduce(values[:, :k], axis=1, keepdims=True)
            fill(may_enter)
            needed = max(k, np.count_nonzero(may_enter.any(axis=0)))
            values, slots = values[:, :needed], slots[:, :needed]
        sort_lists(values, slots)
        self.values[some], self.slots[some] = values[:, :k], slots[:, :k]
        self.is_sure[some] = np.isnan(bounds[:, -1]) | (values[:, k - 1] < bounds[:, -1])

    def _search_for(
        self,
        width: int,
        search: PreparedSearch,
        queries: Values,
        some: Longs,
        judge: Judge,
        later: int = 0,
    ) -> None:
        """Searches those of the queries that are not sure yet for lists of this width."""
        most, limits = search.most_neighbours(), self._upper_bounds(some)
        widths = np.where(self.is_sure[some], 0, min(width, most))
        for lines, _, keys in search_again(search, queries, widths, limits, later=later):
            own = some[lines]
            if limits is not None and width < most:  # a full list has not got past the ties
                has_room = rows_of(keys)[:, -1] < 0
                own, keys = own[has_room], keys[has_room]
            self._in_pieces(judge, own, keys)
            self.is_sure[own] |= width >= most

    def _widen(
        self, search: PreparedSearch, some: Longs, judge: Judge, room: float = np.inf
    ) -> None:
        """Tries the longer lists, if they help most of a few queries and their keys have `room`."""
        for more in LONGER_LISTS:
            width, pending = 2 * self._k + more, np.flatnonzero(~self.is_sure[some])
            if not 0 < len(pending) * min(width, search.most_neighbours()) <= room:
                return
            is_pilot = np.arange(len(pending)) % (len(pending) // PILOT_QUERIES + 1) == 0
            for part, later in (pending[is_pilot], len(pending)), (pending[~is_pilot], 0):
                own, theirs = some[part], search.part(part)
                self._search_for(width, theirs, self._given[own], own, judge, later)
                if 2 * self.is_sure[own].sum() < len(own):
                    break
