"""A filter keeps the records that a plain reading of it would, and a mistake in it is refused."""

import operator
import random

import numpy as np
import pytest

import knn
from knn.store import filters
from tests.store.support import D

QUERY = np.ones(D)
VALUES = [
    0, -0.0, 1, 1.0, 1.5, -3, 2**53 - 1, 2**53, 2**53 + 1, float(2**53), -(2**53) - 1, 10**400,
    1e300, True, False, None, "", "1", "a", "A", "a\0", "a ", "é", "2024-01-31", "$gt", "%",
]  # fmt: skip
ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def filled(store, metadata, first=0):
    store.upsert(range(first, first + len(metadata)), np.ones((len(metadata), D)), metadata)
    return store


def kept(store, where):
    return sorted(hit.id for hit in store.search(QUERY, 1000, where=where))


def passes(fields, where):
    """The manual's rules, for one record."""
    ((key, test),) = where.items()
    if key in ("$and", "$or"):
        return (all if key == "$and" else any)(passes(fields, each) for each in test)
    ((name, operand),) = test.items()
    own = fields.get(key, [])
    own = own if isinstance(own, list) else [own]
    operands = operand if name in ("$in", "$nin") else [operand]
    compare = ORDERS.get(name, operator.eq)
    holds = any(
        compare(a, b)
        for a in own
        for b in operands
        if type(a) is type(b) or {type(a), type(b)} == {int, float}
    )
    return holds != (name in ("$ne", "$nin"))


def random_fields(rng):
    choices = [*VALUES, *VALUES, rng.sample(VALUES, 3), [], {"a": 1}, [[1]]]
    return {field: rng.choice(choices) for field in "xy" if rng.random() < 0.9}


def random_filter(rng, depth=2):
    if depth and rng.random() < 0.3:
        return {rng.choice(["$and", "$or"]): [random_filter(rng, depth - 1) for _ in range(2)]}
    name = rng.choice(["$eq", "$ne", "$in", "$nin", *ORDERS])
    operand = rng.choice([v for v in VALUES if name not in ORDERS or type(v) in (int, float, str)])
    operand = rng.sample(VALUES, rng.randrange(5)) if name in ("$in", "$nin") else operand
    return {rng.choice("xyxyz"): {name: operand}}


@pytest.mark.parametrize("few", [0, 3, 256])
def test_random_filters_on_changing_records(few, monkeypatch):
    monkeypatch.setattr(filters, "FEW_NUMBERS", few)
    monkeypatch.setattr(filters, "RECORDS_AT_ONCE", 7)
    rng, store, expected = random.Random(few), knn.Store(), {}
    for _ in range(6):
        first, metadata = rng.randrange(60), [random_fields(rng) for _ in range(25)]
        filled(store, metadata, first).delete([gone := rng.randrange(first, first + 25)])
        expected |= enumerate(metadata, first)
        del expected[gone]
        for where in (random_filter(rng) for _ in range(40)):
            assert kept(store, where) == sorted(i for i in expected if passes(expected[i], where))


def test_the_short_forms(store):
    filled(store, [{"year": 2019 + i, "kind": "ab"[i % 2]} for i in range(6)])
    assert kept(store, {"year": 2020}) == kept(store, {"year": np.int64(2020)}) == [1]
    assert kept(store, {"year": {"$gt": 2019, "$lte": 2023}, "kind": "a"}) == [2, 4]
    assert kept(store, {"year": {"$in": (2019, 2024)}}) == [0, 5]
    assert kept(store, {}) == [0, 1, 2, 3, 4, 5]


def test_a_filter_comes_before_the_search(store):
    points = np.random.default_rng(0).normal(size=(100, D))
    store.upsert(range(100), points, [{"rank": i} for i in range(100)])
    everything = store.search(points[:2], 100)
    expected = [[hit for hit in hits if hit.id >= 90][:3] for hits in everything]
    assert store.search(points[:2], 3, where={"rank": {"$gte": 90}}) == expected


def test_keys_and_values_stay_data(store):
    words = ["a", "a.b", "a[0]", "a\0b", '"', "'", "\\", "%", "_", "?", "", "\udc80", "a$"]
    words += ["x' OR '1'='1", '") OR 1=1; DROP TABLE records; --']
    filled(store, [{word: "v", "f": word} for word in words] + [{"a": {"b": "v"}, "f": "$ne"}])
    for id, word in enumerate(words):
        assert kept(store, {word: "v"}) == kept(store, {"f": word}) == [id]
    assert kept(store, {"f": "$ne"}) == [len(words)]


MISTAKES = [
    {"a": {"$regex": "x"}}, {"a": {"$eq": 1, "$exists": True}}, {"a": {"gte": 1}}, {"a": {}},
    {"$not": {"a": 1}}, {"$nor": [{"a": 1}]}, {"$eq": 1}, {"a": {"$and": [{"$gt": 1}]}},
    {"$or": [{"a": 1}, {"a": {"$like": 1}}]}, {"b": 9, "a": {"$EQ": 1}},
    {"$and": []}, {"$or": []}, {"$or": [{}]}, {"$or": {"a": 1}}, {"$and": [None]},
    {"a": [1]}, {"a": {"$in": 1}}, {"a": {"$nin": "text"}}, {"a": {"$in": [[1]]}},
    {"a": {"$ne": [1]}}, {"a": {"$gt": None}}, {"a": {"$lt": True}}, {"a": np.nan},
    {1: 1}, [{"a": 1}], [], "", "a = 1", False, lambda fields: True,
]  # fmt: skip


@pytest.mark.parametrize("metadata", [[], [{"a": 1}]], ids=["empty", "not empty"])
def test_a_mistake_is_never_ignored(metadata):
    store = filled(knn.Store(), metadata)
    for where in MISTAKES:
        with pytest.raises(knn.InputError):
            store.search(QUERY, 1, where=where)
    with pytest.raises(knn.InputError, match=r"'\$regex'"):
        store.search(QUERY, 1, where=MISTAKES[0])
