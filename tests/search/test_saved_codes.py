"""A saved index keeps four-bit codes, with which a new process answers at once."""

import numpy as np
import pytest

import knn
from knn.search import saved_codes
from knn.search.launchers import sweep
from tests.support.programs import SAMPLES

N, D, K = 3000, 70, 5


@pytest.fixture(autouse=True)
def small_indexes_keep_codes(monkeypatch, device):
    monkeypatch.setattr(saved_codes, "FEWEST_SAVED_VALUES", 0)
    monkeypatch.setenv("KNN_SPECIALISE", "never")


def rows_of_many_lengths(n=N):
    """Whole numbers from a formula, so that they are the same with every NumPy."""
    cells = np.arange(n * D).reshape(n, D)
    return np.float32((cells**2 * 7919 % 10007 - 5003) * (1 + 30 * (cells[:, :1] % 3 == 0)))


def forbid_encoding(monkeypatch):
    monkeypatch.setattr(sweep, "scaled_centre", lambda points: pytest.fail("it made codes"))


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_the_codes_serve_the_loaded_index(metric, mmap, tmp_path, monkeypatch):
    rows = rows_of_many_lengths()
    index = knn.Index(rows[20:-100], metric=metric)
    index.add(rows[-100:])
    index.remove([0, 700])
    index.save(tmp_path / "index")
    forbid_encoding(monkeypatch)
    loaded = knn.Index.load(tmp_path / "index", kernel="sweep4", mmap=mmap)
    if not mmap:
        (tmp_path / "index").write_bytes(b"")
    np.testing.assert_array_equal(loaded.search(rows[:20], K), index.search(rows[:20], K))


@pytest.mark.parametrize("name", ["sweep4", "sweep8"])
@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
def test_the_codes_of_a_sample_serve_on_this_processor(metric, name, monkeypatch):
    forbid_encoding(monkeypatch)
    rows = rows_of_many_lengths(220)
    loaded = knn.Index.load(SAMPLES / f"index-v4-codes-{metric}.knn", kernel=name, mmap=True)
    expected = knn.nearest(rows[20:], rows[:20], K, metric=metric, kernel="simd")
    np.testing.assert_array_equal(loaded.search(rows[:20], K), expected)


def test_codes_of_points_that_load_in_a_narrower_type_are_not_used(tmp_path):
    """Doubles are centred, and floats are not."""
    rows = rows_of_many_lengths() + np.float32(2**23)
    index = knn.Index(np.vstack([rows[20:], rows[:1] + np.float64(0.25)]))
    index.remove([N - 20])
    index.save(tmp_path / "index")
    loaded = knn.Index.load(tmp_path / "index", kernel="sweep4")
    assert loaded[0].dtype == np.float32
    np.testing.assert_array_equal(loaded.search(rows[:20], K)[1], index.search(rows[:20], K)[1])


@pytest.mark.parametrize("place", [0.3, 0.84, 0.95])
def test_damage_to_the_points_the_measures_or_the_codes_is_found(place, tmp_path):
    knn.Index(rows_of_many_lengths(), metric="cosine").save(path := tmp_path / "index")
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1
    path.write_bytes(content)
    with pytest.raises(knn.InputError, match="damaged"):
        knn.Index.load(path, mmap=True)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_a_few_queries_need_only_the_codes_where_the_points_do_not_fit(metric, tmp_path):
    rows = np.random.default_rng(0).normal(size=(N, D)).astype(np.float32)
    index = knn.Index(rows[100:], metric=metric)
    index.save(tmp_path / "index")
    loaded = knn.Index.load(tmp_path / "index", mmap=True, memory=rows.nbytes // 2)
    for each in index, loaded:
        each.add(rows[:3])
    np.testing.assert_array_equal(loaded.search(rows[:2], K), index.search(rows[:2], K))
    assert loaded.executor.used.kernels == ["sweep4"]
    np.testing.assert_array_equal(loaded.search(rows[:100], K), index.search(rows[:100], K))


def test_single_queries_leave_only_their_own_codes():
    rows = np.random.default_rng(0).normal(size=(40_000, 96)).astype(np.float32)
    index = knn.Index(rows)
    index.search(rows[:3000], K)
    assert index.nbytes > 5 * rows.size
    for query in rows[:3]:
        index.search(query, K)
    assert index.nbytes < 4.7 * rows.size


def test_an_index_is_saved_without_codes_if_no_kernel_can_be_built(tmp_path, monkeypatch):
    def fail(programs):
        raise knn.DeviceError("the compiler has failed")

    index = knn.Index(rows := rows_of_many_lengths(), metric="cosine")
    monkeypatch.setattr(index.executor.states[0].device.programs, "build", fail)
    index.save(tmp_path / "index")
    np.testing.assert_array_equal(knn.Index.load(tmp_path / "index")[:], rows)
