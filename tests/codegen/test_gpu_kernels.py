"""The paths of the GPU kernels that only a large job, a large card or hard data would take."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from codegen.families.matrix import Matrix
from codegen.kernels import brute_force
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.runtime import reference
from tests.support.devices import has_denormals
from tests.support.restricted import finds_the_nearest_allowed
from tests.support.searching import KERNELS, launch

NARROW, WIDE = Shape(3, 5), Shape(37, 20)
PRODUCTS = ["matrix", "filter-gpu", "tensor"]
BATCHED = ["tiled", "blocked", *PRODUCTS]


@pytest.fixture
def device(gpu):
    return gpu


def uniform(count, shape, seed=0):
    return np.random.default_rng(seed).random((count, shape.d), np.float32)


@pytest.fixture
def calls(device, monkeypatch):
    """What the device is asked to do, in order: a method's name, and its two kinds of argument."""
    calls = []

    def spy(name, method):
        return lambda *given, **named: calls.append((name, given, named)) or method(*given, **named)

    for name in ("launch", "upload", "download", "wait"):
        monkeypatch.setattr(device, name, spy(name, getattr(device, name)))
    return calls


def launches_of(function, calls):
    return [
        named for name, given, named in calls if name == "launch" and given[0].function == function
    ]


@pytest.mark.parametrize("name", BATCHED)
def test_many_batches_of_many_short_launches(device, monkeypatch, calls, name):
    monkeypatch.setattr(device, "cores", 1)
    monkeypatch.setattr("knn.search.launchers.run.SAFE_COORDINATES_PER_CORE", 60_000)
    points, queries, done = uniform(1500, NARROW), uniform(1100, NARROW, 1), []
    kernel = KERNELS[name].default(NARROW, device.target)
    keys = launch(device, kernel, points, queries, done.append)
    np.testing.assert_array_equal(keys, reference.search(points, queries, NARROW))
    assert len(done) > 1
    assert sum(done) == len(queries)
    assert sum(call[0] == "wait" for call in calls) > 4 * len(done)


def test_transfers_are_made_while_kernels_are_queued(device, monkeypatch, calls):
    monkeypatch.setattr(device, "cores", 1)
    kernel = KERNELS["blocked"].default(NARROW, device.target)
    launch(device, kernel, uniform(300, NARROW), uniform(3000, NARROW))
    order = " ".join(given[0].function if name == "launch" else name for name, given, _ in calls)
    assert "search merge download upload upload arrange wait" in order


@pytest.mark.parametrize("n", [20_000, 5200])  # the second leaves the last share empty
def test_few_queries_fill_a_large_card(device, monkeypatch, calls, n):
    monkeypatch.setattr(device, "cores", 100)
    points, queries = np.round(8 * uniform(n, NARROW)), 8 * uniform(9, NARROW, 1)
    keys = launch(device, KERNELS["blocked"].default(NARROW, device.target), points, queries)
    np.testing.assert_array_equal(keys, reference.search(points, queries, NARROW))
    (values,) = launches_of("search", calls)
    assert values["shares"] >= 8


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, WIDE) for name, kernel in KERNELS.items() if kernel.kind == "gpu"),
        *((name, replace(WIDE, general=True)) for name in ("blocked", *PRODUCTS)),
        *(("tree-gpu", Shape(3, k, general=True)) for k in (5, 200)),
        *((name, Shape(130, 40)) for name in ("unrolled", "blocked")),  # lists in global memory
    ],
)
def test_a_search_among_some_rows_and_within_a_distance(device, monkeypatch, name, shape):
    variant = KERNELS[name].default(shape, device.target)
    points, queries = np.round(9 * uniform(5500, shape)), np.round(9 * uniform(20, shape, 1))
    for share, limited in [(0.5, False), (0.002, False), (0, False), (1, True), (0.1, True)]:
        assert finds_the_nearest_allowed(device, variant, points, queries, share, limited)
    # Several batches of queries, and several launches for each.
    monkeypatch.setattr(device, "cores", 1)
    monkeypatch.setattr("knn.search.launchers.run.SAFE_COORDINATES_PER_CORE", 1 << 19)
    queries = np.round(9 * uniform(1100, shape, 1))
    assert finds_the_nearest_allowed(device, variant, points[:210], queries, 0.5, True)


