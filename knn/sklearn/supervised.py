# mypy: allow-subclassing-any
"""The estimators that predict from their neighbours."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import validate_data

from knn.arrays import Doubles, Labels, Longs
from knn.errors import InputError
from knn.formats.labels import encode
from knn.sklearn.base import UNCHECKED, NeighborsBase, Weighting, check_choice
from knn.tasks.vote import WEIGHTINGS, inverse_distances, tally, vote


@dataclass(kw_only=True, repr=False, eq=False)
class Supervised(MultiOutputMixin, NeighborsBase):
    n_neighbors: int | None = field(default=5, kw_only=False)
    weights: Weighting = "uniform"

    def _validated(self, X: ArrayLike, y: ArrayLike) -> tuple[ArrayLike, NDArray[Any]]:
        self._check_weights()
        points, targets = validate_data(self, X, y, multi_output=True, **UNCHECKED)
        if not isinstance(targets, np.ndarray):
            raise InputError("y must be dense: call toarray() on a sparse matrix")
        return points, targets

    def _check_weights(self) -> None:
        if self.weights is not None and not callable(self.weights):
            check_choice("weights", self.weights, WEIGHTINGS)

    def _voters(self, X: ArrayLike | None) -> tuple[Longs, Doubles | None]:
        """Each query's neighbours, and their weights unless all are equal."""
        self._check_weights()
        distances, rows = self._nearest(X)
        if not callable(self.weights):
            return rows, inverse_distances(distances) if self.weights == "distance" else None
        weights = np.asarray(self.weights(distances.astype(np.float64)), np.float64)
        if weights.shape != rows.shape:
            raise InputError(f"weights must return the shape {rows.shape}, not {weights.shape}")
        totals = weights.sum(axis=1)
        if (useless := ~np.isfinite(totals) | (totals == 0)).any():
            row = useless.argmax()
            raise InputError(f"the weights of row {row}'s neighbours add up to {totals[row]}")
        return rows, weights


class KNeighborsClassifier(ClassifierMixin, Supervised):
    """Gives a query the label with the most votes among its k nearest training rows."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> "KNeighborsClassifier":
        points, labels = self._validated(X, y)
        if labels.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected: use y.ravel()"
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        outputs = [_encoded(column) for column in labels.reshape(len(labels), -1).T]
        self._fit(points)
        self._codes = [codes for _, codes in outputs]
        self.outputs_2d_ = len(outputs) > 1
        self.classes_ = self._for_outputs([classes for classes, _ in outputs])
        return self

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _outputs(self) -> list[tuple[NDArray[Any], Labels]]:
        classes = self.classes_ if self.outputs_2d_ else [self.classes_]
        return list(zip(classes, self._codes, strict=True))

    def _for_outputs(self, results: list[Any]) -> Any:
        return results if self.outputs_2d_ else results[0]


class KNeighborsRegressor(RegressorMixin, Supervised):
    """Gives a query the mean target of its k nearest training rows."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> "KNeighborsRegressor":
        points, targets = self._validated(X, y)
        targets = np.array(targets, np.float64, order="C")
        if not np.isfinite(targets).all():  # None in an array of objects
            raise InputError(f"y: row {np.argwhere(~np.isfinite(targets))[0, 0]} is not finite")
        self._fit(points)
        self._targets = targets
        return self

    def predict(self, X: ArrayLike | None) -> Doubles:
        """A value for each query. With None, for each training row from the other rows."""
        rows, weights = self._voters(X)
        sums = self._graph(weights, rows) @ self._targets
        means: Doubles = (sums.T / (rows.shape[1] if weights is None else weights.sum(axis=1))).T
        return means


def _encoded(labels: NDArray[Any]) -> tuple[NDArray[Any], Labels]:
    try:
        classes, codes = encode(labels)
    except TypeError as error:
        raise InputError("Unknown label type: y mixes kinds, or has missing values") from error
    if any(isinstance(label, float) and label % 1 for label in classes.tolist()):
        raise InputError("Unknown label type: y is continuous; use KNeighborsRegressor")
    return classes, codes
