"""Jobs that are larger than the device, or than the cap, give the same bits."""

import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

import knn
from codegen.shape import Shape
from knn.arrays import LazyRows
from knn.errors import DeviceMemoryError
from knn.plan.batch import Batch
from knn.plan.budget import byte_count, point_bytes
from knn.runtime import reference
from knn.runtime.devices import Selection
from knn.runtime.keys import merge_into, rows_of
from knn.search import launchers, variants
from knn.search.resident import Resident
from tests.support.cutting import (
    D,
    K,
    all_keys,
    peak_bytes,
    tied,
    true_keys,
)
from tests.support.devices import copying
from tests.support.programs import ROOT
from tests.support.searching import KERNELS, placement_for, search_for

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture
def searches(monkeypatch):
    """The block, the number of queries and those expected, for each search of a block."""
    calls, search = [], launchers.search

    def recorded(variant, resident, batch):
        calls.append((resident, len(batch.queries), batch.expected))
        return search(variant, resident, batch)

    monkeypatch.setattr(launchers, "search", recorded)
    return calls


@pytest.mark.parametrize("kernel", KERNELS)
def test_blocks_and_batches_change_no_bit(kernel, searches):
    points, queries = tied(2000, 150)
    keys = all_keys(search_for(points, kernel=kernel, memory="48K"), queries)
    np.testing.assert_array_equal(keys, true_keys(points, queries))
    assert max(len(block.points) for block, _, _ in searches) < 500
    assert max(count for _, count, _ in searches) < 150


@pytest.mark.parametrize("kernel", ["simd", "tree", "filter8", "project", "cells"])
@pytest.mark.parametrize("k", [K, 300])
def test_a_block_leaves_out_only_what_cannot_beat_the_best_so_far(device, kernel, k):
    (points, queries), shape = tied(3000, 90), Shape(D, k)
    best = reference.search(points[:2000], queries, shape)
    batch, variant = (
        Batch(queries, shape, upper_bounds=best[:, -1].copy()),
        KERNELS[kernel].general(shape, device.target),
    )
    found = variants.search(variant, Resident(device, points[2000:]), batch) + 2000
    assert (found[:, -1] >> 32 <= best[:, -1] >> 32).mean() > 0.9, "it was ignored"
    np.testing.assert_array_equal(
        merge_into(best, found, k), reference.search(points, queries, shape)
    )


def test_blocks_smaller_than_k(searches):
    points, queries = tied(40, 3, d=200)
    keys = all_keys(search_for(points, kernel="naive", memory="8K"), queries)
    np.testing.assert_array_equal(keys, true_keys(points, queries))
    assert len(searches[0][0].points) < K


def test_all_blocks_share_one_scale():
    points, queries = (rows * np.float32(1e-30) for rows in tied(2000, 30))
    points[:500] *= 1e-6
    whole, cut = knn.Index(points), knn.Index(points, memory="48K")
    np.testing.assert_array_equal(cut.search(queries, K), whole.search(queries, K))


def test_blocks_beyond_one_buffer_stay_on_the_device(device, monkeypatch, searches):
    monkeypatch.setattr(device, "max_buffer", 16 << 10)
    points, queries = tied(2000, 450)
    search = search_for(points, kernel="simd")
    for _ in range(2):
        np.testing.assert_array_equal(all_keys(search, queries), true_keys(points, queries))
    assert len({block for block, _, _ in searches}) == 3
    assert [call[1:] for call in searches[:6]] == [(150, 450)] * 3 + [(150, 300)] * 3


def test_the_planner_hears_of_later_batches(monkeypatch, searches):
    monkeypatch.setattr("knn.plan.budget.BATCH_BYTES", 300 * (4 * D + 8 * K))
    points, queries = tied(500, 900)
    all_keys(search_for(points), queries)
    assert [call[1:] for call in searches] == [(300, 900), (300, 600), (300, 300)]


def test_progress_adds_up_over_blocks():
    (points, queries), counts = tied(2000, 101), []
    all_keys(search_for(points, memory="48K"), queries, on_progress=counts.append)
    assert sum(counts) == pytest.approx(101)
    assert len(counts) > 4


