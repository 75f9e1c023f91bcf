"""`knn.nearest` screens the points for a few queries, and gives the answer of an Index."""

import numpy as np
import pytest

import knn
from knn import once
from knn.metrics import metric_classes
from knn.search import screen

N, D, K = 5000, 37, 5


@pytest.fixture(params=[name for name, each in metric_classes().items() if each.screen])
def metric(request, monkeypatch, device):
    monkeypatch.setattr(screen, "FEWEST_SCREENED_VALUES", 0)
    monkeypatch.setenv("KNN_SPECIALISE", "never")
    return request.param


@pytest.fixture
def rows():
    return np.random.default_rng(0).normal(size=(N, D)).astype(np.float32)


@pytest.fixture
def checked(monkeypatch):
    """The numbers of points that were checked and searched in the usual way."""
    counts, check = [], once.checked_points
    monkeypatch.setattr(
        once, "checked_points", lambda *a, **k: counts.append(len(a[0])) or check(*a, **k)
    )
    return counts


def check(points, queries, metric):
    expected = knn.Index(points, metric=metric).search(queries, K)
    np.testing.assert_array_equal(knn.nearest(points, queries, K, metric=metric), expected)


@pytest.mark.parametrize("some", [0, slice(1), slice(2), slice(40)])
def test_only_the_candidates_are_searched(metric, rows, checked, some):
    rows[77], rows[100:103] = 0, rows[0]
    check(rows[:-1], rows[some] + np.float64(1e-3), metric)
    assert max(checked) < N / 5


@pytest.mark.parametrize(
    ("offset", "scale"), [(30, 1), (1e4, 1), (0, 1e-30), (30, 1e-18), (0, 1e14), (0, 1e30)]
)
def test_rows_whose_products_lose_digits(metric, rows, offset, scale):
    rows = (rows + np.float32(offset)) * np.float32(scale)
    for q in 1, 3:
        check(rows[q:], rows[:q], metric)


def test_more_ties_than_candidates(metric, rows):
    rows[1000:2000] = 3 * rows[0] + 1e-6 * rows[1000:2000].round()
    check(rows, 3 * rows[:1], metric)


@pytest.mark.parametrize("q", [1, 3, 40])
@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN"), (-np.inf, "-inf")])
def test_a_value_that_is_not_finite_is_named(metric, rows, q, value, words):
    queries, rows[4321, 36] = rows[:q].copy(), value
    queries[:, 36] = 0
    with pytest.raises(knn.InputError, match=rf"points: row 4321 holds {words}.*column 36"):
        knn.nearest(rows, queries, K, metric=metric)
    with pytest.raises(knn.InputError, match=f"queries: row 0 holds {words}"):
        knn.nearest(rows[:4000], rows[4321:4322], K, metric=metric)