def test_the_keys_of_a_tree_come_down_while_it_is_searched(device, monkeypatch, calls):
    monkeypatch.setattr(device, "cores", 1)
    points, queries = uniform(3000, NARROW), uniform(1000, NARROW, 1)
    keys = launch(device, KERNELS["tree-gpu"].default(NARROW, device.target), points, queries)
    np.testing.assert_array_equal(keys, reference.search(points, queries, NARROW))
    order = " ".join(given[0].function if name == "launch" else name for name, given, _ in calls)
    assert order.count("order_queries search download") == 3
    last = launches_of("search", calls)[-1]
    device.download(visited := np.empty(250, np.int32), last["query_order"])
    device.download(homes := np.empty(250, np.uint16), last["homes"])
    assert sorted(visited) == list(range(250))
    assert np.count_nonzero(np.diff(homes[visited])) + 1 == len(set(homes)) > 20


@pytest.mark.parametrize("group", [16, 256])
@pytest.mark.parametrize(("n", "values"), [(4096, 10**6), (4097, 3), (11_000, 10**6), (6200, 1)])
def test_every_node_is_split_at_its_median_and_all_work_groups_share_the_root(
    device, calls, group, n, values
):
    variant = KERNELS["tree-gpu"].default(NARROW, device.target)
    variant = replace(variant, build=replace(variant.build, group=group))
    points = np.random.default_rng(0).integers(0, values, (n, 3)) - values // 2
    points = (points * [1, 1e-3, 100]).astype(np.float32)
    launch(device, variant, points, points[:1])
    (built,) = launches_of("finish_chunks", calls)
    device.download(order := np.empty(n, np.int64), built["order"])
    device.download(cuts := np.empty((built["cuts"].size // 8, 2), np.int32), built["cuts"])
    rows = order.astype(np.int32)
    assert sorted(rows) == list(range(n))
    for middle in range(variant.leaf, n, variant.leaf):
        half, (axis, rank) = middle & -middle, cuts[middle // variant.leaf]
        column, cut = points[rows, axis], (rank ^ (rank >> 31 & 0x7FFFFFFF)).view(np.float32)
        assert column[middle - half : middle].max() <= cut == column[middle : middle + half].min()
        assert values < 10 or half < 256 or axis == 2  # the widest
    root = next(call for call in calls if call[0] == "launch" and call[1][0].function == "halve")
    assert root[1][0].groups[0].given(root[2]) == -(-n // (8 * group))


@pytest.mark.parametrize(
    ("name", "apart", "ran"),
    [
        ("filter-gpu", 1, ["GpuFilter"]),
        ("filter-gpu", 100, ["GpuFilter", "Matrix"]),
        ("filter-gpu", 1e5, ["GpuFilter", "Matrix", "MarkingScan"]),
        ("tensor", 1, ["Tensor"]),
        ("tensor", 100, ["Tensor", "Matrix"]),
        ("matrix", 1e5, ["Matrix", "MarkingScan"]),
    ],
)
def test_a_query_that_defeats_a_bound_is_handed_on(device, calls, name, apart, ran):
    """Codes that span two distant clouds cannot tell the points of one apart."""
    clouds = np.round(apart * (np.arange(8040) % 2)[:, None] + 2 * uniform(8040, WIDE))
    points, queries = np.split(clouds.astype(np.float32), [8000])
    variant = KERNELS[name].default(WIDE, device.target)
    keys = launch(device, variant, points, queries)
    np.testing.assert_array_equal(keys, reference.search(points, queries, WIDE))
    marks = [given[0] for call, given, _ in calls if call == "launch"]
    assert [*dict.fromkeys(type(m.program).__name__ for m in marks if m.function == "mark")] == ran
    device.download(spent := np.empty(40, np.int32), launches_of("merge", calls)[0]["spent"])
    assert spent.max() <= variant.budget(8000) + variant.merge.group < 8000 / 3
    assert finds_the_nearest_allowed(device, variant, points, queries, 0.9, apart < 1e5)


@pytest.mark.parametrize("general", [False, True])
def test_a_walk_that_cannot_prune_is_cut_short_and_handed_on(device, calls, general):
    points, queries = uniform(20_000, WIDE), uniform(5, WIDE, 1)
    variant = KERNELS["tree-gpu"].default(replace(WIDE, general=general), device.target)
    keys = launch(device, variant, points, queries)
    np.testing.assert_array_equal(keys, reference.search(points, queries, WIDE))
    assert launches_of("search", calls)[0]["budget"] < len(points) / variant.leaf
    assert any(name == "launch" and given[0].function == "merge" for name, given, _ in calls)


def test_rows_that_are_not_aligned(device):
    shape = Shape(130, 100)
    rows = uniform(301, shape).ravel()[1 : 1 + 300 * shape.d].reshape(300, shape.d)
    keys = launch(device, KERNELS["matrix"].default(shape, device.target), rows, rows[:5])
    np.testing.assert_array_equal(keys, reference.search(rows, rows[:5], shape))


def near_ties(seed, offset, variety):
    """Shells whose radii differ in the last bits, far from the centre of the data."""
    rng = np.random.default_rng(seed)
    scales = 2.0 ** rng.integers(0, variety + 1, WIDE.d)
    queries = offset * scales * rng.normal(size=(3, WIDE.d))
    directions = scales * rng.normal(size=(3, 300, WIDE.d))
    shells = directions / np.linalg.norm(directions, axis=2, keepdims=True) * scales.max()
    points = queries[:, None] + shells * (1 + 2.0**-22 * rng.integers(0, 4, (3, 300, 1)))
    return points.reshape(-1, WIDE.d).astype(np.float32), queries.astype(np.float32)


@pytest.mark.parametrize("name", PRODUCTS)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    offset=st.sampled_from([0, 1, 30, 1e3, 1e6]),
    variety=st.integers(0, 20),
    size=st.sampled_from([2.0**-70, 2.0**-60, 1, 2.0**30]),
    rounding=st.sampled_from(["low", "high", "mixed"]),
)
def test_a_bound_never_drops_a_neighbour(
    device, card_setting, name, seed, offset, variety, size, rounding
):
    card_setting(APPROXIMATION=rounding)  # of a simulated card's roots and quotients
    assume(has_denormals(device) or size >= 1)  # the squares of the others are that small
    points, queries = (rows * np.float32(size) for rows in near_ties(seed, offset, variety))
    keys = launch(device, KERNELS[name].default(WIDE, device.target), points, queries)
    np.testing.assert_array_equal(keys, reference.search(points, queries, WIDE))


def test_those_near_ties_break_a_bound_without_slack(device):
    class Careless(Matrix):
        def render(self):
            return super().render().replace("(6 * D + 16)", "0")

    kernel = Careless(**vars(KERNELS["matrix"].default(WIDE, device.target)))
    points, queries = near_ties(0, 30, 0)
    assert (
        launch(device, kernel, points, queries) != reference.search(points, queries, WIDE)
    ).any()


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_bound_rules_out_nearly_every_point(device, calls, name):
    points, queries = 1000 + uniform(8192, WIDE), 1000 + uniform(128, WIDE, 1)
    launch(device, KERNELS[name].default(WIDE, device.target), points, queries)
    values = launches_of("mark", calls)[-1]
    device.download(spent := np.empty(len(queries), np.int32), values["spent"])
    assert WIDE.k < spent.min() and spent.mean() < 0.05 * len(points)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, WIDE) for name, kernel in KERNELS.items() if kernel.kind == "gpu"),
        ("blocked", Shape(130, 40)),  # marks, and slices its tiles
    ],
)
@pytest.mark.slow
def test_the_candidates_that_a_card_would_try_give_the_answer(device, name, shape):
    limits = {"max_group": device.target.max_group, "local_bytes": device.target.local_bytes}
    card = replace(TARGETS["gpu"], registers=255)
    card = replace(card, **{limit: min(own, getattr(card, limit)) for limit, own in limits.items()})
    points, queries = np.round(4 * uniform(2100, shape)), np.round(8 * uniform(70, shape, 1)) / 2
    expected = reference.search(points, queries, shape)
    variants = list(dict.fromkeys(KERNELS[name].candidates(shape, card)))
    if device.target.kind != "gpu" and len(variants) > 4:  # a CPU builds them slowly
        variants = [variants[i] for i in np.linspace(0, len(variants) - 1, 4).round().astype(int)]
    for variant in variants:
        np.testing.assert_array_equal(
            launch(device, variant, points, queries), expected, str(variant)
        )


@pytest.mark.parametrize("limits", [(1024, 48 << 10), (256, 16 << 10), (64, 4 << 10)])
def test_every_candidate_fits_the_card(limits):
    target = replace(TARGETS["gpu"], max_group=limits[0], local_bytes=limits[1])
    for shape in (Shape(d, k) for d in (1, 8, 33, 130, 3000) for k in (1, 32, 33, 5000)):
        for kernel in KERNELS["blocked"].candidates(shape, target):
            assert kernel.group <= target.max_group
            assert 0 < 4 * kernel.depth * kernel.tile <= target.local_bytes
        for name in ("matrix", "filter-gpu"):
            for kernel in KERNELS[name].candidates(shape, target):
                assert kernel.group <= target.max_group
                assert 4 * kernel.query_panel * (4 * kernel.depth + 1) <= target.local_bytes


@pytest.mark.parametrize("power", [1, 2, 3, np.inf])
def test_brute_force_serves_every_metric(power):
    for shape in (Shape(3, 5, power), Shape(96, 20, power), Shape(2, 100, power)):
        assert brute_force(shape, TARGETS["nvidia"]).serves(power)
