# mypy: allow-subclassing-any
"""The estimators that predict from all the neighbours within a radius."""

import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from knn.arrays import Doubles, Flags, Labels, Longs
from knn.errors import InputError
from knn.sklearn.base import Graph, Within, ragged
from knn.sklearn.targets import Classifier, Regressor, Supervised, check_totals

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(kw_only=True, repr=False, eq=False)
class AmongWithin(Supervised, Within):
    radius: float = field(default=1.0, kw_only=False)

    def _voters(self, X: ArrayLike | None) -> tuple[Graph, Doubles, Flags]:
        """The weight of each neighbour, their sums, and which queries have none."""
        self._check_weights()
        distances, rows, offsets = self._within(X, None)
        weights = self._weights_of(distances.astype(np.float64), offsets)
        graph, is_alone = self._graph(weights, rows, offsets), np.diff(offsets) == 0
        totals = np.where(is_alone, 1, graph @ np.ones(self.n_samples_fit_))
        check_totals(totals)
        return graph, totals, is_alone

    def _weights_of(self, distances: Doubles, offsets: Longs) -> Doubles | None:
        sizes = np.diff(offsets)
        if callable(self.weights):
            lists: Any = self.weights(ragged(distances, offsets))
            if [np.shape(each) for each in lists] != [(size,) for size in sizes.tolist()]:
                raise InputError("weights must return an array for each array that it is given")
            return np.concatenate([[], *(np.ma.filled(each, 0) for each in lists)])
        if self.weights != "distance":
            return None
        # A query that coincides with some points listens to those alone. The nearest comes first.
        coincides = (distances[offsets[:-1][sizes > 0]] == 0).repeat(sizes[sizes > 0])
        return np.where(coincides, distances == 0, 1 / np.where(coincides, 1, distances))


@dataclass(kw_only=True, repr=False, eq=False)
class RadiusNeighborsClassifier(Classifier, AmongWithin):
    """Gives a query the label with the most votes among the training rows within a radius.

    One that has none gets `outlier_label`: a label, one for each output, or "most_frequent".
    """

    outlier_label: Any = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> "Self":
        super().fit(X, y)
        given, outputs = self.outlier_label, self._outputs()
        if given is None:
            self.outlier_label_: Any = None
        elif isinstance(given, str) and given == "most_frequent":
            self.outlier_label_ = [own[np.bincount(codes).argmax()] for own, codes in outputs]
        else:
            labels = list(given) if self.outputs_2d_ and np.ndim(given) else [given] * len(outputs)
            if len(labels) != len(outputs) or not all(map(_is_like, labels, outputs)):
                raise InputError(
                    f"outlier_label={given!r} must be a label like y's, for each output"
                )
            self.outlier_label_ = labels
        return self

    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """A label for each query. With None, for each training row from the other rows."""
        shares, is_alone = self._shares(X)
        columns = [
            own[each.argmax(axis=1)] for (own, _), each in zip(self._outputs(), shares, strict=True)
        ]
        for place, label in enumerate(self.outlier_label_ if is_alone.any() else ()):
            columns[place] = np.where(is_alone, np.asarray(label), columns[place])
        return np.column_stack(columns) if self.outputs_2d_ else columns[0]

    def predict_proba(self, X: ArrayLike | None) -> Doubles | list[Doubles]:
        """Each label's share of the votes. All are 0 for an outlier whose label is none of them."""
        shares, is_alone = self._shares(X)
        for place, label in enumerate(self.outlier_label_ if is_alone.any() else ()):
            shares[place][is_alone] = self._outputs()[place][0] == label
        return shares if self.outputs_2d_ else shares[0]

    def _shares(self, X: ArrayLike | None) -> tuple[list[Doubles], Flags]:
        graph, totals, is_alone = self._voters(X)
        if is_alone.any() and self.outlier_label_ is None:
            found = f"No neighbors found for {is_alone.sum():,} rows, the first {is_alone.argmax()}"
            raise InputError(f"{found}: give a larger radius, or an outlier_label")
        votes = (
            sparse.csr_matrix(
                (graph.data, codes[graph.indices], graph.indptr), (len(totals), len(own))
            )
            for own, codes in self._outputs()
        )
        return [each.toarray() / totals[:, None] for each in votes], is_alone


class RadiusNeighborsRegressor(Regressor, AmongWithin):
    """Gives a query the mean target of the training rows within a radius, or NaN."""

    def predict(self, X: ArrayLike | None) -> Doubles:
        """A value for each query. With None, for each training row from the other rows."""
        graph, totals, is_alone = self._voters(X)
        means: Doubles = ((graph @ self._targets).T / totals).T
        if is_alone.any():
            means[is_alone] = np.nan
            message = f"{is_alone.sum():,} rows have no neighbors within the radius; predicting NaN"
            warnings.warn(message, stacklevel=2)
        return means


def _is_like(label: Any, output: tuple[NDArray[Any], Labels]) -> bool:
    """Whether one array can hold it beside the classes, and leave them as they are."""
    classes = output[0]
    if np.ndim(label) or classes.dtype == object:
        return not np.ndim(label)
    return np.asarray(label).dtype.kind in ("U" if classes.dtype.kind == "U" else "biuf")
