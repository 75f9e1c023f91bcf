"""What goes into a store comes out of it, and bad input changes nothing."""

import datetime
import sys

import numpy as np
import pytest

import knn
from knn.store import folder
from tests.store.support import D, contents, put, vector_of
from tests.support.truth import check, true_distances

ONE, TWO = np.ones((1, D)), np.ones((2, D))


def test_a_new_store_gives_no_hits_and_then_fewer_than_k(store):
    assert (len(store), store.get(["a"]), "a" in store) == (0, [], False)
    assert (store.search(ONE[0], 3), store.search(TWO, 3, where={"a": 1})) == ([], [[], []])
    store.upsert([], [])
    store.delete(["a"])
    store.upsert(["a"], ONE)
    assert store.search(ONE[0], 3) == [("a", 0, {})] and "a" in store
    store.delete(["a", "a", "b"])
    assert store.search(ONE[0], 3) == [] and len(store) == 0


def test_random_changes_leave_what_a_dict_would_hold(store, often_rewritten):
    rng, expected = np.random.default_rng(0), {}
    for step in range(40):
        ids = rng.choice(30, rng.integers(1, 6), replace=False).tolist()
        if rng.random() < 0.3:
            store.delete(ids)
            expected = {id: seed for id, seed in expected.items() if id not in ids}
        else:
            put(store, new := {id: 100 * step + id for id in ids})
            expected |= new
        if rng.random() < 0.5:
            assert contents(store) == expected


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_hits_are_the_nearest_among_saved_and_logged_records(path, metric, monkeypatch):
    monkeypatch.setattr(folder, "CHANGE_BYTES", 24)  # so that the log is read in several parts
    points, queries = np.split(np.random.default_rng(1).normal(size=(205, D)).astype("f4"), [200])
    with knn.Store(path, metric=metric) as store:
        store.upsert(range(150), -points[:150])
    with knn.Store(path) as store:
        store.upsert(np.arange(200), points)
        hits = store.search(queries, 5)
        assert store.search(queries[2].tolist(), 5) == hits[2]
    found = [[[getattr(hit, name) for hit in own] for own in hits] for name in ("distance", "id")]
    check((np.array(found[0]), np.array(found[1])), true_distances(points, queries, metric))


def test_inner_product_puts_the_largest_first():
    store = knn.Store(metric="inner_product")
    store.upsert(["short", "long", "back"], [ONE[0], 2 * ONE[0], -ONE[0]])
    assert [hit[:2] for hit in store.search(ONE[0], 9)] == [
        ("long", 12),
        ("short", 6),
        ("back", -6),
    ]


def test_ids_and_metadata_come_back_as_they_were_given(path):
    ids = [7, "7", "", "a\0b", "a", "\udc80", "é", "e\u0301", "'; --", -1, 2**70, 2**70 + 1]
    fields = {"": None, "\0\udc80": [1, 1.0, True, {"a": []}], "n": 2**70 + 1, "x": 0.1 + 0.2}
    with knn.Store(path) as store:
        store.upsert(ids, np.ones((len(ids), D)), [fields] * len(ids))
    with knn.Store(path) as store:
        records = store.get([*ids[::-1], "none"])
        assert [record.id for record in records] == ids[::-1]
        assert {repr(record.metadata) for record in records} == {repr(fields)}
        assert [hit.id for hit in store.search(ONE[0], 99)] == ids  # ties go to the earlier


def test_numpys_values_are_taken_as_pythons(store):
    fields = {"a": np.int8(3), "b": np.arange(2), "c": (np.float32(0.5), np.True_)}
    store.upsert(np.array(["x"]), ONE, [fields])
    store.upsert(np.array([5], np.uint64), ONE)
    assert repr(store.get(["x"])[0].metadata) == "{'a': 3, 'b': [0, 1], 'c': [0.5, True]}"
    assert 5 in store


@pytest.mark.parametrize(
    ("dtype", "kept"),
    [(None, np.float32(100.3)), ("f8", 100.3), (np.float16, 100.3125), ("bfloat16", 100.5),
     ("int8", 100)],
)  # fmt: skip
def test_a_store_keeps_its_type(path, dtype, kept):
    with knn.Store(path, dtype=dtype) as store:
        store.upsert(["saved"], ONE * 100.3)
    with knn.Store(path, dtype=dtype) as store, knn.Store(path) as other:
        other.upsert(["logged"], ONE * 100.3)
        assert [record.vector.tolist() for record in store.get(["saved", "logged"])] == [
            [float(kept)] * D
        ] * 2


