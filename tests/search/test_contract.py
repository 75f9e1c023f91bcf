"""One answer: every kernel in the table gives the reference's bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import knn
from codegen.shape import Shape
from knn.runtime import reference
from knn.runtime.keys import rows_of, values_of
from tests.support.cutting import all_keys
from tests.support.searching import KERNELS, search_for

# Each (kernel, d, k) costs a build, so most tests share these two shapes.
D, K = 3, 5
WIDE_D, WIDE_K = 37, 20
TIERS = [(name, "now") for name in KERNELS]
TIERS += [(name, "never") for name in KERNELS if KERNELS[name].has_general_tier]
# These two rungs run on `native` above. And one of each of the CPU's families goes through OpenCL.
TIERS += [(name, "never", "on-gpu") for name in ("naive", "unrolled")]
TIERS += [(name, "never", "opencl") for name in ("tree", "simd", "filter8", "cells", "sweep4")]

references = {}  # every kernel gets the same jobs


@pytest.fixture(params=TIERS, ids="-".join)
def kernel(request, monkeypatch):
    name, when, *through = request.param
    monkeypatch.setenv("KNN_SPECIALISE", when)
    if through:
        fixture = through[0].removeprefix("on-")
        monkeypatch.setenv("KNN_DEVICE", request.getfixturevalue(fixture).address)
    return name


@pytest.fixture(params=[(D, K), (WIDE_D, WIDE_K)], ids=["narrow", "wide"])
def shape(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def check(kernel, points, queries, k):
    """Holds a search to the reference, bit for bit, and to float64 within rounding."""
    points, queries = np.asarray(points, np.float32), np.asarray(queries, np.float32)
    search = search_for(points, kernel=kernel)
    points, queries = map(search.snapshot.transform.apply, (points, queries))
    keys = all_keys(search, queries, k)
    assert search.executor.used.kernels == [kernel]

    shape = Shape(points.shape[1], k)
    if (job := (shape, hash(points[:].tobytes()), hash(queries[:].tobytes()))) not in references:
        references[job] = reference.search(points, queries, shape)
    expected = references[job]
    np.testing.assert_array_equal(rows_of(keys), rows_of(expected))
    np.testing.assert_array_equal(values_of(keys), values_of(expected))

    true = [
        np.sort(np.square(points - query).sum(axis=1))[:k] for query in np.float64(queries[:20])
    ]
    rounding = {"rtol": (shape.d + 3) * 2.0**-24, "atol": 1e-37}
    np.testing.assert_allclose(values_of(keys)[:20], np.reshape(true, (-1, k)), **rounding)
    return keys


def test_uniform_points(kernel, shape, rng):
    d, k = shape
    check(kernel, rng.random((9000, d)), rng.random((150, d)), k)


def test_ties_on_a_grid_go_to_the_first_row(kernel, shape, rng):
    d, k = shape
    check(kernel, rng.integers(0, 3, (3000, d)), rng.integers(0, 5, (70, d)) / 2, k)


def test_copies_of_two_points(kernel, shape, rng):
    d, k = shape
    two = rng.random((2, d))
    check(kernel, two[rng.integers(0, 2, 5000)], [*two, two.mean(axis=0), *rng.random((9, d))], k)


def test_sizes_around_every_tile_boundary(kernel, rng):
    points, queries = rng.integers(0, 40, (4097, D)), rng.integers(0, 40, (1025, D))
    near_powers = [2**e + step for e in range(3, 13) for step in (-1, 0, 1)]
    for n in [*range(K, 15), 23, 24, 25, 95, 96, 97, *near_powers]:
        check(kernel, points[:n], queries[:9], K)
    for q in [1, 2, 3, 4, 5, *(size for size in near_powers if size <= len(queries))]:
        check(kernel, points[:70], queries[:q], K)


@pytest.mark.parametrize(
    ("n", "q", "d", "k"),
    [
        (700, 40, 1, 1),
        pytest.param(100, 9, 3000, 2, marks=pytest.mark.slow),
        (2500, 5, 2, 2500),
        (2000, 33, 203, 100),
    ],
    ids=["d=1,k=1", "d=3000", "k=n=2500", "d=203,k=100"],
)
def test_extreme_shapes(kernel, rng, n, q, d, k):
    check(kernel, rng.normal(size=(n, d)), rng.normal(size=(q, d)), k)


def test_no_queries(kernel, rng):
    distances, rows = knn.Index(rng.random((9, D)), kernel=kernel).search(np.empty((0, D)), K)
    assert distances.shape == rows.shape == (0, K)


def test_the_formula_rounds_once(kernel):
    keys = check(kernel, [[2.0**-20, 4097, 0]] * K, [[0, 0, 0]], K)
    assert values_of(keys)[0, 0] == 16785410


def test_a_spread_that_is_a_millionth_of_the_offset(kernel, shape, rng):
    d, k = shape
    rows = 52.2297 * (1 + 1e-6 * rng.normal(size=(2050, d)))
    check(kernel, rows[50:], rows[:50], k)


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_values_whose_squares_leave_float32(kernel, shape, rng, size, monkeypatch):
    d, k = shape
    rows = (size * rng.random((830, d))).astype(np.float32)
    check(kernel, rows[30:], rows[:30], k)
    monkeypatch.setenv("KNN_SPECIALISE", "never")  # the host asks for several more values of k
    distances, nearest = knn.Index(rows[30:], kernel=kernel).search(rows[:30], k)
    true = np.linalg.norm(rows[30:][nearest] - rows[:30, None].astype(np.float64), axis=2)
    np.testing.assert_allclose(distances, true, rtol=1e-5)


def test_one_huge_outlier_leaves_the_rest_alone(kernel, shape, rng):
    d, k = shape
    points, queries = rng.random((1500, d)), rng.random((30, d))
    spoiled = np.vstack([points, np.full(d, -3e38)])
    np.testing.assert_array_equal(
        check(kernel, spoiled, queries, k), check(kernel, points, queries, k)
    )


def test_a_square_that_overflows_sorts_last_and_is_measured(kernel):
    points = np.float32([[3e38, 0, 0], *([i, 0, 0] for i in range(K - 1))])
    distances, rows = knn.Index(points, kernel=kernel).search([[0, 0, 0]], K)
    assert rows.tolist() == [[1, 2, 3, 4, 0]]
    assert distances.tolist() == [[0, 1, 2, 3, points[0, 0]]]


def test_neighbours_whose_squares_all_overflow_are_told_apart(kernel, rng, monkeypatch):
    points = rng.random((900, D), np.float32)
    points[-K:, 0] = np.arange(1, K + 1) * 1e29
    check(kernel, points, points[:9], K)
    monkeypatch.setenv("KNN_SPECIALISE", "never")
    _, rows = knn.Index(points, kernel=kernel).search(np.float32([[1e30, 0, 0]]), K)
    assert rows.tolist() == [[899, 898, 897, 896, 895]]


def test_a_point_is_at_exactly_zero_from_itself(kernel, shape, rng):
    d, k = shape
    points = 1000 + rng.normal(size=(600, d))
    distances, rows = knn.Index(points, kernel=kernel).search(points, k)
    assert not distances[:, 0].any()
    assert rows[:, 0].tolist() == list(range(600))


def test_an_answer_does_not_depend_on_the_batch(kernel, shape, rng):
    d, k = shape
    index, queries = knn.Index(rng.random((3000, d)), kernel=kernel), rng.random((100, d))
    queries[::7] *= 1e6
    together = index.search(queries, k)
    for i in (0, 1, 50, 99):
        np.testing.assert_array_equal(index.search(queries[[i]], k), [a[[i]] for a in together])


def test_sorted_rows_constant_columns_and_far_queries(kernel, shape, rng):
    d, k = shape
    points = np.sort(rng.random((5000, d)), axis=0)[::-1]
    points[:, 1] = 7
    check(kernel, points, [*points[::250], *(1e4 * rng.normal(size=(20, d)))], k)


def test_heavy_tails_on_different_scales(kernel, shape, rng):
    d, k = shape
    rows = rng.standard_cauchy((4080, d)) * 10 ** rng.uniform(-3, 3, d)
    check(kernel, rows[80:], rows[:80], k)


@settings(max_examples=30)
@given(
    n=st.integers(WIDE_K, 700),
    q=st.integers(1, 40),
    levels=st.sampled_from([1, 2, 5, 2**24]),
    offset=st.sampled_from([0, 1, -1e3, 1e6]),
    exponents=st.tuples(st.integers(-90, 90), st.integers(0, 12)),
    seed=st.integers(0, 2**32),
)
def test_any_mix_of_ties_offsets_and_scales(kernel, shape, n, q, levels, offset, exponents, seed):
    (d, k), (size, variety), rng = shape, exponents, np.random.default_rng(seed)
    scales = 2.0 ** (size + rng.integers(0, variety + 1, d))
    rows = (offset + rng.integers(0, levels, (n + q, d)) / levels) * scales
    check(kernel, rows[q:], rows[:q], k)
