# mypy: allow-subclassing-any
"""What the estimators share: scikit-learn fits and checks, and an Index searches where it can."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from codegen.sparse import METRICS as SPARSE_METRICS
from knn.checks.arrays import refuse_masked
from knn.checks.digits import with_every_digit
from knn.checks.mapped import read_only_mapping
from knn.errors import DeviceError, InputError
from knn.formats import pickles
from knn.index import Index
from knn.intake import checked_points
from knn.metrics import metric_classes
from knn.metrics.base import Metric
from knn.metrics.minkowski import Minkowski
from knn.plan.planner import kernel_named
from knn.sparse.index import SparseIndex
from knn.system import log
from knn.system.memory import require_memory

# Our metrics on bits differ from scikit-learn's of the same names, so they are left out.
DISTANCES = {
    name: kind
    for kind in metric_classes().values()
    if kind.is_distance and not kind.takes_bits
    for name in (kind.name, *kind.aliases)
}
DENSE_VALUES = 1 << 26  # the most that a sparse matrix may have when it is made dense
# The dense kernels compare this many columns while scikit-learn, or a SparseIndex, does one entry.
COLUMNS_PER_THEIR_ENTRY, COLUMNS_PER_OUR_ENTRY = 48, 12


class Searching(BaseEstimator):
    """A mixin for a class of `sklearn.neighbors`. It adds `device`, `kernel` and an Index."""

    algorithm: str
    metric: Any
    _fit_X: Any
    _index: Index | SparseIndex | None = None  # None where scikit-learn searches

    def __init_subclass__(cls, **options: Any) -> None:
        """Adds `device` and `kernel` to the constructor's signature, which scikit-learn reads."""
        super().__init_subclass__(**options)
        theirs: Any = cls.__bases__[-1]
        if not theirs.__module__.startswith("sklearn.neighbors") or "__init__" in vars(cls):
            return

        def construct(
            self: Any, *given: Any, device: Any = None, kernel: Any = None, **named: Any
        ) -> None:
            theirs.__init__(self, *given, **named)
            self.device, self.kernel = device, kernel

        own = inspect.signature(construct).parameters
        parameters = [*inspect.signature(theirs.__init__).parameters.values()]
        signature = inspect.Signature([*parameters, own["device"], own["kernel"]])
        construct.__signature__ = signature  # type: ignore[attr-defined]
        cls.__init__ = construct  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the index, which is made again from the points and the fitted metric."""
        if isinstance(self._index, Index):
            self._index.check_file()
        state = dict(super().__getstate__())
        state["_is_indexed"] = state.pop("_index", None) is not None
        return pickles.stamped(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.checked(state)
        is_indexed = state.pop("_is_indexed", None)
        super().__setstate__(_migrated(state) if is_indexed is None else state)
        if is_indexed:
            self._index = self._new_index()

    def _fit(self, X: Any, y: Any = None) -> Any:
        self._fit_and_index(X, y)
        if hasattr(self, "_y"):  # scikit-learn's regressors keep the caller's own array
            self._y: Any = self._y.copy()
        return self

    def _fit_and_index(self, X: Any, y: Any) -> None:
        """Lets scikit-learn fit, and makes an index if our kernels can do the search."""
        refuse_masked(X, "X")
        refuse_masked(y, "y")
        kernel_named(self.kernel)
        self._index, X = None, self._without_duplicates(X)
        is_data = not (isinstance(X, BaseEstimator) or hasattr(X, "query_radius"))
        if is_data and (metric := _own_metric(self.metric, self.metric_params, self.p)):
            with self._building_no_tree():
                super()._fit(X, y)
            _check_units(self._fit_X, metric)
            kernel_named(self.kernel, metric.formula)
            with suppress(InputError):  # there is no room for a copy
                self._fit_X = _safe_from_writes(self._fit_X)
                self._points = _as_given(self._fit_X, X)
                self._index = self._new_index()
            if self._index is not None:
                log.info("%s searches with knn's kernels", type(self).__name__)
                return
        self._points = None
        log.info("%s leaves this search to scikit-learn", type(self).__name__)
        super()._fit(X, y)

    def _fitted_metric(self) -> Metric | None:
        """Returns the metric as `fit` found it, whatever `set_params` has done since."""
        return _own_metric(self.effective_metric_, self.effective_metric_params_, None)

    def _new_index(self) -> Index | SparseIndex | None:
        """Makes an index on the estimator's points. Returns None if scikit-learn must search."""
        metric, points = self._fitted_metric(), self._points
        with suppress(InputError):  # such as values beyond float32, or a metric that is not sparse
            if metric and (not sparse.issparse(points) or _is_better_dense(points, metric)):
                stored = checked_points(dense(points), metric, is_borrowed=True)
                return Index.of(stored, self.device, self.kernel, None)
            if metric:
                with suppress(DeviceError):  # no CPU device works, and NumPy cannot stand in
                    return SparseIndex(points, metric=metric.name, device=self.device)
        return None

    def _without_duplicates(self, X: Any) -> Any:
        """Sums a sparse X's duplicate entries, with which scikit-learn's distances are wrong.

        A precomputed graph is left alone, because its entries are in the order of their values.
        """
        may_repeat = sparse.issparse(X) and not getattr(X, "has_canonical_format", True)
        if may_repeat and self.metric != "precomputed":
            X = X.copy()
            X.sum_duplicates()
        return X

    @contextmanager
    def _building_no_tree(self) -> Iterator[None]:
        """Selects brute force inside the block, with a name for the metric that it accepts."""
        given, metric = (self.algorithm, self.metric), self.metric
        self.algorithm, self.metric = (
            "brute",
            {"infinity": "chebyshev", "p": "minkowski"}.get(metric, metric),
        )
        try:
            yield
        finally:
            self.algorithm, self.metric = given

    def _queries(self, X: Any) -> Any:
        """Checks X as scikit-learn does, and refuses what no search could answer rightly.

        It refuses degrees in place of radians, and mapped points whose file has changed.
        """
        metric = self._fitted_metric()
        assert metric is not None
        if isinstance(self._index, Index):
            self._index.check_file()
        if X is None:
            return None
        refuse_masked(X, "X")
        queries = _as_given(validate_data(self, X, accept_sparse="csr", reset=False), X)
        _check_units(queries, metric)
        return queries


