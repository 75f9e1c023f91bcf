"""The library's entry point."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Floats, LazyRows, Longs, RowSource, is_mapped, pieces
from knn.errors import InputError, file_error
from knn.formats import pickles
from knn.formats.arrays import as_matrix, is_plain
from knn.formats.index_file import read_index, write_index
from knn.metrics import Metric
from knn.plan.tiers import specialise_later
from knn.runtime.devices import Selection
from knn.runtime.keys import rows_of
from knn.runtime.memory import require_memory
from knn.search.engine import Engine
from knn.search.radius import search_radius

CONVERTING_BYTES = 256 << 20  # the default cap where a mapped file must be converted


class Index:
    """Exact nearest-neighbour search among `points`, an array with one row per point.

    `metric` is euclidean, manhattan, chebyshev, cosine, or minkowski with the power `p`.
    `device` and `kernel` take what `knn-gen devices` and `knn-gen kernels` list. They
    change the speed, never the answer. So does `memory`, in bytes or as "512M", which caps
    what a search holds at a time. A memory-mapped array is read in place.
    """

    def __init__(
        self,
        points: ArrayLike,
        *,
        metric: str = "euclidean",
        p: float | None = None,
        device: str | int | None = None,
        kernel: str | None = None,
        memory: int | str | None = None,
    ) -> None:
        chosen = Metric(metric, p)
        rows = _prepared(points, chosen)
        if memory is None and isinstance(rows, LazyRows):
            memory = CONVERTING_BYTES
        self._open(rows, chosen, device, kernel=kernel, memory=memory)

    def __len__(self) -> int:
        return len(self._engine.points)

    def __repr__(self) -> str:
        (n, d), metric = self._engine.points.shape, self._engine.metric
        power = "" if metric.p is None else f" with p = {metric.p:g}"
        return f"<knn.Index of {n:,} × {d:,} points, {metric.name}{power}>"

    def search(self, queries: ArrayLike | None, k: int) -> tuple[Floats, Longs]:
        """The distances and rows of each query's k nearest points, nearest first.

        Both have the shape (len(queries), k). Of equally near points, the first row wins.
        With None for `queries`, each point is a query that leaves out its own row.
        """
        engine, asked = self._engine, self._queries(queries)
        size = len(self if asked is None else asked), engine.checked_k(asked, k)
        require_memory(12 * size[0] * size[1], "the result")
        distances, rows = np.empty(size, np.float32), np.empty(size, np.int64)
        for place, keys in engine.batches(asked, k):
            distances[place], rows[place] = engine.distances(keys), rows_of(keys)
        specialise_later()
        return distances, rows

    def search_radius(
        self, queries: ArrayLike | None, radius: ArrayLike
    ) -> tuple[Floats, Longs, Longs]:
        """The distances, rows and offsets of the points within `radius` of each query.

        Query i's are at `offsets[i]:offsets[i + 1]`, in the order of `search`. `radius` is
        one number or one for each query, and a point at exactly that distance is within it.
        """
        found = search_radius(self._engine, self._queries(queries), radius)
        specialise_later()
        return found

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the points and the metric to a file, whole or not at all."""
        metric = self._engine.metric
        write_index(os.fspath(path), self._engine.points[:], metric.name, metric.p)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | int | None = None,
        kernel: str | None = None,
        memory: int | str | None = None,
    ) -> "Index":
        """The index that `save` wrote, on any device."""
        points, name, p = read_index(os.fspath(path))
        try:
            points, metric = as_matrix(points, "points"), Metric(name, p)
        except InputError as error:
            raise file_error(os.fspath(path), None, str(error)) from error
        index = cls.__new__(cls)
        index._open(points, metric, device, kernel=kernel, memory=memory)
        return index

    def __getstate__(self) -> dict[str, Any]:
        points, metric = self._engine.points[:], self._engine.metric
        state = {"points": points, "metric": metric.name, "p": metric.p}
        return pickles.stamped(state | self._choices)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.checked(state)
        points = as_matrix(state.pop("points"), "points")
        self._open(points, Metric(state.pop("metric"), state.pop("p")), **state)

    def _open(self, prepared: RowSource, metric: Metric, device: object, **choices: Any) -> None:
        spec = None if device is None else str(device)
        self._choices = {"device": spec, **choices}
        self._engine = Engine(prepared, metric, Selection(spec), **choices)

    def _queries(self, queries: ArrayLike | None) -> Floats | None:
        if queries is None:
            return None
        return self._engine.metric.prepared(as_matrix(queries, "queries"))


def _prepared(points: ArrayLike, metric: Metric) -> RowSource:
    """The points as the kernels take them. A mapped file is converted a block at a time."""
    if isinstance(points, np.ndarray) and is_mapped(points) and points.ndim == 2 and points.size:
        mapped, (n, d) = points, points.shape
        if not is_plain(mapped) or metric.name == "cosine":
            for piece in pieces(d, 0, n):
                as_matrix(mapped[piece], "points", first=piece.start)
            return LazyRows((n, d), lambda rows: metric.prepared(as_matrix(mapped[rows], "points")))
    keep = metric.name != "cosine"  # which makes its own copy
    return metric.prepared(as_matrix(points, "points", keep=keep))