def test_a_block_is_copied_while_another_is_searched(opencl, monkeypatch):
    copying(device := opencl, monkeypatch)
    points, queries = tied(2000, 40)
    upload, launch, second_copied = device.upload, device.launch, threading.Event()
    blocks = []

    def watched_upload(array):
        buffer = upload(array)
        if np.shares_memory(array, points):
            blocks.append(array)
            if len(blocks) == 2:
                second_copied.set()
        return buffer

    def held_launch(*given, **values):
        event = launch(*given, **values)
        assert second_copied.wait(30), "the next block waits for this one"
        return event

    monkeypatch.setattr(device, "upload", watched_upload)
    monkeypatch.setattr(device, "launch", held_launch)
    keys = all_keys(search_for(points, kernel="simd", memory="96K"), queries)
    np.testing.assert_array_equal(keys, true_keys(points, queries))


@pytest.mark.parametrize("kernel", ["simd", "tree", "filter8"])
def test_a_search_stays_under_the_cap(kernel):
    rng, cap = np.random.default_rng(0), 1 << 20
    points, queries = rng.random((100_000, D), np.float32), rng.random((5000, D), np.float32)

    def search(n):
        prepared = search_for(
            LazyRows((n, D), lambda rows: points[rows].copy()), kernel=kernel, memory=cap
        )
        for place in prepared.batches(len(queries[:n]), K):
            prepared.keys(queries[place], K)

    working_space = peak_bytes(lambda: search(1000))  # a filter has some for each core
    assert peak_bytes(lambda: search(len(points))) < cap + working_space


@pytest.mark.parametrize(
    ("dtype", "order", "metric", "memory"),
    [("f4", "C", "euclidean", None), ("f8", "F", "euclidean", "2M"), ("i2", "C", "cosine", "2M")],
)
def test_a_mapped_array_is_never_copied_whole(tmp_path, dtype, order, metric, memory):
    points, queries = tied(100_000, 4, d=37)
    points[7] = 0
    np.save(tmp_path / "points.npy", np.asarray(points, dtype, order))
    mapped = np.load(tmp_path / "points.npy", mmap_mode="r")

    def search(rows, **options):
        return knn.Index(rows, metric=metric, kernel="simd", **options).search(queries, 20)

    np.testing.assert_array_equal(search(mapped, memory=memory), search(points))
    assert peak_bytes(lambda: search(mapped, memory=memory)) < points.nbytes / 3


def test_a_fault_deep_in_a_mapped_array_has_its_row(tmp_path):
    mapped = np.memmap(tmp_path / "points", np.float64, "w+", shape=(200_000, D))
    mapped[190_000, 1] = np.inf
    with pytest.raises(knn.InputError, match="row 190000 holds inf"):
        knn.Index(mapped)


