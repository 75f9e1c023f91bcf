# mypy: allow-subclassing-any
"""What the estimators share: scikit-learn's arguments, turned into an Index and its searches."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from knn.arrays import Doubles, Floats, Longs
from knn.errors import InputError
from knn.formats import pickles
from knn.formats.arrays import refuse_masked
from knn.formats.digits import with_every_digit
from knn.index import Index
from knn.limits import whole_number
from knn.metrics import metric_classes
from knn.metrics.base import Metric
from knn.metrics.minkowski import Minkowski

Graph = Any  # SciPy's compressed rows
Ragged = NDArray[np.object_]
Weighting = str | Callable[[Any], ArrayLike] | None

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")
MODES = ("connectivity", "distance")
DISTANCES = {
    name: kind
    for kind in metric_classes().values()
    if kind.is_distance
    for name in (kind.name, *kind.aliases)
}
# The Index refuses sparse input and values that are not finite, and names the row.
UNCHECKED = {"accept_sparse": True, "ensure_all_finite": False}


@dataclass(kw_only=True, repr=False, eq=False)
class NeighborsBase(BaseEstimator):
    """`algorithm`, `leaf_size` and `n_jobs` are accepted and have no effect."""

    algorithm: str = "auto"
    leaf_size: int = 30
    metric: str = "minkowski"
    p: float | None = 2
    metric_params: dict[str, Any] | None = None
    n_jobs: int | None = None
    device: str | int | None = None
    kernel: str | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def __getstate__(self) -> dict[str, Any]:
        return pickles.stamped(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(pickles.checked(state))

    def _fit(self, points: ArrayLike) -> None:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        effective = self._effective_metric()
        metric, p = effective.name, effective.p
        self._index = Index(points, metric=metric, p=p, device=self.device, kernel=self.kernel)
        self.n_samples_fit_ = len(self._index)
        self.effective_metric_ = metric
        self.effective_metric_params_ = {} if p is None else {"p": p}

    def _effective_metric(self) -> Metric:
        check_choice("metric", self.metric, DISTANCES)
        kind = DISTANCES[self.metric]
        given = {k: value for k, value in (self.metric_params or {}).items() if value is not None}
        p = given.pop("p", self.p)
        if given:
            raise InputError(f"metric_params may hold only 'p', not {next(iter(given))!r}")
        return Minkowski(p).simplest() if kind is Minkowski else kind()

    def _queries(self, X: ArrayLike | None) -> ArrayLike | None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return None if X is None else self._validated(X, reset=False)

    def _validated(self, X: ArrayLike, *, reset: bool = True) -> ArrayLike:
        refuse_masked(X, "X")
        return as_given(validate_data(self, X, reset=reset, **UNCHECKED), X)

    def _graph(
        self, values: NDArray[Any] | None, rows: Longs, offsets: Longs | None = None
    ) -> Graph:
        """Keeps zeros and the order of nearness, as a precomputed graph must."""
        if offsets is None:
            offsets = np.arange(len(rows) + 1) * rows.shape[1]
        data = np.ones(rows.size) if values is None else np.asarray(values, np.float64).ravel()
        shape = len(offsets) - 1, self.n_samples_fit_
        graph = sparse.csr_matrix((data, rows.ravel(), offsets), shape)
        wants_array = get_config().get("sparse_interface") == "sparray"
        return sparse.csr_array(graph) if wants_array else graph


@dataclass(kw_only=True, repr=False, eq=False)
class Nearest(NeighborsBase):
    """An estimator whose neighbours are the k nearest."""

    n_neighbors: int | None = 5

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Doubles, Longs] | Longs:
        """Each query's nearest training rows. Without X, each training row's, itself left out."""
        distances, rows = self._nearest(X, n_neighbors)
        return (distances.astype(np.float64), rows) if return_distance else rows

    def kneighbors_graph(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
    ) -> Graph:
        """`kneighbors` as a sparse matrix of ones or distances, with a row for each query."""
        check_choice("mode", mode, MODES)
        distances, rows = self._nearest(X, n_neighbors)
        return self._graph(distances if mode == "distance" else None, rows)

    def _fit(self, points: ArrayLike) -> None:
        if self.n_neighbors is not None:
            whole_number(self.n_neighbors, "n_neighbors", 1)
        super()._fit(points)

    def _nearest(self, X: ArrayLike | None, k: int | None = None) -> tuple[Floats, Longs]:
        queries = self._queries(X)
        k = whole_number(self.n_neighbors if k is None else k, "n_neighbors", 1)
        if k > (most := self.n_samples_fit_ - (X is None)):
            fitted = f"n_samples_fit = {self.n_samples_fit_}"
            raise InputError(f"n_neighbors = {k}, but {fitted} allows at most {most}")
        return self._index.search(queries, k)


@dataclass(kw_only=True, repr=False, eq=False)
class Within(NeighborsBase):
    """An estimator whose neighbours are all those within a radius."""

    radius: float = 1.0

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
            return ragged(rows, offsets)
        return ragged(distances.astype(np.float64), offsets), ragged(rows, offsets)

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


def as_given(checked: Any, X: ArrayLike) -> ArrayLike:
    """scikit-learn's checks turn columns of different types into doubles, which may lose digits."""
    is_dense = isinstance(checked, np.ndarray)
    points: ArrayLike = with_every_digit(checked, X, "X") if is_dense else checked
    return points


def ragged(values: NDArray[Any], offsets: Longs) -> Ragged:
    pieces = (values[begin:end] for begin, end in pairwise(offsets.tolist()))
    return np.fromiter(pieces, object, len(offsets) - 1)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not supported; choose from {', '.join(choices)}")