def _own_metric(name: Any, parameters: dict[str, Any] | None, p: Any) -> Metric | None:
    """Returns our metric that equals scikit-learn's with these arguments, if there is one."""
    if not isinstance(name, str) or name not in DISTANCES:
        return None
    given = {key: value for key, value in (parameters or {}).items() if value is not None}
    p, kind = given.pop("p", p), DISTANCES[name]
    try:
        return None if given else Minkowski(p).simplest() if kind is Minkowski else kind()
    except InputError:
        return None


def _check_units(rows: Any, metric: Metric) -> None:
    """Refuses degrees in place of radians, which scikit-learn would silently accept."""
    if sparse.issparse(rows):
        return
    try:
        metric.check(rows, "X")
    except InputError:  # scikit-learn refuses these itself, in its own words
        return
    metric.check_argument(rows, "X")


def _safe_from_writes(points: Any) -> Any:
    """Copies an array, unless it is mapped read-only. scikit-learn copies a sparse matrix."""
    if sparse.issparse(points) or read_only_mapping(points) is not None:
        return points
    require_memory(points.nbytes, "a copy of X")
    return np.array(points, order="C")


def dense(rows: Any) -> Any:
    return rows.toarray() if sparse.issparse(rows) else rows


def _is_better_dense(rows: Any, metric: Metric) -> bool:
    n, d = rows.shape
    speed = COLUMNS_PER_OUR_ENTRY if metric.name in SPARSE_METRICS else COLUMNS_PER_THEIR_ENTRY
    return bool(n * d <= DENSE_VALUES and d <= speed * (rows.nnz / n + 4))


def _as_given(checked: Any, X: Any) -> Any:
    """Restores the digits that scikit-learn's checks lost in turning mixed columns to doubles."""
    return with_every_digit(checked, X, "X") if isinstance(checked, np.ndarray) else checked


def _migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Upgrades the state in a pickle of version 1 or 2, which held only an index of ours."""
    state = {"n_neighbors": None, "radius": None, **state}
    if "_index" not in state:
        return state
    points = state["_index"][:]
    state |= {"_fit_X": points, "_points": points, "_fit_method": "brute", "_tree": None}
    if "_targets" in state:
        state["_y"] = state.pop("_targets")
    if "_codes" in state:
        codes = np.column_stack(state.pop("_codes")).astype(np.intp)
        state["_y"] = codes if state["outputs_2d_"] else codes[:, 0]
    return state