ENDLESS = {}
ENDLESS["a"] = ENDLESS
BAD_CHANGES = {
    "each vector must have 6 values, not 5": (["a", "c"], TWO[:, :5]),
    "row 1 holds NaN": (["a", "c"], [ONE[0], ONE[0] * np.nan]),
    "row 0 holds 1e\\+40": (["a"], ONE * 1e40),
    "all of one length": (["a", "c"], [[1] * D, [1]]),
    "2-D array": (["a"], ONE[0]),
    "the id 'a' is given more than once": (["a", "a"], TWO),
    "1 ids, 2 vectors": (["a"], TWO),
    "0 ids, 2 vectors": ([], TWO),
    "2 vectors and 1 metadata": (["a", "c"], TWO, [{}]),
    "ids must be a list": ("ac", TWO),
    "an id must be text or a whole number, not float": (["a", 1.0], TWO),
    "not bool": (["a", np.True_], TWO),
    "not NoneType": (["a", None], TWO),
    r"metadata\[0\] must be a dict, not str": (["a"], ONE, {"a": 1}),
    r"metadata\[1\] must be a dict": (["a", "c"], TWO, [{}, "text"]),
    r"JSON cannot hold metadata\[1\].*date": (["a", "c"], TWO, [{}, {"a": datetime.date.min}]),
    "JSON cannot hold.*datetime64": (["a"], ONE, [{"a": np.datetime64(1, "ns")}]),
    "JSON cannot hold.*float": (["a"], ONE, [{"a": [np.nan]}]),
    "the key 1 is not text": (["a"], ONE, [{"a": [{1: 2}]}]),
    "JSON cannot hold.*recursion": (["a"], ONE, [ENDLESS]),
}


def test_a_bad_change_names_its_cause_and_changes_nothing(store):
    put(store, {"a": 1, "b": 2})
    for cause, arguments in BAD_CHANGES.items():
        with pytest.raises(knn.InputError, match=cause):
            store.upsert(*arguments)
    for ids in "ab", ["a", 1.5], None:
        with pytest.raises(knn.InputError):
            store.delete(ids)
    assert contents(store) == {"a": 1, "b": 2}


@pytest.mark.parametrize("seeds", [{}, {"a": 1, "b": 2}], ids=["empty", "not empty"])
def test_a_bad_search_is_refused(store, seeds):
    put(store, seeds)
    for query, k in [
        (ONE * np.nan, 1),
        (ONE, 0),
        (ONE, 1.5),
        ("text", 1),
        (None, 1),
        ([[1], []], 1),
    ]:
        with pytest.raises(knn.InputError):
            store.search(query, k)


def test_a_store_refuses_another_metric_or_type(path):
    for options in {"metric": "cosin"}, {"metric": "hamming"}, {"dtype": "int32"}:
        with pytest.raises(knn.InputError):
            knn.Store(path, **options)
    assert not path.exists()
    knn.Store(path, metric="euclidean").close()
    for options in {"metric": "cosine"}, {"dtype": "float16"}:
        with pytest.raises(knn.InputError, match="the store is euclidean and float32"):
            knn.Store(path, **options)


def test_a_closed_store_says_so(store):
    put(store, {"a": 1})
    store.close()
    store.close()
    for call in len, contents, lambda store: put(store, {"b": 2}):
        with pytest.raises(knn.InputError, match="the store is closed"):
            call(store)


def test_a_relative_path_outlasts_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with knn.Store("a/b [1]?") as store:
        monkeypatch.chdir("a")
        put(store, {"a": 1})
    with knn.Store("b [1]?") as store:
        assert contents(store) == {"a": 1}


def test_a_change_that_ctrl_c_stops_is_whole_or_absent(store):
    """The interruption comes as each of the store's functions, or the index's, returns."""

    def interrupt(frame, event, value):
        nonlocal left
        names = "add", "remove", "_read_log", "_add", "insert", "run", "select"
        is_ours = frame.f_globals["__name__"].startswith("knn.") and frame.f_code.co_name in names
        if event == "return" and is_ours and (left := left - 1) == 0:
            raise KeyboardInterrupt

    put(store, {"a": 0, "b": 0})
    for seed in range(1, 1000):
        left, before = seed, contents(store)
        sys.setprofile(interrupt)
        try:
            put(store, {"a": seed, "b": seed})
            store.search(vector_of(seed), 1, where={"seed": seed})
            break
        except KeyboardInterrupt:
            is_made = len(store.search(ONE[0], 5, where={"seed": seed})) == 2
            assert contents(store) == ({"a": seed, "b": seed} if is_made else before)
        finally:
            sys.setprofile(None)
    assert 20 < seed < 999
