"""The one loop that searches queries again with longer lists."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knn.arrays import Floats, Keys, Longs, RowSource, Values, taken
from knn.plan.batch import ResultMode
from knn.search.prepared import PreparedSearch


class Attempt(NamedTuple):
    """Some of the queries, with lists of one width."""

    some: Longs  # their numbers
    width: int
    queries: Values  # as they were given
    placed: Floats  # as kernels see them
    keys: Keys
    search: PreparedSearch  # for just these


def refine(
    search: PreparedSearch,
    queries: RowSource,
    widths: Longs,
    upper_bounds: Keys | None = None,
    mode: ResultMode = ResultMode.NEAREST,
    later: int = 0,
) -> Iterator[Attempt]:
    """Searches each query for a list of its width, the shortest first, until no width is left.

    A width is set to 0 when its list is yielded. If that list is not enough, the caller sets it to
    a larger one. `later` more queries will follow all of these.
    """
    while widths.any():
        width = int(widths.min(where=widths > 0, initial=widths.max()))
        pending = np.flatnonzero(widths == width)
        for place in search.batches(len(pending), width):
            some = pending[place]
            given = taken(queries, some)
            placed = search.snapshot.transform.apply(given)
            bounds = None if upper_bounds is None else upper_bounds[some]
            own = search.part(some)
            keys = own.keys(placed, width, bounds, mode, later + len(pending) - place.stop)
            widths[some] = 0
            yield Attempt(some, width, given, placed, keys, own)
