"""The sparse index keeps the dense promise, on any values."""

import numpy as np
import pytest
from scipy import sparse

import knn
from knn.runtime.native.device import NativeDevice
from knn.runtime.native.machine import LEVELS, Machine
from knn.system import processor
from tests.support.truth import awkward_rows, check, true_distances

DISTANCES = ["euclidean", "cosine"]
METRICS = [*DISTANCES, "inner_product"]


def documents(n, d=300, seed=0, dtype=np.float32):
    """Counts of words with Zipf's frequencies, so that some columns are stored densely."""
    rng = np.random.default_rng(seed)
    rows = np.arange(n).repeat(rng.integers(0, 9, n))
    columns = (d ** rng.random(len(rows))).astype(int) - 1
    return sparse.csr_array((np.ones(len(rows), dtype), (rows, columns)), (n, d))


def with_random_values(matrix, draw):
    matrix.data = getattr(np.random.default_rng(1), draw)(size=matrix.nnz).astype(matrix.dtype)
    return matrix


def expected(points, queries, metric):
    """Every pair's distance, or negated product, in float32 from float64."""
    x, y = (rows.astype(np.float64) for rows in (queries, points))
    products = (x @ y.T).toarray()
    squares = [rows.multiply(rows).sum(axis=1) for rows in (x, y)]
    if metric == "inner_product":
        return -products.astype(np.float32)
    if metric == "cosine":
        values = 1 - products / np.maximum(np.sqrt(np.outer(*squares)), 1e-300)
    else:
        values = np.sqrt((np.add.outer(*squares) - 2 * products).clip(0))
    return values.astype(np.float32)


def assert_is_first(found, values, metric):
    """Each list is the start of the order by value and row."""
    distances, rows = found
    np.testing.assert_array_equal(rows, values.argsort(kind="stable")[:, : rows.shape[1]])
    own = np.take_along_axis(values, rows, 1)
    np.testing.assert_allclose(distances, -own if metric == "inner_product" else own, 2e-7, 1e-15)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 10, 700, 8999])
