"""Points under a metric: what the library and the commands for tables search through."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Floats, Keys
from knn.errors import InputError
from knn.limits import require_memory
from knn.metrics import Metric
from knn.search.driver import Advance
from knn.search.engine import Engine, whole_k
from knn.search.keys import merge, pack, rows_of, values_of
from knn.search.rows import Chosen, Rows, pieces

Batches = Iterator[tuple[slice, Keys]]


class Space:
    """An Engine that knows its metric. Points and queries come from `Metric.prepared`.

    Under the cosine metric a zero row is at distance 1 from everything, which no place on
    the sphere is. So the engine gets only the other points, and zero rows are merged in here.
    """

    def __init__(
        self,
        points: Rows,
        metric: Metric,
        *,
        device: str | None,
        kernel: str | None,
        memory: int | str | None = None,
    ) -> None:
        self.points = points
        self.metric = metric
        self._zero = self._others = np.empty(0, np.int64)
        if metric.name == "cosine" and len(points):
            zero = np.concatenate([~points[piece].any(axis=1) for piece in pieces(points)])
            if zero.any():
                self._zero, self._others = np.flatnonzero(zero), np.flatnonzero(~zero)
                points = Chosen(points, self._others) if len(self._others) else points[:1]
        self.engine = Engine(
            points, power=metric.power, device=device, kernel=kernel, memory=memory
        )

    def search(self, queries: Rows | None, k: int) -> tuple[Floats, NDArray[np.int64]]:
        """The distances and rows of all the batches."""
        size = len(self.points if queries is None else queries), self.checked_k(queries, k)
        require_memory(12 * size[0] * size[1], "the result")
        distances, rows = np.empty(size, np.float32), np.empty(size, np.int64)
        for place, keys in self.batches(queries, size[1]):
            distances[place], rows[place] = self.distances(keys), rows_of(keys)
        return distances, rows

    def checked_k(self, queries: Rows | None, k: int) -> int:
        """k as an int, if such a search is possible."""
        if queries is not None:
            self.engine.shape(queries, 1)
        k = whole_k(k)
        most = len(self.points) - (queries is None)
        if not 1 <= k <= most:
            points = "other points" if queries is None else "points"
            raise InputError(f"k must be between 1 and the number of {points}, {most:,}, not {k}")
        return k

    def batches(self, queries: Rows | None, k: int, advance: Advance = lambda _: None) -> Batches:
        """As `Engine.batches`. Without queries, each point's k nearest among the other rows."""
        k = self.checked_k(queries, k)
        if queries is None:
            return _without_own_row(self.batches(self.points, k + 1, advance))
        if self.metric.name == "cosine":
            return self._with_zero_rows(queries, k, advance)
        return self.engine.batches(queries, k, advance)

    def distances(self, keys: Keys) -> Floats:
        return self.metric.distances(values_of(keys), self.engine.exponent)

    def _with_zero_rows(self, queries: Rows, k: int, advance: Advance) -> Batches:
        with np.errstate(over="ignore"):  # the value of a right angle, as the engine scales it
            apart = np.ldexp(np.full(1, 2, np.float32), 2 * self.engine.exponent)
        zero_keys = pack(apart, self._zero[:k])
        found = min(k, len(self.engine.points))
        for place, keys in self.engine.batches(queries, found, advance):
            if len(zero_keys):
                parts = [np.broadcast_to(zero_keys, (len(keys), len(zero_keys)))]
                if len(self._others):
                    parts.append(pack(values_of(keys), self._others[rows_of(keys)]))
                keys = merge(parts, k)
            keys[~queries[place].any(axis=1)] = pack(apart, np.arange(k))
            yield place, keys


def _without_own_row(batches: Batches) -> Batches:
    """Drops each query's own row, or the last one where copies have crowded that out."""
    for place, keys in batches:
        others = rows_of(keys) != np.arange(place.start, place.stop)[:, None]
        others[others.all(axis=1), -1] = False
        yield place, keys[others].reshape(len(keys), -1)
