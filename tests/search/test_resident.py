"""What a device keeps between searches: the right layouts, within the budget."""

import gc
import tracemalloc

import numpy as np
import pytest

import knn
from codegen.kernels import kernels
from codegen.recipe import Amount, Layout
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.plan import planner, tuned
from knn.plan.batch import Batch
from knn.runtime import reference
from knn.search import variants
from knn.search.resident import Resident
from knn.search.shard import Shard
from tests.support.searching import KERNELS, placement_for, search_for

SHAPE = Shape(37, 20)


@pytest.fixture
def rows(device):
    return np.random.default_rng(0).random((3040, SHAPE.d), np.float32)


def test_an_index_stays_right_when_tuning_changes_the_words_of_its_codes(
    opencl, rows, tmp_path, monkeypatch
):
    device = opencl
    monkeypatch.setenv("KNN_CACHE_DIR", str(tmp_path))
    kernel, index = KERNELS["filter-gpu"], knn.Index(rows[40:], kernel="filter-gpu")
    default, *others = kernel.candidates(SHAPE, device.target)
    other = next(v for v in others if v.group == default.group and v.words != default.words)
    before = index.search(rows[:40], SHAPE.k)
    tuned.remember(kernel, other, device)
    np.testing.assert_array_equal(index.search(rows[:40], SHAPE.k), before)


@pytest.mark.parametrize("where", ["on-gpu", "on-cpu"])
def test_no_variant_is_misled_by_the_layouts_of_others(device, rows, where):
    resident, expected = Resident(device, rows[40:]), reference.search(rows[40:], rows[:40], SHAPE)
    for kernel in kernels(where.removeprefix("on-")):
        default, *others = dict.fromkeys(kernel.candidates(SHAPE, device.target))
        for variant in (default, *(others if kernel.kind == "gpu" else others[-1:])):
            keys = variants.search(variant, resident, Batch(rows[:40], SHAPE))
            np.testing.assert_array_equal(keys, expected, str(variant))


def test_a_layout_serves_every_k_that_reads_it_alike():
    def key(name, k):
        return KERNELS[name].default(Shape(37, k), TARGETS["nvidia"]).recipe.layout.key

    assert key("tree", 1) == key("tree", 500) and key("filter8", 1) == key("filter8", 500)
    assert (
        key("blocked", 5) == key("blocked", 32) != key("blocked", 33)
    )  # which scatters the points


def test_the_layout_used_longest_ago_makes_room_before_the_new_one_is_built(device):
    resident, sizes = Resident(device, np.zeros((100, 1), np.float32)), []
    a, b, c = (Layout((name,), {"buffer": Amount("n", 10)}) for name in "abc")

    def build():
        sizes.append(resident.size)
        return {"buffer": device.empty(1000)}

    resident.limit_to(2400)
    for layout in (a, b, a, c):
        resident.get(layout, build)
    assert sizes == [400, 1400, 1400]
    assert [resident.holds(layout) for layout in (a, b, c)] == [True, False, True]
    resident.limit_to(2399)
    assert [resident.holds(layout) for layout in (a, b, c)] == [False, False, True]


@pytest.fixture
def following(monkeypatch):
    """following(name) makes the planner choose that kernel, and gives what it took for resident."""
    chosen, believed = [], set()

    def choose(*sizes, resident, **rest):
        believed.clear()
        believed.update(kernel.name for kernel in resident if resident[kernel] == 1)
        return planner.Plan(KERNELS[chosen[-1]], "told to", horizon=0)

    monkeypatch.setattr("knn.search.block.choose", choose)
    monkeypatch.setattr(planner, "contenders", lambda shape, target: list(KERNELS.values()))
    return lambda name: chosen.append(name) or believed


@pytest.fixture
def crowded(device):
    """A search whose cap leaves room for one layout, and queries for it."""
    rows = np.random.default_rng(0).random((60_000, SHAPE.d), np.float32)
    return search_for(rows, memory=32 << 20), rows[:300]


def test_the_budget_holds_when_the_plan_changes(crowded, following):
    (search, queries), names = (
        crowded,
        ["tree", "filter32", "matrix", "filter16", "blocked", "tree"],
    )
    for name in names:  # compiles
        following(name)
        search_for(queries).keys(queries, SHAPE.k)
    tracemalloc.start()
    try:
        for name in names:
            following(name)
            search.keys(queries, SHAPE.k)
            gc.collect()
            assert search.snapshot.values.nbytes + tracemalloc.get_traced_memory()[0] < 32 << 20
    finally:
        tracemalloc.stop()
    assert Shard(search.executor.states[0], search.snapshot.segments).stays


def test_the_planner_knows_which_layouts_were_forced_out(crowded, following):
    search, queries = crowded
    for name in ("filter32", "tree"):
        following(name)
        search.keys(queries, SHAPE.k)
    believed = following("filter16")
    search.keys(queries, SHAPE.k)
    assert believed == {"filter32", "tree"}
    search.keys(queries, SHAPE.k)
    assert believed == {"tree", "filter16"}


def test_a_named_kernel_with_a_large_layout_gets_smaller_blocks(device):
    points = np.zeros((15_000, 1), np.float32)
    for kernel, stay in [("tree", True), ("project", False)]:
        assert placement_for(device, points, kernel, 1 << 20).stays == stay
