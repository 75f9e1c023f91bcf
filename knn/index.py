"""The library's entry point."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knn.arrays import Floats, as_matrix
from knn.errors import InputError, file_error
from knn.formats.index_file import read_index, write_index
from knn.metrics import Metric
from knn.radius import search_radius
from knn.search.rows import Converted, Rows, is_mapped, pieces
from knn.space import Space

CONVERTING_MEMORY = 256 << 20  # the default cap where a mapped file must be converted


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
        if memory is None and isinstance(rows, Converted):
            memory = CONVERTING_MEMORY
        self._open(rows, chosen, device, kernel, memory)

    def __len__(self) -> int:
        return len(self._space.points)

    def __repr__(self) -> str:
        (n, d), metric = self._space.points.shape, self._space.metric
        power = "" if metric.p is None else f" with p = {metric.p:g}"
        return f"<knn.Index of {n:,} × {d:,} points, {metric.name}{power}>"

    def search(self, queries: ArrayLike | None, k: int) -> tuple[Floats, NDArray[np.int64]]:
        """The distances and rows of each query's k nearest points, nearest first.

        Both have the shape (len(queries), k). Of equally near points, the first row wins.
        With None for `queries`, each point is a query that leaves out its own row.
        """
        return self._space.search(self._queries(queries), k)

    def search_radius(
        self, queries: ArrayLike | None, radius: ArrayLike
    ) -> tuple[Floats, NDArray[np.int64], NDArray[np.int64]]:
        """The distances, rows and offsets of the points within `radius` of each query.

        Query i's are at `offsets[i]:offsets[i + 1]`, in the order of `search`. `radius` is
        one number or one for each query, and a point at exactly that distance is within it.
        """
        return search_radius(self._space, self._queries(queries), radius)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the points and the metric to a file, whole or not at all."""
        metric = self._space.metric
        write_index(os.fspath(path), self._space.points[:], metric.name, metric.p)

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
        index._open(points, metric, device, kernel, memory)
        return index

    def __getstate__(self) -> dict[str, Any]:
        metric = self._space.metric
        return {
            "points": self._space.points[:],
            "metric": metric.name,
            "p": metric.p,
            **self._choices,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        points, metric = as_matrix(state["points"], "points"), Metric(state["metric"], state["p"])
        self._open(points, metric, state["device"], state["kernel"], state["memory"])

    def _open(
        self,
        prepared: Rows,
        metric: Metric,
        device: str | int | None,
        kernel: str | None,
        memory: int | str | None,
    ) -> None:
        spec = None if device is None else str(device)
        self._choices: dict[str, Any] = {"device": spec, "kernel": kernel, "memory": memory}
        self._space = Space(prepared, metric, **self._choices)

    def _queries(self, queries: ArrayLike | None) -> Floats | None:
        if queries is None:
            return None
        return self._space.metric.prepared(as_matrix(queries, "queries"))


def _prepared(points: ArrayLike, metric: Metric) -> Rows:
    """The points as the kernels take them. A mapped file is converted a block at a time."""
    if isinstance(points, np.ndarray) and is_mapped(points) and points.ndim == 2 and points.size:
        usable = points.dtype == np.float32 and points.flags.c_contiguous and points.flags.aligned
        if not usable or metric.name == "cosine":
            for piece in pieces(points):
                as_matrix(points[piece], "points", first=piece.start)
            return Converted(points, lambda rows: metric.prepared(as_matrix(rows, "points")))
    keep = metric.name != "cosine"  # which makes its own copy
    return metric.prepared(as_matrix(points, "points", keep=keep))
