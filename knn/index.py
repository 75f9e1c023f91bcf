"""The library's entry point."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knn.arrays import Floats, as_matrix
from knn.errors import InputError
from knn.limits import require_memory
from knn.search.engine import Engine
from knn.search.keys import rows_of, values_of


class Index:
    """Exact nearest-neighbour search among `points`, an array with one row per point.

    `device` and `kernel` take what `knn-gen devices` and `knn-gen kernels` list. They
    change the speed, never the answer.
    """

    def __init__(
        self,
        points: ArrayLike,
        *,
        metric: str = "euclidean",
        device: str | int | None = None,
        kernel: str | None = None,
    ) -> None:
        if metric != "euclidean":
            raise InputError(f"there is no metric {metric!r}")
        self._engine = Engine(
            as_matrix(points, "points", keep=True),
            device=None if device is None else str(device),
            kernel=kernel,
        )

    def search(self, queries: ArrayLike, k: int) -> tuple[Floats, NDArray[np.int64]]:
        """The distances and rows of each query's k nearest points, nearest first.

        Both have the shape (len(queries), k). Of equally near points, the first row wins.
        """
        matrix = as_matrix(queries, "queries")
        size = len(matrix), self._engine.shape(matrix, k).k
        require_memory(12 * size[0] * size[1], "the result")
        distances, rows = np.empty(size, np.float32), np.empty(size, np.int64)
        for place, keys in self._engine.batches(matrix, k):
            np.sqrt(values_of(keys), out=distances[place])
            rows[place] = rows_of(keys)
        if self._engine.exponent:
            with np.errstate(over="ignore", under="ignore"):
                np.ldexp(distances, -self._engine.exponent, out=distances)
        return distances, rows
