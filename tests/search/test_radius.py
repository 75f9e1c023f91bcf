"""Radius searches and counts, on their own kernels and on the others, against float64."""

import tracemalloc

import numpy as np
import pytest

import knn
from codegen.kernels import radius_kernels
from tests.support.searching import KERNELS

ROWS = np.random.default_rng(4).integers(0, 9, (3300, 12)).astype(np.float32)
ROWS[::2] //= 4  # a crowd, so that the lists differ much in length
POINTS, QUERIES = ROWS[300:], ROWS[:300]


def holds(index, points, queries, radius, mask=None, p=2):
    """Whole numbers make float64 exact, and many points lie at exactly the radius."""
    asked = np.float64(points if queries is None else queries)
    sums = np.array([(np.abs(points - query) ** p).sum(axis=1) for query in asked])
    distances = (sums ** (1 / p)).astype(np.float32)
    is_within = (distances <= np.float32(radius).reshape(-1, 1)) & (True if mask is None else mask)
    if queries is None:
        np.fill_diagonal(is_within, False)
    lines, rows = np.nonzero(is_within)
    order = np.lexsort((rows, sums[lines, rows], lines))
    found = index.search_radius(queries, radius, where=mask)
    np.testing.assert_array_equal(np.diff(found[2]), is_within.sum(axis=1))
    np.testing.assert_array_equal(found[1], rows[order])
    np.testing.assert_array_equal(found[0], distances[lines, rows][order])
    counts = index.count_radius(queries, radius, where=mask)
    np.testing.assert_array_equal(counts, is_within.sum(axis=1))


@pytest.mark.parametrize("kernel", [None, *KERNELS])
def test_every_kernel(device, kernel):
    """The rungs without a general tier would compile for each length, so they get few."""
    is_general = kernel is None or KERNELS[kernel].has_general_tier
    index, mask = knn.Index(POINTS, kernel=kernel), np.arange(len(POINTS)) % 5 > 0
    holds(index, POINTS, QUERIES[:9], 2, mask)
    if is_general:
        many = QUERIES if device.name == "native" else QUERIES[:70]  # a simulated card is slow
        holds(index, POINTS, many, np.linspace(0, 6, len(many)).round(), mask)
        holds(index, POINTS, QUERIES[:5], 100)
        holds(knn.Index(POINTS, kernel=kernel, memory="400K"), POINTS, QUERIES[:40], 4)


@pytest.mark.parametrize("kernel", [kernel.name for kernel in radius_kernels()])
def test_a_kernel_with_its_own_form_uses_it_on_the_same_layout(device, kernel, monkeypatch):
    index = knn.Index(POINTS, kernel=kernel)
    index.search(QUERIES, 3)
    monkeypatch.setattr("knn.search.resident.Resident._evict", lambda *_, keeping: 1 / keeping)
    for _ in range(3):  # the later calls are kept
        holds(index, POINTS, QUERIES[:3], 3)
    assert index.executor.states[0].used[1].label.startswith("radius")


@pytest.mark.parametrize("kernel", ["tree", "simd"])
@pytest.mark.parametrize("p", [1, 3])
def test_other_metrics(device, kernel, p):
    holds(knn.Index(POINTS, metric="minkowski", p=p, kernel=kernel), POINTS, QUERIES, 4, p=p)


def test_the_points_among_themselves(device):
    points = POINTS[:900, :4]
    for radius, mask in [(0, None), (2, None), (1, np.arange(900) % 3 > 0), (np.inf, None)]:
        holds(knn.Index(points), points, None, radius, mask)


def test_queries_that_defeat_the_filter(device):
    queries = np.vstack([QUERIES[:4], 30 * QUERIES[:4]])
    holds(knn.Index(POINTS, kernel="filter16"), POINTS, queries, [3] * 4 + [330] * 4)


def test_several_devices_and_none(trio, only):
    holds(knn.Index(POINTS, device="all"), POINTS, QUERIES, 3)
    only()
    holds(knn.Index(POINTS), POINTS, QUERIES[:20], 3, np.arange(len(POINTS)) % 2 > 0)


def test_no_queries(device):
    index = knn.Index(POINTS)
    assert [part.tolist() for part in index.search_radius(QUERIES[:0], 1)] == [[], [], [0]]
    assert index.count_radius(QUERIES[:0], 1).shape == (0,)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_count_stores_no_neighbours(device, dtype):
    points = np.random.default_rng(0).random((40_000, 3)).astype(dtype)
    index = knn.Index(points)
    index.count_radius(points[:500], 0.5)
    tracemalloc.start()
    total = index.count_radius(points[:3000], 0.5).sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total > 3e7 and peak < 3e6
