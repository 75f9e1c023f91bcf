# mypy: allow-subclassing-any
"""The estimators that only search."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from knn.arrays import Floats, Longs
from knn.sklearn.base import MODES, UNCHECKED, Graph, NeighborsBase, check_choice

Ragged = NDArray[np.object_]


@dataclass(kw_only=True, repr=False, eq=False)
class NearestNeighbors(NeighborsBase):
    """Finds each query's k nearest training rows, or those within a radius."""

    radius: float = 1.0

    def fit(self, X: ArrayLike, y: object = None) -> "NearestNeighbors":
        self._fit(validate_data(self, X, **UNCHECKED))
        return self

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Ragged, Ragged] | Ragged:
        """An array of distances and one of rows for each query, always nearest first."""
        distances, rows, offsets = self._within(X, radius)
        if not return_distance:
            return _ragged(rows, offsets)
        return _ragged(distances.astype(np.float64), offsets), _ragged(rows, offsets)

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Graph:
        """`radius_neighbors` as a sparse matrix of ones or distances."""
        check_choice("mode", mode, MODES)
        distances, rows, offsets = self._within(X, radius)
        return self._graph(distances if mode == "distance" else None, rows, offsets)

    def _within(self, X: ArrayLike | None, radius: ArrayLike | None) -> tuple[Floats, Longs, Longs]:
        queries = self._queries(X)
        return self._index.search_radius(queries, self.radius if radius is None else radius)


@dataclass(kw_only=True, repr=False, eq=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Turns rows into the sparse graph that estimators take with `metric="precomputed"`."""

    mode: str = "distance"

    def fit(self, X: ArrayLike, y: object = None) -> "KNeighborsTransformer":
        check_choice("mode", self.mode, MODES)
        self._fit(validate_data(self, X, **UNCHECKED))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: ArrayLike) -> Graph:
        """A graph of distances has one more neighbour, since a training row is its own nearest."""
        k = self.n_neighbors and self.n_neighbors + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)


def _ragged(values: NDArray[Any], offsets: Longs) -> Ragged:
    pieces = (values[begin:end] for begin, end in pairwise(offsets.tolist()))
    return np.fromiter(pieces, object, len(offsets) - 1)
