# mypy: allow-subclassing-any
"""The estimators that only search."""

from dataclasses import dataclass

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from knn.sklearn.base import MODES, Graph, Nearest, Within, check_choice


@dataclass(kw_only=True, repr=False, eq=False)
class NearestNeighbors(Nearest, Within):
    """Finds each query's k nearest training rows, or those within a radius."""

    def fit(self, X: ArrayLike, y: object = None) -> "NearestNeighbors":
        self._fit(self._validated(X))
        return self


@dataclass(kw_only=True, repr=False, eq=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Nearest):
    """Turns rows into the sparse graph that estimators take with `metric="precomputed"`."""

    mode: str = "distance"

    def fit(self, X: ArrayLike, y: object = None) -> "KNeighborsTransformer":
        check_choice("mode", self.mode, MODES)
        self._fit(self._validated(X))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: ArrayLike) -> Graph:
        """A graph of distances has one more neighbour, since a training row is its own nearest."""
        k = self.n_neighbors and self.n_neighbors + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)
