# mypy: allow-subclassing-any
"""The estimators that predict from their k nearest neighbours."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knn.arrays import Doubles, Longs
from knn.errors import InputError
from knn.sklearn.base import Nearest
from knn.sklearn.targets import Classifier, Regressor, Supervised, check_totals
from knn.tasks.vote import inverse_distances, tally, vote


@dataclass(kw_only=True, repr=False, eq=False)
class AmongNearest(Supervised, Nearest):
    n_neighbors: int | None = field(default=5, kw_only=False)

    def _voters(self, X: ArrayLike | None) -> tuple[Longs, Doubles | None]:
        """Each query's neighbours, and their weights unless all are equal."""
        self._check_weights()
        distances, rows = self._nearest(X)
        if not callable(self.weights):
            return rows, inverse_distances(distances) if self.weights == "distance" else None
        given = self.weights(distances.astype(np.float64))
        weights = np.ma.filled(np.ma.asarray(given, np.float64), 0)  # a masked one has no say
        if weights.shape != rows.shape:
            raise InputError(f"weights must return the shape {rows.shape}, not {weights.shape}")
        check_totals(weights.sum(axis=1))
        return rows, weights


class KNeighborsClassifier(Classifier, AmongNearest):
    """Gives a query the label with the most votes among its k nearest training rows."""

    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """A label for each query. With None, for each training row from the other rows."""
        rows, weights = self._voters(X)
        columns = [
            classes.take(vote(codes.take(rows), weights)) for classes, codes in self._outputs()
        ]
        return np.column_stack(columns) if self.outputs_2d_ else columns[0]

    def predict_proba(self, X: ArrayLike | None) -> Doubles | list[Doubles]:
        """Each label's share of the votes, in the order of `classes_`."""
        rows, weights = self._voters(X)
        totals = rows.shape[1] if weights is None else weights.sum(axis=1, keepdims=True)
        shares: Doubles | list[Doubles] = self._for_outputs(
            [
                tally(codes.take(rows), len(classes), weights) / totals
                for classes, codes in self._outputs()
            ]
        )
        return shares


class KNeighborsRegressor(Regressor, AmongNearest):
    """Gives a query the mean target of its k nearest training rows."""

    def predict(self, X: ArrayLike | None) -> Doubles:
        """A value for each query. With None, for each training row from the other rows."""
        rows, weights = self._voters(X)
        sums = self._graph(weights, rows) @ self._targets
        means: Doubles = (sums.T / (rows.shape[1] if weights is None else weights.sum(axis=1))).T
        return means
