"""Points stay in their own type, once, and the answer is that of the values given."""

import gc
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import knn
from bench import jobs
from knn.formats import index_file
from knn.packed import PackedRows, storage_of

TYPES = {
    "float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16,
    "int8": np.int8, "uint8": np.uint8,
}  # fmt: skip
METRICS = "euclidean", "cosine", "inner_product"
K = 7


def drawn(element, n, d, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, d)) * rng.uniform(0.2, 1, (n, 1))
    if "int" in element:
        rows = (40 * rows).clip(-128, 127) + 128 * (element == "uint8")
    return rows.astype(TYPES[element])


def true_values(points, queries, metric):
    """Lower is nearer."""
    points, queries = points.astype(np.float64), queries.astype(np.float64)
    if metric == "inner_product":
        return -queries @ points.T
    if metric == "cosine":
        lengths = np.outer(*(np.linalg.norm(rows, axis=1) for rows in (queries, points)))
        return 1 - queries @ points.T / np.where(lengths > 0, lengths, 1)
    order = {"euclidean": 2, "manhattan": 1, "minkowski": 3}[metric]
    return np.array([np.linalg.norm(points - query, order, axis=1) for query in queries])


def assert_right(index, points, queries, metric):
    distances, rows = index.search(queries, K)
    truth, sign = true_values(points, queries, metric), -1 if metric == "inner_product" else 1
    np.testing.assert_allclose(sign * distances, np.sort(truth)[:, :K], 1e-4, 1e-12)
    np.testing.assert_allclose(sign * distances, np.take_along_axis(truth, rows, 1), 1e-4, 1e-12)
    return distances, rows


def element_of(index):
    return storage_of(index._search.snapshot.values).element


# Each way of reading a point meets each form of point, and each type meets a CPU and a GPU.
@pytest.mark.parametrize(
    ("kernel", "element", "metric"),
    [
        ("naive", "int8", "inner_product"), ("unrolled", "float16", "cosine"),
        ("simd", "bfloat16", "inner_product"), ("simd", "uint8", "manhattan"),
        ("simd", "uint8", "minkowski"), ("tree", "float16", "cosine"),
        ("filter8", "float16", "cosine"), ("filter16", "int8", "inner_product"),
        ("project", "float32", "inner_product"), ("project", "uint8", "euclidean"),
        ("cells", "bfloat16", "euclidean"), ("sweep8", "float32", "cosine"),
        ("blocked", "uint8", "euclidean"), ("matrix", "bfloat16", "inner_product"),
        ("filter-gpu", "float16", "cosine"), ("sweep-gpu", "int8", "cosine"),
        ("tensor", "uint8", "inner_product"), ("tensor", "bfloat16", "cosine"),
    ],
)  # fmt: skip
def test_kernels_read_the_points_as_they_lie(device, monkeypatch, kernel, element, metric):
    points = drawn(element, 900, 43)
    points[5], points[7] = 0, points[3]
    queries = np.vstack([drawn(element, 20, 43, seed=1), points[:8]])
    options = {"metric": metric, "p": 3 if metric == "minkowski" else None}
    converted_by_the_host = knn.Index(points, **options).search(queries, K)

    monkeypatch.setattr("knn.search.resident.FEWEST_PACKED_VALUES", 0)
    index = knn.Index(points, **options, kernel=kernel, device=device.address)
    found = assert_right(index, points, queries, metric)
    np.testing.assert_array_equal(found, converted_by_the_host)
    assert isinstance(index._search.snapshot.segments[0].points, PackedRows)
    read = index.executor.states[0].used.variant.shape.storage
    assert (read.element, read.is_plain) == (
        ("float32", True) if kernel == "tree" else (element, False)
    )


def test_every_float16_is_read_exactly(monkeypatch):
    monkeypatch.setattr("knn.search.resident.FEWEST_PACKED_VALUES", 0)
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16)
    points = np.concatenate([halves, -halves[1:]])[:, None].repeat(9, axis=1)
    index = knn.Index(points, metric="chebyshev", kernel="simd")
    distances, rows = index.search(np.zeros(9), len(points))
    np.testing.assert_array_equal(distances, abs(points[rows, 0]))


@pytest.mark.parametrize("size", [1e-42, 1e-25, 1e25, 1e37])
@pytest.mark.parametrize("metric", METRICS[1:])
def test_rows_whose_length_has_no_reciprocal_in_float32(metric, size):
    points = drawn("float32", 2000, 43)
    points[::3] *= np.float32(size)
    queries = drawn("float32", 9, 43, seed=1) / 8
    assert_right(knn.Index(points, metric=metric), points, queries, metric)


