# mypy: allow-subclassing-any
"""The estimators' two searches. What an Index refuses goes to scikit-learn's own methods."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config

from knn.arrays import Doubles, Floats, Longs
from knn.errors import InputError
from knn.sklearn.base import DENSE_VALUES, Searching, dense
from knn.sparse.index import SparseIndex

RADIUS_MARGIN = 1.0003  # a factor that exceeds the relative error of an Index's distances


class Nearest(Searching):
    """An estimator whose neighbours are the k nearest."""

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Each query's nearest training rows. Without X, each training row's, itself left out."""
        if (found := self._nearest(X, n_neighbors, is_precise=return_distance)) is None:
            return super().kneighbors(self._without_duplicates(X), n_neighbors, return_distance)
        return found if return_distance else found[1]

    def _nearest(self, X: Any, k: Any = None, *, is_precise: bool) -> tuple[Any, Longs] | None:
        """Finds distances and rows, or None if the Index cannot. `is_precise` asks for float64."""
        index, k = self._index, self.n_neighbors if k is None else k
        if index is None or not isinstance(k, Integral):
            return None

        def search(queries: Any, place: slice) -> tuple[Floats | Doubles, Longs]:
            distances, rows = index.search(queries, int(k))
            if not is_precise:
                return distances, rows
            lines = np.arange(len(rows)).repeat(rows.shape[1])
            precise = index.measure(queries, lines, rows.ravel()).reshape(rows.shape)
            # The rows keep the order that they have without distances.
            return np.sort(precise), rows

        found: tuple[Any, Longs] | None = _in_batches(index, search, self._queries(X))
        return found


class Within(Searching):
    """An estimator whose neighbours are all those within a radius."""

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """An array of distances and one of rows for each query, nearest first."""
        if (found := self._within(X, radius, is_precise=return_distance)) is None:
            return super().radius_neighbors(
                self._without_duplicates(X), radius, return_distance, sort_results
            )
        distances, rows, offsets = found
        if not return_distance:
            return _ragged(rows, offsets)
        return _ragged(distances, offsets), _ragged(rows, offsets)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a sparse matrix of ones or distances."""
        is_known, has_distances = mode in ("connectivity", "distance"), mode == "distance"
        if not is_known or (found := self._within(X, radius, is_precise=has_distances)) is None:
            return super().radius_neighbors_graph(X, radius, mode, sort_results)
        distances, rows, offsets = found
        is_array = get_config().get("sparse_interface") == "sparray"
        content = distances if has_distances else np.ones(len(rows)), rows, offsets
        shape = len(offsets) - 1, self.n_samples_fit_
        return (sparse.csr_array if is_array else sparse.csr_matrix)(content, shape)

    def _within(
        self, X: Any, radius: Any, *, is_precise: bool
    ) -> tuple[Doubles, Longs, Longs] | None:
        """Finds distances, rows and offsets. Like scikit-learn, it tests the radius in float64."""
        if (index := self._index) is None:
            return None
        given = np.asarray(self.radius if radius is None else radius)
        if given.dtype.kind not in "iuf":
            return None

        def search(queries: Any, place: slice) -> tuple[Doubles, Longs, Longs]:
            radii = given[place] if given.ndim else given
            rough, rows, offsets = index.search_radius(
                queries, RADIUS_MARGIN * radii.astype(np.float64)
            )
            distances, sizes = rough.astype(np.float64), np.diff(offsets)
            lines = np.arange(len(sizes)).repeat(sizes)
            edges = radii.repeat(sizes) if radii.ndim else radii
            unsure = (
                slice(None) if is_precise else np.flatnonzero(RADIUS_MARGIN * distances >= edges)
            )
            distances[unsure] = index.measure(queries, lines[unsure], rows[unsure])
            if is_precise:
                _put_in_order(lines, distances)
            if (is_kept := distances <= edges).all():
                return distances, rows, sizes
            sizes = np.bincount(lines[is_kept], minlength=len(sizes))
            return distances[is_kept], rows[is_kept], sizes

        if (found := _in_batches(index, search, self._queries(X))) is None:
            return None
        return found[0], found[1], np.append(0, found[2].cumsum())


def _in_batches(index: Any, search: Callable[[Any, slice], tuple[Any, ...]], queries: Any) -> Any:
    """Calls `search`, on dense batches if only the queries are sparse. Returns None if refused."""
    with suppress(InputError):
        if isinstance(index, SparseIndex) or not sparse.issparse(queries):
            return search(queries, slice(None))
        step = max(1, DENSE_VALUES // (4 * queries.shape[1]))
        places = (slice(first, first + step) for first in range(0, queries.shape[0], step))
        parts = [search(dense(queries[place]), place) for place in places]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    return None


def _put_in_order(lines: Longs, distances: Doubles) -> None:
    """Sorts the few lists whose order has changed now that their distances are in float64."""
    is_falling = (distances[1:] < distances[:-1]) & (lines[1:] == lines[:-1])
    if is_falling.any():
        places = np.flatnonzero(np.isin(lines, lines[1:][is_falling], kind="table"))
        distances[places] = distances[places[np.lexsort((distances[places], lines[places]))]]


def _ragged(values: NDArray[Any], offsets: Longs) -> NDArray[np.object_]:
    pieces = (values[begin:end] for begin, end in pairwise(offsets.tolist()))
    return np.fromiter(pieces, object, len(offsets) - 1)
