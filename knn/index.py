"""The library's entry point."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Floats, LazyRows, Longs, Values, converted, is_mapped
from knn.errors import InputError, file_error
from knn.formats import pickles
from knn.formats.arrays import as_points, as_queries, names_of
from knn.formats.index_file import Stored, read_index, write_index
from knn.metrics import Metric, unit_rows
from knn.plan.tiers import specialise_later
from knn.runtime.devices import Selection
from knn.runtime.memory import require_memory
from knn.search.exact import ExactSearch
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
        Metric(metric, p)  # refuses a wrong one before the points are copied
        stored = Stored(as_points(points), metric, p, names_of(points))
        if memory is None and _is_converted_as_read(stored):
            memory = CONVERTING_BYTES
        self._open(stored, device, kernel=kernel, memory=memory)

    def __len__(self) -> int:
        return len(self._stored.points)

    def __repr__(self) -> str:
        (n, d), name, p = self._stored.points.shape, self._stored.metric, self._stored.p
        return (
            f"<knn.Index of {n:,} × {d:,} points, {name}{'' if p is None else f' with p = {p:g}'}>"
        )

    def search(self, queries: ArrayLike | None, k: int) -> tuple[Floats, Longs]:
        """The distances and rows of each query's k nearest points, nearest first.

        Both have the shape (len(queries), k). Of equally near points, the first row wins.
        With None for `queries`, each point is a query that leaves out its own row.
        """
        if not self._stored.normalised and (found := self._search.again(queries, k)):
            return found.single_distances, found.rows.astype(np.int64)
        asked = self._queries(queries)
        size = len(self if asked is None else asked), self._search.checked_k(asked, k)
        require_memory(12 * size[0] * size[1], "the result")
        distances, rows = np.empty(size, np.float32), np.empty(size, np.int64)
        for place, found in self._search.batches(asked, k):
            distances[place], rows[place] = found.single_distances, found.rows
        specialise_later()
        return distances, rows

    def search_radius(
        self, queries: ArrayLike | None, radius: ArrayLike
    ) -> tuple[Floats, Longs, Longs]:
        """The distances, rows and offsets of the points within `radius` of each query.

        Query i's are at `offsets[i]:offsets[i + 1]`, in the order of `search`. `radius` is
        one number or one for each query, and a point at exactly that distance is within it.
        """
        found = search_radius(self._search, self._queries(queries), radius)
        specialise_later()
        return found

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the points and the metric to a file, whole or not at all."""
        write_index(os.fspath(path), self._stored)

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
        stored = read_index(os.fspath(path))
        try:
            Metric(stored.metric, stored.p)
            stored = stored._replace(points=as_points(stored.points[:], is_ours=True))
        except InputError as error:
            raise file_error(os.fspath(path), None, str(error)) from error
        index = cls.__new__(cls)
        index._open(stored, device, kernel=kernel, memory=memory)
        return index

    def __getstate__(self) -> dict[str, Any]:
        stored = self._stored._replace(points=self._stored.points[:])
        return pickles.stamped(stored._asdict() | self._choices)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"columns": None, "normalised": state["metric"] == "cosine"} | pickles.checked(
            state
        )
        stored = Stored(*map(state.pop, Stored._fields))
        self._open(stored._replace(points=as_points(stored.points[:], is_ours=True)), **state)

    def _open(self, stored: Stored, device: object, **choices: Any) -> None:
        spec, metric = None if device is None else str(device), Metric(stored.metric, stored.p)
        self._stored, self._choices = stored, {"device": spec, **choices}
        convert = unit_rows if metric.name == "cosine" and not stored.normalised else None
        self._search = ExactSearch(stored.points, metric, Selection(spec), convert, **choices)
        self._engine = self._search.engine  # which refuses a wrong choice now

    def _queries(self, queries: ArrayLike | None) -> Values | None:
        if queries is None:
            return None
        rows = as_queries(queries, self._stored.columns)
        return converted(rows, unit_rows) if self._stored.normalised else rows


def _is_converted_as_read(stored: Stored) -> bool:
    """Whether the points are a mapped file that kernels cannot read in place."""
    if isinstance(stored.points, LazyRows):
        return True
    return is_mapped(stored.points) and (
        stored.metric == "cosine" or stored.points[:0].dtype != np.float32
    )