@pytest.mark.parametrize(
    ("element", "metric"),
    [("float32", "cosine"), ("float32", "inner_product"), ("float16", "cosine"),
     ("uint8", "euclidean")],
)  # fmt: skip
def test_an_index_holds_its_points_and_one_set_of_codes(element, metric):
    rows = jobs.embeddings(np.random.default_rng(0), 33_000, 192)
    rows = (rows * 200 + 128 * (element == "uint8")).clip(None, 255).astype(element)
    rows[40] = 0

    def used():
        index = knn.Index(rows[3000:], metric=metric)
        index.search(rows[:3000], 10)
        for query in rows[:5]:
            index.search(query, 10)
        return index

    used()  # loads the programs
    tracemalloc.start()
    try:
        index = used()
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert rows.itemsize + 0.5 < index.nbytes / rows[3000:].size <= rows.itemsize + 1.7
    assert index.nbytes == pytest.approx(held, rel=0.06)


@pytest.mark.parametrize("element", list(TYPES)[1:])
def test_the_type_survives_changes_a_file_and_a_pickle(element, tmp_path):
    points, queries = drawn(element, 900, 5), drawn(element, 9, 5, seed=1)
    index = knn.Index(points[:300], metric="cosine")
    index.add(points[300:400].astype(np.float64))  # which that type holds too
    assert element_of(index) == element
    index.add(points[400:])  # builds it again
    index.save(tmp_path / "index")
    assert (tmp_path / "index").stat().st_size < points.nbytes + 200
    copies = [knn.Index.load(tmp_path / "index", mmap=mmap) for mmap in (False, True)]
    for each in (index, *copies, pickle.loads(pickle.dumps(index))):
        assert element_of(each) == element
        assert_right(each, points, queries, "cosine")


@pytest.mark.parametrize("element", list(TYPES)[1:])
@pytest.mark.parametrize("more", [0.3001, 1e6, -1 - 2.0**-40])
def test_adding_what_the_type_cannot_hold_widens_it(element, more, tmp_path):
    points = drawn(element, 50, 2)
    index = knn.Index(points)
    index.add([[more, 0]])
    index.save(tmp_path / "index")
    wider = np.vstack([points.astype(np.float64), [[more, 0]]])
    for each in (index, knn.Index.load(tmp_path / "index")):
        assert_right(each, wider, wider[-3:], "euclidean")


@pytest.mark.parametrize("element", ["float16", "bfloat16"])
@pytest.mark.parametrize(("value", "shown"), [(np.nan, "NaN"), (-np.inf, "-inf")])
def test_what_is_not_finite_is_refused(element, value, shown):
    points = drawn(element, 9, 3)
    points[4, 2] = value
    with pytest.raises(knn.InputError, match=f"row 4 holds {shown}, which is not finite"):
        knn.Index(points)


@pytest.mark.parametrize("metric", METRICS)
def test_a_mapped_index_holds_no_points(metric, tmp_path):
    points, queries = drawn("float32", 4000, 100), drawn("float32", 5, 100, seed=1)
    knn.Index(points, metric=metric).save(tmp_path / "index")
    index = knn.Index.load(tmp_path / "index", mmap=True, kernel="simd")
    assert_right(index, points, queries, metric)
    assert index.nbytes < points.nbytes / 4 and index.executor.memory is None
    index.add(queries)
    index.save(tmp_path / "index")  # over the file that it reads
    assert_right(index, np.vstack([points, queries]), queries, metric)
    small = knn.Index.load(tmp_path / "index", mmap=True, memory="1M")
    assert_right(small, np.vstack([points, queries]), queries, metric)


def test_each_step_of_a_large_file_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(index_file, "CHECKED_BYTES", 1000)
    points, path = drawn("float32", 1000, 5), tmp_path / "index"
    knn.Index(points).save(path)
    assert_right(knn.Index.load(path), points, points[:3], "euclidean")
    good = path.read_bytes()
    for at in range(128, len(good), 499):
        path.write_bytes(good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :])
        with pytest.raises(knn.InputError, match="damaged"):
            knn.Index.load(path)


@pytest.mark.parametrize("metric", METRICS)
def test_nearest_copies_nothing(metric):
    points, queries = drawn("float32", 40_000, 100), drawn("float32", 3, 100, seed=1)
    options = {"where": np.arange(len(points)) % 50 > 0}
    expected = knn.Index(points, metric=metric).search(queries, K, **options)
    tracemalloc.start()
    try:
        found = knn.nearest(points, queries, K, metric=metric, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(found, expected)
    assert peak < points.nbytes / 2
