"""What the sparse index takes, what it refuses, and what it stores."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import knn
from knn.sparse import inverted, launches
from tests.sparse.test_exact import documents, with_random_values
from tests.support.faults import python
from tests.support.programs import SAMPLES

POINTS = np.array([[0, 0, 0], [3, 0, 4], [6, 0, 8], [0, 1, 0]])
QUERY, ANSWER = [[3, 0, 0]], [[[3, np.float32(10**0.5), 4]], [[0, 3, 1]]]
FORMATS = "csr", "csc", "coo", "lil", "dok", "dia", "bsr"


@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("form", FORMATS)
def test_every_format(form, kind):
    make = getattr(sparse, f"{form}_{kind}")
    distances, rows = knn.SparseIndex(make(POINTS)).search(make(np.array(QUERY)), 3)
    np.testing.assert_array_equal((distances, rows), ANSWER)
    assert (distances.dtype, rows.dtype) == (np.float32, np.int64)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "i8", "u8", "f4", "f8", "g"])
def test_every_real_type(dtype):
    points = POINTS.astype(dtype)
    found = knn.nearest(sparse.csr_array(points), QUERY, 4)
    np.testing.assert_equal(found, knn.nearest(points.astype(float), QUERY, 4, kernel="naive"))


def test_one_query_may_be_one_dimensional_or_dense():
    index = knn.SparseIndex(sparse.csr_array(POINTS))
    for query in (QUERY[0], sparse.coo_array(np.array(QUERY[0]))):
        is_flat = np.ndim(query) == 1  # an old SciPy has no such array
        np.testing.assert_array_equal(
            index.search(query, 3), np.array(ANSWER)[:, 0 if is_flat else ...]
        )
    assert (len(index), repr(index)) == (4, "<knn.SparseIndex of 4 × 3 points, euclidean>")


@pytest.mark.parametrize("length", [3, 17, 100, 5000])
@pytest.mark.parametrize("repeats", [False, True])
def test_unsorted_repeated_and_zero_entries_stay_as_they_are(length, repeats):
    rng, n, d = np.random.default_rng(0), 40, 2 * length
    columns = np.concatenate([rng.choice(d, length, repeats) for _ in range(n)])
    values = rng.integers(-2, 3, n * length).astype(np.float32)
    matrix = sparse.csr_array((values.copy(), columns.copy(), length * np.arange(n + 1)), (n, d))
    matrix.has_canonical_format = True  # as it is after a user has edited the arrays
    tidy = sparse.csr_array(matrix.toarray())
    np.testing.assert_equal(knn.nearest(matrix, matrix, 5), knn.nearest(tidy, tidy, 5))
    np.testing.assert_equal((matrix.data, matrix.indices), (values, columns))


def test_the_points_are_copied():
    points = sparse.csr_array(POINTS.astype(np.float32))
    index = knn.SparseIndex(points)
    points.data[:], points.indices[:], points.indptr[:] = 9, 0, 0
    for each in (index, pickle.loads(pickle.dumps(index))):
        np.testing.assert_array_equal(each.search(QUERY, 3), ANSWER)


@pytest.mark.parametrize("d", [10**7, 2**62])
def test_unused_columns_cost_nothing(d, tmp_path):
    narrow = documents(2000, 10_000)
    columns = narrow.indices.astype(np.int64) * (d // 10_000)
    wide = sparse.csr_array((narrow.data, columns, narrow.indptr), (2000, d))
    knn.SparseIndex(wide).save(tmp_path / "wide")
    np.testing.assert_equal(
        knn.SparseIndex.load(tmp_path / "wide").search(wide, 3), knn.nearest(narrow, narrow, 3)
    )
    tracemalloc.start()
    knn.nearest(wide, wide, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250 * wide.nnz


def test_a_build_in_many_parts_and_launches_with_a_table_that_grows(monkeypatch):
    points = with_random_values(documents(3000), "normal")[:, np.arange(300)[::-1]]
    expected = knn.nearest(points, None, 5)
    monkeypatch.setattr(type(launches.cpu_for(None)), "cores", 5)
    monkeypatch.setattr(launches, "ENTRIES_PER_LAUNCH", 999)
    monkeypatch.setattr(inverted, "FIRST_TERMS", 3)
    np.testing.assert_equal(knn.nearest(points, None, 5), expected)


def test_no_points_no_entries_and_no_queries():
    nothing, blank = sparse.csr_array((0, 3)), sparse.csr_array((2, 3))
    assert knn.SparseIndex(nothing).search(blank, 2, max_distance=1)[1].tolist() == [[-1, -1]] * 2
    assert knn.SparseIndex(nothing).search_radius(None, 1)[2].tolist() == [0]
    assert knn.SparseIndex(blank).search(nothing, 2)[1].shape == (0, 2)
    assert knn.nearest(blank, blank, 2, metric="cosine")[0].tolist() == [[1, 1]] * 2


def damaged(**arrays):
    matrix = sparse.csr_array(POINTS)
    for name, values in arrays.items():
        setattr(matrix, name, np.array(values))
    return matrix


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (damaged(data=[1, 1, 1, np.nan, 1]), {}, r"row 2 holds NaN, .* not finite \(column 2\)"),
        (damaged(data=[1e39, 1, 1, 1, 1]), {}, "row 1 holds 1e.39, which is too large"),
        (damaged(data=[1j] * 5), {}, "real numbers, not complex128"),
        (damaged(indices=[0, 2, 0, 3, 1]), {}, "outside its 3 columns"),
        (damaged(indices=[0, 2, 0, -1, 1]), {}, "outside its 3 columns"),
        (damaged(indptr=[0, 4, 2, 4, 5]), {}, "damaged"),
        (damaged(indptr=[0, 0, 2, 4, 6]), {}, "damaged"),
        (damaged()[:, :2], {}, "queries have 3 columns, but the points have 2"),
        (damaged()[:2], {}, "k must be between 1 and the number of points, 2"),
        (damaged(), {"metric": "manhattan"}, "choose euclidean, cosine, inner_product"),
        (damaged(), {"metric": "inner_product", "max_distance": 1}, "needs a distance"),
        (damaged(), {"where": [4]}, "there is no row 4"),
        (damaged(), {"groups": (0, 0)}, "sparse rows take no"),
    ],
)
def test_refusals(points, options, message):
    with pytest.raises(knn.InputError, match=message):
        knn.nearest(points, QUERY, 3, **options)


def test_a_gpu_leaves_the_search_to_the_cpu(gpu):
    index = knn.SparseIndex(sparse.csr_array(POINTS), device=gpu.address)
    np.testing.assert_array_equal(index.search(QUERY, 3), ANSWER)
    assert index._inverted.device.target.kind == "cpu"


def test_a_result_beyond_the_memory_is_refused():
    with pytest.raises(knn.InputError, match="the result needs"):
        knn.nearest(documents(9000), None, 10**8, max_distance=1)


def test_each_class_names_the_other(tmp_path):
    with pytest.raises(knn.InputError, match=r"knn\.SparseIndex"):
        knn.Index(sparse.csr_array(POINTS))
    with pytest.raises(knn.InputError, match=r"knn\.SparseIndex\.load"):
        knn.Index.load(SAMPLES / "sparse-v4.knn")
    with pytest.raises(knn.InputError, match=r"knn\.Index\.load"):
        knn.SparseIndex.load(SAMPLES / "index-v4.knn")


@pytest.mark.parametrize(
    "points", [POINTS.astype("f4"), POINTS / 3, POINTS * (2**58 + 1), 0 * POINTS]
)
def test_saving_and_pickling_keep_every_digit(points, tmp_path):
    index = knn.SparseIndex(sparse.csr_array(points))
    index.save(tmp_path / "saved")
    for each in (knn.SparseIndex.load(tmp_path / "saved"), pickle.loads(pickle.dumps(index))):
        np.testing.assert_equal(each.search(points, 4), index.search(points, 4))
        assert not each.search(points, 1)[0].any()


def test_what_was_stored_still_opens():
    """The samples hold POINTS under the cosine metric."""
    pickled = (SAMPLES / "pickles-v4" / "sparse-index.pickle").read_bytes()
    for index in (knn.SparseIndex.load(SAMPLES / "sparse-v4.knn"), pickle.loads(pickled)):
        distances, rows = index.search(QUERY, 4)
        assert rows.tolist() == [[1, 2, 0, 3]]
        np.testing.assert_allclose(distances, [[0.4, 0.4, 1, 1]], rtol=1e-7)


def test_a_damaged_file_is_refused(tmp_path):
    content = (SAMPLES / "sparse-v4.knn").read_bytes()
    for broken in (content[:-9], content[:-20] + b"\xff" + content[-19:]):
        (tmp_path / "saved").write_bytes(broken)
        with pytest.raises(knn.InputError, match="damaged"):
            knn.SparseIndex.load(tmp_path / "saved")


def test_it_imports_and_loads_without_scipy():
    code = f"""
import sys
sys.modules["scipy"] = None
import knn
print(knn.SparseIndex.load({str(SAMPLES / "sparse-v4.knn")!r}).search(None, 1)[1].ravel())
"""
    assert python(code) == "[1 2 1 0]\n"


def test_a_long_search_takes_many_launches_so_that_ctrl_c_is_heard(monkeypatch):
    index, done = knn.SparseIndex(documents(200_000)), []

    def interrupted(device, launch, outputs, **inputs):
        launches.run(device, launch, outputs, **inputs)
        done.append(int(outputs["next_tile"][0]) * inputs["tile"] / inputs["workers"])
        raise KeyboardInterrupt

    monkeypatch.setattr(inverted, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        index.search(None, 5)
    assert 0 < done[0] < 10_000
