"""A small call reuses the plan, the buffers and the arguments of the one before, and is right."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import knn
from codegen.shape import Shape
from knn.runtime import reference
from knn.runtime.keys import rows_of, values_of
from knn.search import block
from knn.search.launchers import cells
from knn.search.resident import Resident
from tests.support.devices import copying
from tests.support.searching import KERNELS

D = 12
ROWS = np.random.default_rng(5).integers(0, 30, (5300, D)).astype(np.float32)
POINTS, QUERIES = ROWS[300:], ROWS[:300]


def expected(queries, k):
    keys = reference.search(POINTS, np.float32(queries), Shape(D, k))
    return np.sqrt(values_of(keys)), rows_of(keys)


@pytest.mark.parametrize(
    ("kernel", "copies"),
    [(name, False) for name in (None, *KERNELS)]  # the GPU's run on a card, which always copies
    + [(name, True) for name in (None, *KERNELS) if not name or KERNELS[name].kind == "cpu"],
)
def test_calls_of_changing_sizes(request, monkeypatch, kernel, copies):
    if copies:
        copying(request.getfixturevalue("opencl"), monkeypatch)
    index, answers = knn.Index(POINTS, kernel=kernel), []
    calls = [(0, 1), (1, 2), (2, 3), (3, 7), (7, 10), (10, 14), (14, 15), (20, 120), (100, 170)]
    for first, last in calls * 2:
        answers.append((QUERIES[first:last], 5, index.search(QUERIES[first:last], 5)))
    for queries, k, answer in answers:  # a later call has not written over an earlier answer
        np.testing.assert_array_equal(answer, expected(queries, k))


def test_later_calls_make_no_plan_and_no_buffer(device, monkeypatch):
    index = knn.Index(POINTS)
    for _ in range(100):
        index.search(QUERIES[:1], 5)
    made = []
    monkeypatch.setattr("knn.search.block.choose", lambda *_, **__: made.append("plan"))
    monkeypatch.setattr(device, "output", made.append)
    for query in [*QUERIES[:20], *np.float64(QUERIES[20:30])]:
        np.testing.assert_array_equal(index.search(query[None], 5), expected([query], 5))
    assert made == []


def test_a_built_index_plans_each_size_twice_and_all_from_one_sample(device, monkeypatch):
    points = np.random.default_rng(0).random((100_000, 3), np.float32)
    index, plans, samples = knn.Index(points), [], []
    index.search(points[:5000], 5)
    choose, stats = block.choose, Resident.stats
    monkeypatch.setattr(block, "choose", lambda *a, **b: plans.append(a[3]) or choose(*a, **b))
    monkeypatch.setattr(Resident, "stats", lambda *a: samples.append(a) or stats(*a))
    for q in [1] * 200 + [16, 100] * 70:
        assert index.search(points[:q], 5)[1][:, 0].tolist() == list(range(q))
        assert index.executor.used.kernels == ["tree"]
    assert (plans, samples) == ([1, 1, 16, 100, 16, 100], [])


def test_a_small_call_between_large_ones_is_planned_only_twice(device, monkeypatch):
    points = np.random.default_rng(0).random((100_000, 3), np.float32)
    index, plans, choose = knn.Index(points), [], block.choose
    monkeypatch.setattr(block, "choose", lambda *a, **b: plans.append(a[3]) or choose(*a, **b))
    for q in [5000, 1] * 5:
        assert index.search(points[:q], 5)[1][:, 0].tolist() == list(range(q))
    assert plans.count(1) == 2


def test_cells_are_made_anew_for_far_more_queries(device, monkeypatch):
    points = np.random.default_rng(0).random((40_000, 8), np.float32)
    index, made, build = knn.Index(points, kernel="cells"), [], cells._build
    monkeypatch.setattr(cells, "_build", lambda run, cells: made.append(cells) or build(run, cells))
    for q in (1, 30, 3000, 3100, 1):
        assert (index.search(points[:q], 1)[1][:, 0] == np.arange(q)).all()
    assert len(made) == 2 and made[0] < 80 <= made[1]


def test_a_repeated_call_is_still_checked(device):
    index, query = knn.Index(POINTS), QUERIES[:1].copy()
    for _ in range(9):
        index.search(query, 1)
    for k in (True, 1.0):
        with pytest.raises(knn.InputError, match="whole number"):
            index.search(query, k)
    with pytest.raises(knn.InputError, match="columns"):
        index.search(query[:, 1:], 1)
    query[0, 3] = np.nan
    with pytest.raises(knn.InputError, match="row 0 holds NaN"):
        index.search(query, 1)


def test_threads_share_the_kept_launch(device):
    index = knn.Index(POINTS)
    with ThreadPoolExecutor(4) as threads:
        rows = list(threads.map(lambda query: index.search(query[None], 3)[1][0], QUERIES))
    np.testing.assert_array_equal(rows, expected(QUERIES, 3)[1])


def test_one_query_over_many_points_reads_codes_on_every_core(device):
    points = np.random.default_rng(0).random((60_000, 128), np.float32)
    index = knn.Index(points)
    for row in range(4):
        assert index.search(points[row : row + 1], 10)[1][0, 0] == row
    if device.target.isa == "x86":
        kernel, variant = index.executor.states[0].used
        assert kernel.name == "sweep4" and variant.shares(len(points), 1, 4) == 4
