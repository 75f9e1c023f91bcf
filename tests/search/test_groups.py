"""Each query meets only the points of its own group, or of its own cloud."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import knn
from tests.support.matrices import assert_nearest, assert_within, copies, without_diagonal

IDS = np.array([-(2**63), -5, 0, 7, 8, 2**40, 2**63 - 2])
SHARES = [0.002, 0.05, 0.7, 0.1, 0.01, 0.038, 0.1]
UNKNOWN = 99


def job(n=1200, q=70, d=3, seed=0):
    rng = np.random.default_rng(seed)
    points, queries = np.split(rng.normal(size=(n + q, d)).astype(np.float32), [n])
    return points, rng.choice(IDS, n, p=SHARES), queries, rng.choice([*IDS, UNKNOWN], q)


def truth_of(points, groups, queries, theirs, metric="euclidean"):
    points, queries = np.float64(points), np.float64(queries)
    if metric == "inner_product":
        distances = -queries @ points.T
    else:
        distances = cdist(queries, points, {"manhattan": "cityblock"}.get(metric, metric))
    return np.where(theirs[:, None] == groups, np.nan_to_num(distances, nan=1), np.inf)


@pytest.fixture(params=["together", "mixed"])
def way(request, monkeypatch):
    """In the second, the largest group is searched alone."""
    if request.param == "mixed":
        monkeypatch.setattr("knn.search.prepared.PRODUCTS_PER_LAUNCH", 25_000)
        monkeypatch.setattr("knn.search.prepared.LARGE_VALUES", 2000)


@pytest.mark.parametrize(
    ("metric", "d"), [("euclidean", 3), ("manhattan", 3), ("cosine", 60), ("inner_product", 60)]
)
def test_the_nearest_of_the_own_group(way, metric, d):
    points, groups, queries, theirs = job(d=d)
    points[::50], queries[::9] = 0, 0
    index = knn.Index(points, metric=metric, groups=groups)
    truth, sign = (
        truth_of(points, groups, queries, theirs, metric),
        -1 if "product" in metric else 1,
    )
    for k in (1, 20, 300):
        distances, rows = index.search(queries, k, groups=theirs)
        assert_nearest((sign * distances, rows), truth, k)
        for i in range(12):  # small calls have a prepared launch from the second on
            one = index.search(queries[i], k, groups=int(theirs[i]))
            np.testing.assert_array_equal(one, (distances[i], rows[i]))


def test_equal_points_come_in_the_order_of_their_rows(way):
    points, groups, queries, theirs = job()
    for metric in ("euclidean", "inner_product"):
        index = knn.Index(np.ones_like(points), metric=metric, groups=groups)
        for group, rows in zip(theirs, index.search(queries, 9, groups=theirs)[1], strict=True):
            assert rows[rows >= 0].tolist() == np.flatnonzero(groups == group)[:9].tolist()


@pytest.mark.parametrize("kernel", ["tree", "filter8", "matrix", "tree-gpu"])
def test_a_kernel_by_name(device, kernel):
    points, groups, queries, theirs = job()
    index = knn.Index(points, groups=groups, kernel=kernel, device=device.address)
    expected = knn.Index(points, groups=groups).search(queries, 5, groups=theirs)
    np.testing.assert_array_equal(index.search(queries, 5, groups=theirs), expected)
    assert index.executor.used.kernels == [kernel]


def test_brute_force_by_name_still_takes_small_groups_together(monkeypatch):
    points, groups, queries, theirs = job()
    monkeypatch.setattr("knn.search.prepared.PreparedSearch.by_group", None)
    found = knn.nearest(points, queries, 5, groups=(groups, theirs), kernel="simd", device="cpu")
    assert_nearest(found, truth_of(points, groups, queries, theirs), 5)


def test_the_form_for_a_gpu(gpu, monkeypatch):
    from codegen.families import ranged

    points, groups, queries, theirs = job()
    monkeypatch.setitem(ranged.KERNELS, "cpu", ranged.KERNELS["gpu"])
    index = knn.Index(points, groups=groups, device=gpu.address)
    assert_nearest(
        index.search(queries, 40, groups=theirs), truth_of(points, groups, queries, theirs), 40
    )
    assert index.executor.used.kernels == ["sweep-gpu"]


def test_without_any_device(only):
    only()
    points, groups, queries, theirs = job()
    index, truth = knn.Index(points, groups=groups), truth_of(points, groups, queries, theirs)
    assert_nearest(index.search(queries, 9, groups=theirs), truth, 9)
    assert_within(index, queries, 0.7, truth, groups=theirs)


@pytest.mark.parametrize("memory", [None, "100K"])
def test_restrictions_and_radii(way, memory):
    points, groups, queries, theirs = job()
    index = knn.Index(points, groups=groups, memory=memory)
    where, radii = np.arange(len(points)) % 3 > 0, np.linspace(0, 4, len(queries))
    truth = np.where(where, truth_of(points, groups, queries, theirs), np.inf)
    found = index.search(queries, 8, groups=theirs, where=where, max_distance=radii)
    assert_nearest(found, np.where(truth <= radii[:, None], truth, np.inf), 8)
    assert_within(index, queries, radii, truth, groups=theirs, where=where)


def test_each_point_searches_its_own_group(way):
    points, groups, *_ = job(n=400)
    index = knn.Index(points, groups=groups)
    truth = without_diagonal(truth_of(points, groups, points, groups))
    assert_nearest(index.search(None, 6), truth, 6)
    assert_within(index, None, 0.9, truth)


def test_queries_in_doubt_stay_in_their_groups(way):
    points, groups, queries, theirs = job()
    points, queries = (1e-9 * np.float64(rows) + np.sign(rows[:, :1]) for rows in (points, queries))
    found = knn.nearest(points, queries, 5, groups=(groups, theirs))
    assert_nearest(found, truth_of(points, groups, queries, theirs), 5)


def test_changes_a_file_and_a_pickle(way, tmp_path):
    points, groups, queries, theirs = job()
    index, truth = knn.Index(np.empty((0, 3))), truth_of(points, groups, queries, theirs)
    assert index.search(queries[0], 2, groups=7)[1].tolist() == [-1, -1]
    for first, last in [(0, 700), (700, 701), (701, 1200)]:
        index.add(points[first:last], groups=groups[first:last])
        assert_nearest(index.search(queries, 9, groups=theirs), truth[:, :last], 9)
    for gone in (np.arange(0, 1200, 10), np.flatnonzero(np.arange(1200) % 10 > 4)):
        index.remove(gone)
        truth[:, gone] = np.inf
        for each in (index, *copies(index, tmp_path)):
            assert_nearest(each.search(queries, 9, groups=theirs), truth, 9)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda index: index.search([0], 1), "the queries need groups"),
        (lambda index: index.count_radius([0], 1), "the queries need groups"),
        (lambda index: index.add([[0]]), "the points need groups"),
        (lambda index: index.search([[0], [1]], 1, groups=[1, 2, 3]), "each of the 2 queries"),
        (lambda index: index.search([0], 1, groups=1.5), "whole numbers"),
        (lambda index: index.search([0], 1, groups="acme"), "whole numbers"),
        (lambda index: index.search([0], 1, groups=2**63), "whole numbers"),
        (lambda index: index.search(None, 1, groups=[1, 2]), "give no groups"),
        (lambda index: knn.Index([[0]]).search([0], 1, groups=1), "has no groups"),
        (lambda index: knn.nearest([[0]], [[0]], 1, groups=[1]), "must be a pair"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(knn.InputError, match=cause):
        call(knn.Index([[0], [1]], groups=[1, 2]))


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"box": 1}])
def test_a_batch_of_clouds_is_a_loop_over_them(options):
    rng = np.random.default_rng(0)
    clouds, queries, where = (
        rng.random((9, 50, 3)),
        rng.random((9, 21, 3)),
        rng.random((9, 50)) < 0.1,
    )
    for asked, masks in [(queries, None), (None, None), (queries, where)]:
        found = knn.nearest(clouds, asked, 7, where=masks, **options)
        for i, cloud in enumerate(clouds):
            own, mask = (None if each is None else each[i] for each in (asked, masks))
            distances, rows = knn.nearest(cloud, own, 7, where=mask, **options)
            np.testing.assert_array_equal(found[1][i], rows)
            np.testing.assert_allclose(found[0][i], distances, 1e-5)


@pytest.mark.parametrize(
    ("points", "queries", "k", "cause"),
    [
        (np.ones((2, 4, 3)), np.ones((3, 4, 3)), 1, r"the shape \(2, q, 3\)"),
        (np.ones((2, 4, 3)), np.ones((4, 3)), 1, r"the shape \(2, q, 3\)"),
        (np.ones((2, 4, 3)), np.ones((2, 4, 2)), 1, "2 columns"),
        (np.ones((2, 4, 3)), np.ones((2, 4, 3)), 5, "the number of points, 4"),
        ([np.ones((2, 3)), np.ones((4, 3))], None, 1, "different sizes need groups"),
    ],
)
def test_clouds_that_do_not_fit(points, queries, k, cause):
    with pytest.raises(knn.InputError, match=cause):
        knn.nearest(points, queries, k)