def test_counts_with_their_many_ties_copies_and_empty_rows(metric, k):
    points, queries = documents(9000), documents(60, seed=1)
    values = expected(points, queries, metric)
    values[abs(values) < 1e-15] = 0
    assert_is_first(knn.SparseIndex(points, metric=metric).search(queries, k), values, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("draw", ["random", "normal", "lognormal"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fractions_of_either_sign(metric, draw, dtype):
    rows = with_random_values(documents(9100, dtype=dtype), draw)
    points, queries = rows[100:], rows[:100]
    values = expected(points, queries, metric)
    values[abs(values) < 1e-15] = 0
    assert_is_first(knn.nearest(points, queries, 12, metric=metric), values, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_rows_with_only_rare_terms(metric):
    """A query then touches few of a block's rows, and most of its neighbours share nothing."""
    rng, n = np.random.default_rng(0), 20_000
    cells = np.arange(n).repeat(3), rng.integers(0, 30_000, 3 * n)
    rows = sparse.csr_array((rng.normal(size=3 * n).astype(np.float32), cells), (n, 30_000))
    points, queries = rows[40:], rows[:40]
    found = knn.nearest(points, queries, 6, metric=metric)
    assert_is_first(found, expected(points, queries, metric), metric)


@pytest.mark.parametrize("metric", DISTANCES)
@pytest.mark.parametrize("seed", range(40))
def test_awkward_values_of_any_type(metric, seed):
    rng = np.random.default_rng(seed)
    rows = awkward_rows(rng, 330, rng.choice([1, 3, 40]))
    rows[rng.random(rows.shape) < rng.choice([0, 0.5, 0.96])] = 0
    points, queries = rows[:300], rows[290:]
    found = knn.nearest(*map(sparse.csr_array, (points, queries)), 7, metric=metric)
    check(found, true_distances(points, queries, metric), 1e-26 if metric == "cosine" else 0)
    assert not found[0][:10, 0][queries[:10].any(axis=1)].any()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("exponent", [-1070, -1000, -530, -440, -150, 120])
def test_a_scale_changes_no_neighbour(metric, exponent):
    points, queries = (documents(n, seed=n, dtype=np.float64) for n in (500, 30))
    rows = knn.nearest(points, queries, 9, metric=metric)[1]
    scaled = knn.nearest(points * 2.0**exponent, queries * 2.0**exponent, 9, metric=metric)[1]
    np.testing.assert_array_equal(scaled, rows)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.longdouble])
def test_numbers_keep_the_digits_that_a_double_lacks(dtype):
    times = sparse.csr_array(np.array([[2**62 + step, 0] for step in (10, 13, 17, 14)], dtype))
    distances, rows = knn.SparseIndex(times[:3]).search(times[3:], 3)
    assert (distances.tolist(), rows.tolist()) == ([[1, 3, 4]], [[1, 2, 0]])


@pytest.mark.parametrize("metric", DISTANCES)
def test_a_point_is_not_its_own_neighbour_but_its_copy_is(metric):
    points = documents(700)
    values = expected(points, points, metric)
    values[abs(values) < 1e-15] = 0
    np.fill_diagonal(values, np.inf)
    index = knn.SparseIndex(points, metric=metric)
    for k in (3, 699):
        assert_is_first(index.search(None, k), values, metric)
    _, rows, offsets = index.search_radius(None, 0)
    assert (np.diff(offsets) == (values == 0).sum(axis=1)).all()
    assert rows.tolist() == np.nonzero(values == 0)[1].tolist() != []


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("share", [0, 0.0005, 0.5])
def test_where_gives_the_answer_of_only_those_rows(metric, share):
    points, queries = with_random_values(documents(9000), "normal"), documents(30, seed=1)
    mask = np.random.default_rng(0).random(9000) < share
    index, chosen = knn.SparseIndex(points, metric=metric), np.flatnonzero(mask)
    distances, rows = index.search(queries, 10, where=mask)
    np.testing.assert_equal(index.search(queries, 10, where=chosen), (distances, rows))
    k = min(10, len(chosen))
    if k:
        own = knn.nearest(points[chosen], queries, k, metric=metric)
        np.testing.assert_equal((distances[:, :k], rows[:, :k]), (own[0], chosen[own[1]]))
    nowhere = -np.inf if metric == "inner_product" else np.inf
    assert (rows[:, k:] == -1).all() and (distances[:, k:] == nowhere).all()


@pytest.mark.parametrize("metric", DISTANCES)
def test_a_radius_includes_its_edge_and_agrees_with_the_nearest(metric):
    index, queries = knn.SparseIndex(documents(5000), metric=metric), documents(40, seed=1)
    distances, rows = index.search(queries, 5000)
    for radius in (distances[:, 8], -0.0, 1, np.inf, 1e300):
        is_within = distances <= np.reshape(radius, (-1, 1))
        offsets = np.append(0, is_within.sum(axis=1).cumsum())
        within = distances[is_within], rows[is_within], offsets
        np.testing.assert_equal(index.search_radius(queries, radius), within)
        nearest = np.where(is_within, distances, np.inf), np.where(is_within, rows, -1)
        found = index.search(queries, 20, max_distance=radius)
        np.testing.assert_equal(found, [part[:, :20] for part in nearest])


@pytest.mark.parametrize("metric", METRICS)
def test_the_bits_are_the_same_for_any_batch_and_number_of_threads(metric, monkeypatch):
    points = with_random_values(documents(9000), "normal")
    index = knn.SparseIndex(points, metric=metric)
    distances, rows = index.search(points[:200], 30)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_equal(index.search(points[:200], 30), (distances, rows))
    np.testing.assert_equal(index.search(points[7:9], 4), (distances[7:9, :4], rows[7:9, :4]))


def test_avx2_gives_the_same_bits(monkeypatch):
    (level,) = (level for level in LEVELS if level.target == "avx2")
    if not all(map(processor.has, level.features.split())):
        pytest.skip("this processor is of another kind")
    points = with_random_values(documents(9000), "normal")
    usual = knn.nearest(points, points[:300], 5)
    monkeypatch.setattr("knn.sparse.index.cpu_for", lambda _: NativeDevice(Machine("linux", level)))
    np.testing.assert_equal(knn.nearest(points, points[:300], 5), usual)


def test_an_opencl_cpu_gives_the_same_bits(opencl):
    if opencl.target.kind != "cpu":
        pytest.skip("the OpenCL device is no CPU")
    points = with_random_values(documents(5000), "normal")[:, np.arange(300)[::-1]]
    theirs = knn.SparseIndex(points, metric="cosine", device=opencl.address)
    ours = knn.SparseIndex(points, metric="cosine", device="cpu")
    assert theirs._inverted.device is opencl
    np.testing.assert_equal(theirs.search(None, 5), ours.search(None, 5))
    np.testing.assert_equal(*(each.search_radius(points[:9], 0.5) for each in (theirs, ours)))
