"""`SparseIndex`, the library's class for sparse matrices."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codegen.sparse import METRICS
from knn.arrays import Doubles, Flags, Floats, Longs
from knn.checks.rows import as_where, checked_radii
from knn.errors import InputError, file_error
from knn.formats import pickles
from knn.limits import MAX_POINTS
from knn.metrics import metric_named
from knn.search.neighbours import Neighbours, checked_k
from knn.sparse.inverted import InvertedIndex
from knn.sparse.launches import cpu_for
from knn.sparse.rows import SparseRows, as_sparse
from knn.sparse.storage import read_sparse, write_sparse


class SparseIndex:
    """Exact nearest-neighbour search among the rows of a SciPy sparse matrix, which is copied.

    `metric` is euclidean, cosine or inner_product. It searches on a CPU, which `device` may name.
    """

    def __init__(
        self, points: Any, *, metric: str = "euclidean", device: str | int | None = None
    ) -> None:
        if not isinstance(metric, str) or metric not in METRICS:
            raise InputError(f"sparse rows have no metric {metric!r}; choose {', '.join(METRICS)}")
        self._metric, self._device = metric_named(metric), device
        cpu = cpu_for(device)
        rows, is_one = as_sparse(points, "points", cpu)
        if is_one:
            raise InputError("points must be a 2-D matrix with a row each")
        self._inverted = InvertedIndex(rows, metric, cpu)

    def __len__(self) -> int:
        return self._inverted.points.shape[0]

    def __repr__(self) -> str:
        n, d = self._inverted.points.shape
        return f"<knn.SparseIndex of {n:,} × {d:,} points, {self._metric.name}>"

    def search(
        self,
        queries: Any,
        k: int,
        *,
        where: ArrayLike | None = None,
        max_distance: ArrayLike | None = None,
    ) -> tuple[Floats, Longs]:
        """Finds the distances and rows of each query's k nearest points, as `Index.search` does."""
        asked, q, is_one = self._checked(queries)
        is_restricted = where is not None or max_distance is not None
        k = checked_k(k, MAX_POINTS if is_restricted else len(self), among_others=asked is None)
        radii = np.array([np.inf])
        if max_distance is not None:
            radii = checked_radii(max_distance, q, self._metric, "max_distance")
        distances, rows, _ = self._inverted.nearest(
            asked, np.full(q, k), radii, self._allowed(where)
        )
        shape = (k,) if is_one else (q, k)
        return Neighbours(distances, rows).single_distances.reshape(shape), rows.reshape(shape)

    def search_radius(
        self, queries: Any, radius: ArrayLike, *, where: ArrayLike | None = None
    ) -> tuple[Floats, Longs, Longs]:
        """Finds the distances, rows and offsets of the points within `radius`, as `Index` does."""
        asked, q, _ = self._checked(queries)
        radii = checked_radii(radius, q, self._metric)
        distances, rows, offsets = self._inverted.within(asked, q, radii, self._allowed(where))
        return Neighbours(distances, rows).single_distances, rows, offsets

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the points and the metric to a file, whole or not at all."""
        write_sparse(os.fspath(path), self._inverted.points, self._metric)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: str | int | None = None
    ) -> "SparseIndex":
        """Reads an index that `save` wrote."""
        points, metric = read_sparse(name := os.fspath(path))
        try:
            return cls(points, metric=metric, device=device)
        except InputError as error:
            raise file_error(name, None, str(error)) from error

    def __getstate__(self) -> dict[str, Any]:
        options = {"metric": self._metric.name, "device": self._device}
        return pickles.stamped({"points": self._inverted.points._asdict(), **options})

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = pickles.checked(state)
        SparseIndex.__init__(self, SparseRows(**fields.pop("points")), **fields)

    # What follows is private. The estimators use `measure`.

    def measure(self, queries: Any, lines: Longs, rows: Longs) -> Doubles:
        """Returns the float64 distance from each point rows[i] to the query lines[i]."""
        return self._inverted.measure(self._checked(queries)[0], lines, rows)

    def _checked(self, queries: Any) -> tuple[SparseRows | None, int, bool]:
        """Returns the checked queries, their number, and whether they were a single 1-D row."""
        if queries is None:
            return None, len(self), False
        asked, is_one = as_sparse(queries, "queries", self._inverted.device)
        if asked.shape[1] != (d := self._inverted.points.shape[1]):
            raise InputError(f"queries have {asked.shape[1]} columns, but the points have {d}")
        return asked, asked.shape[0], is_one

    def _allowed(self, where: ArrayLike | None) -> Flags | None:
        if where is None:
            return None
        flags = np.zeros(len(self), bool)
        flags[as_where(where, len(self), len(self))] = True
        return flags
