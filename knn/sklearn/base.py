# mypy: allow-subclassing-any
"""What the estimators share: scikit-learn's arguments, turned into an Index and its searches."""

import math
from collections.abc import Callable, Collection
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from knn.arrays import Floats
from knn.errors import InputError
from knn.index import Index
from knn.metrics import POWERS, power_for

Doubles = NDArray[np.float64]
Rows = NDArray[np.int64]
Graph = Any  # SciPy's compressed rows
Weighting = str | Callable[[Doubles], ArrayLike] | None

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")
MODES = ("connectivity", "distance")
ALIASES = {
    "l1": "manhattan",
    "cityblock": "manhattan",
    "l2": "euclidean",
    "infinity": "chebyshev",
    "p": "minkowski",
}
NAMED_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
# The Index refuses sparse input and values that are not finite, and names the row.
UNCHECKED = {"accept_sparse": True, "ensure_all_finite": False}


class NeighborsBase(BaseEstimator):
    """`algorithm`, `leaf_size` and `n_jobs` are accepted and have no effect."""

    n_neighbors: int | None
    algorithm: str
    metric: str
    p: float | None
    metric_params: dict[str, Any] | None
    device: str | int | None
    kernel: str | None

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Doubles, Rows] | Rows:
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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Stores a constructor's arguments untouched, as cloning demands."""
        for name, value in arguments.items():
            if value is not self:
                setattr(self, name, value)

    def _fit(self, points: ArrayLike) -> None:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        if self.n_neighbors is not None:
            _check_count(self.n_neighbors)
        metric, p = self._effective_metric()
        self._index = Index(points, metric=metric, p=p, device=self.device, kernel=self.kernel)
        self.n_samples_fit_ = len(self._index)
        self.effective_metric_ = metric
        self.effective_metric_params_ = {} if p is None else {"p": p}

    def _effective_metric(self) -> tuple[str, float | None]:
        check_choice("metric", self.metric, [*POWERS, *ALIASES])
        metric = ALIASES.get(self.metric, self.metric)
        given = {
            key: value for key, value in (self.metric_params or {}).items() if value is not None
        }
        p = given.pop("p", self.p)
        if given:
            raise InputError(f"metric_params may hold only 'p', not {next(iter(given))!r}")
        if metric != "minkowski":
            return metric, None
        power = power_for(metric, p)
        return (NAMED_POWERS[power], None) if power in NAMED_POWERS else (metric, power)

    def _queries(self, X: ArrayLike | None) -> ArrayLike | None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return None if X is None else validate_data(self, X, reset=False, **UNCHECKED)

    def _nearest(self, X: ArrayLike | None, k: int | None = None) -> tuple[Floats, Rows]:
        queries, k = self._queries(X), _check_count(self.n_neighbors if k is None else k)
        if k > (most := self.n_samples_fit_ - (X is None)):
            fitted = f"n_samples_fit = {self.n_samples_fit_}"
            raise InputError(f"n_neighbors = {k}, but {fitted} allows at most {most}")
        return self._index.search(queries, k)

    def _graph(self, values: NDArray[Any] | None, rows: Rows, offsets: Rows | None = None) -> Graph:
        """Keeps zeros and the order of nearness, as a precomputed graph must."""
        if offsets is None:
            offsets = np.arange(len(rows) + 1) * rows.shape[1]
        data = np.ones(rows.size) if values is None else np.asarray(values, np.float64).ravel()
        shape = len(offsets) - 1, self.n_samples_fit_
        graph = sparse.csr_matrix((data, rows.ravel(), offsets), shape)
        wants_array = get_config().get("sparse_interface") == "sparray"
        return sparse.csr_array(graph) if wants_array else graph


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not supported; choose from {', '.join(choices)}")


def _check_count(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, Integral) or int(k) < 1:
        raise InputError(f"n_neighbors must be a whole number above 0, not {k!r}")
    return int(k)
