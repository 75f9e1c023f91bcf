# mypy: allow-subclassing-any
"""What the estimators that predict share: their labels or targets, and their weights."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import validate_data

from knn.arrays import Doubles, Labels
from knn.errors import InputError
from knn.formats.arrays import refuse_masked
from knn.formats.labels import encode
from knn.sklearn.base import UNCHECKED, NeighborsBase, Weighting, as_given, check_choice
from knn.tasks.vote import WEIGHTINGS

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(kw_only=True, repr=False, eq=False)
class Supervised(MultiOutputMixin, NeighborsBase):
    weights: Weighting = "uniform"

    def _validated_with_targets(self, X: ArrayLike, y: ArrayLike) -> tuple[ArrayLike, NDArray[Any]]:
        self._check_weights()
        refuse_masked(X, "X")
        refuse_masked(y, "y")
        points, targets = validate_data(self, X, y, multi_output=True, **UNCHECKED)
        if not isinstance(targets, np.ndarray):
            raise InputError("y must be dense: call toarray() on a sparse matrix")
        return as_given(points, X), targets

    def _check_weights(self) -> None:
        if self.weights is not None and not callable(self.weights):
            check_choice("weights", self.weights, WEIGHTINGS)


class Classifier(ClassifierMixin, Supervised):
    def fit(self, X: ArrayLike, y: ArrayLike) -> "Self":
        points, labels = self._validated_with_targets(X, y)
        if labels.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected: use y.ravel()"
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        outputs = [_encoded(column) for column in labels.reshape(len(labels), -1).T]
        self._fit(points)
        self._codes = [codes for _, codes in outputs]
        self.outputs_2d_ = len(outputs) > 1
        self.classes_ = self._for_outputs([classes for classes, _ in outputs])
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _outputs(self) -> list[tuple[NDArray[Any], Labels]]:
        classes = self.classes_ if self.outputs_2d_ else [self.classes_]
        return list(zip(classes, self._codes, strict=True))

    def _for_outputs(self, results: list[Any]) -> Any:
        return results if self.outputs_2d_ else results[0]


class Regressor(RegressorMixin, Supervised):
    def fit(self, X: ArrayLike, y: ArrayLike) -> "Self":
        points, targets = self._validated_with_targets(X, y)
        targets = np.array(targets, np.float64, order="C")
        if not np.isfinite(targets).all():  # None in an array of objects
            raise InputError(f"y: row {np.argwhere(~np.isfinite(targets))[0, 0]} is not finite")
        self._fit(points)
        self._targets = targets
        return self


def check_totals(totals: Doubles) -> None:
    """Refuses a user's weights where a query's give no mean."""
    if (useless := ~np.isfinite(totals) | (totals == 0)).any():
        row = useless.argmax()
        raise InputError(f"the weights of row {row}'s neighbours add up to {totals[row]}")


def _encoded(labels: NDArray[Any]) -> tuple[NDArray[Any], Labels]:
    try:
        classes, codes = encode(labels)
    except TypeError as error:
        raise InputError("Unknown label type: y mixes kinds, or has missing values") from error
    if any(isinstance(label, float) and label % 1 for label in classes.tolist()):
        raise InputError("Unknown label type: y is continuous; use a regressor")
    return classes, codes