def test_points_beyond_the_largest_buffer_of_a_real_device(tmp_path, opencl):
    if "Portable" not in opencl.platform:
        pytest.skip("only PoCL has a setting for its memory")
    code = """
import numpy as np, knn
from knn.runtime.devices import Selection
points = np.memmap("points", np.float32, "w+", shape=(1_900_000, 37))
assert points.nbytes > Selection().best.max_buffer
points[-1] = points[1_000_000] = points[5] = 1
print(*knn.Index(points, kernel="simd").search(np.ones((1, 37)), 20)[1][0, :5])
"""
    env = os.environ | {"POCL_MEMORY_LIMIT": "1", "KNN_DEVICE": "portable", "PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env)
    assert printed.split() == [b"5", b"1000000", b"1899999", b"0", b"1"]


def test_a_device_that_runs_out_goes_on_with_smaller_blocks(device, monkeypatch, caplog):
    points, queries = tied(200_000, 5)
    search, counts = search_for(points, kernel="simd"), []
    monkeypatch.setattr(device, "max_buffer", 1 << 20)  # less than it has claimed
    keys = all_keys(search, queries, on_progress=counts.append)
    np.testing.assert_array_equal(keys, true_keys(points, queries))
    assert "going on with smaller blocks" in caplog.text
    assert sum(counts) == pytest.approx(5)


def test_a_named_device_without_any_memory_fails_clearly(device, monkeypatch):
    points, queries = tied(200_000, 5)
    search = search_for(points, device=device.address)
    monkeypatch.setattr(device, "max_buffer", 100)
    with pytest.raises(DeviceMemoryError, match="no buffer can hold"):
        all_keys(search, queries)
    assert device in Selection().working


def test_no_kernel_meets_2_to_the_31_neighbours(monkeypatch):
    sizes, (q, k) = [], (3_000_000, 3000)

    def search(variant, resident, batch):
        sizes.append(len(batch.queries))
        return np.broadcast_to(np.arange(k), (len(batch.queries), k))

    monkeypatch.setattr(launchers, "search", search)
    queries = np.broadcast_to(np.zeros(D, np.float32), (q, D))
    prepared = search_for(tied(k, 0)[0], kernel="naive")
    for place in (places := list(prepared.batches(q, k))):
        prepared.keys(queries[place], k)
    assert q * k > 2**33 and 8 * max(sizes) * k < 2**31
    assert [place.start for place in places] + [q] == [0, *np.cumsum(sizes)]
    assert [place.stop for place in places] == list(np.cumsum(sizes))


def test_rows_near_2_to_the_31_keep_their_numbers(device):
    n, queries = 2_000_000_000, tied(0, 4)[1]
    points = np.broadcast_to(np.zeros(D, np.float32), (n, D))
    placement = placement_for(device, points, "simd", 48 << 10)
    keys = placement.search(Batch(queries, Shape(D, K)), (n - 1000, n))
    assert rows_of(keys).tolist() == [list(range(n - 1000, n - 1000 + K))] * 4


@pytest.mark.parametrize(
    ("size", "count"),
    [("512M", 2**29), ("1.5GiB", 3 * 2**29), ("64 kb", 2**16), ("4096", 4096), (np.int64(9), 9)],
)
def test_sizes(size, count):
    assert byte_count(size) == count


@pytest.mark.parametrize("size", ["", "M", "-1G", "0", "1X", "1e9", "9" * 400, 0, -5, 0.5, True])
def test_what_is_no_size(size):
    with pytest.raises(knn.InputError, match="such as 512M"):
        knn.Index(np.zeros((9, D)), memory=size)


@pytest.mark.parametrize(
    ("metric", "is_grouped", "spread"),
    [
        ("cosine", False, 1),
        ("cosine", True, 1),
        ("inner_product", False, 1),
        ("euclidean", True, 1),
        ("euclidean", False, 1e12),
    ],
)
def test_a_cap_is_kept_or_else_refused_with_one_that_is(tmp_path, metric, is_grouped, spread):
    rng, n = np.random.default_rng(0), 400_000
    values = rng.random((n, 4), np.float32) * np.float32(spread)
    values[5] = 0  # under the cosine metric, that takes a segment of its own
    np.save(tmp_path / "points.npy", values)
    points = np.load(tmp_path / "points.npy", mmap_mode="r")
    groups = rng.integers(0, 100, n) if is_grouped else None

    def search(memory):
        index = knn.Index(points, metric=metric, groups=groups, memory=memory)
        index.search(points[:3], 2, groups=groups[:3] if is_grouped else None)

    with pytest.raises(knn.InputError, match="400,000 points need at least") as refusal:
        search("2M")
    least = re.search(r"\d+M$", str(refusal.value))[0]
    assert byte_count(least) / 2 < peak_bytes(lambda: search(least)) < byte_count(least) + (3 << 20)


def test_large_groups_stay_where_all_the_points_would(searches, monkeypatch):
    monkeypatch.setattr("knn.search.prepared.LARGE_VALUES", 1)
    points, queries = tied(4000, 2)
    cap = 3 * 4000 * point_bytes(D) // 2
    index = knn.Index(points, groups=np.arange(4000) % 2, kernel="tree", memory=cap)
    for _ in range(2):
        index.search(queries, K, groups=[0, 1])
    assert len({block for block, _, _ in searches}) == 2
