"""A store's files: what leaves them, what is refused, and what earlier releases wrote."""

import os
import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import knn
from knn.store import database
from tests.store.support import D, contents, on_disk, put, vector_of
from tests.support.faults import python
from tests.support.programs import SAMPLES


def test_deleted_and_replaced_records_leave_the_files(path):
    """So many records of mixed sizes make SQLite move cells, which leaves copies in its pages."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3000, D)).astype(np.float32)
    ids = [f"id{n:05}" for n in rng.permutation(3000)]
    fields = [{"text": f"<{n:05}>" * rng.choice([1, 3, 20, 900], p=[0.4, 0.3, 0.29, 0.01])}
              for n in range(3000)]  # fmt: skip
    with knn.Store(path) as store:
        for part in slice(2900), slice(2900, None):  # the last stay in the log
            store.upsert(ids[part], vectors[part], fields[part])
        gone = rng.permutation(3000)[:2000].tolist()
        store.delete(ids[n] for n in gone[:1900])
        store.upsert([ids[n] for n in gone[1900:]], np.ones((100, D)))
    files, kept = on_disk(path), set(range(3000)) - set(gone)
    assert {int(n) for n in re.findall(rb"<(\d{5})>", files)} == kept
    assert set(re.findall(rb"id\d{5}", files)) == {ids[n].encode() for n in [*kept, *gone[1900:]]}
    assert {n for n in range(3000) if vectors[n].tobytes() in files} == kept


def test_a_small_change_rewrites_nothing_and_a_large_one_empties_the_log(path):
    with knn.Store(path) as store:
        store.upsert(range(2000), np.ones((2000, 100)))
        assert (path / "store.vectors-1").exists()
    assert (path / "store.sqlite").stat().st_size < 2000 * 100
    with knn.Store(path) as store:
        store.upsert(["new"], np.ones((1, 100)))
    assert sorted(os.listdir(path)) == ["store.sqlite", "store.vectors-1"]
    with knn.Store(path) as store:
        store.delete(["new"])
    before = on_disk(path)
    knn.Store(path).close()
    assert on_disk(path) == before and not (path / "store.vectors-1").exists()


@pytest.fixture
def seeds(path):
    """Makes a closed store with a saved index and a change in its log."""
    with knn.Store(path) as store:
        put(store, {f"id{n}": 1000 + n for n in range(200)})
    with knn.Store(path) as store:
        put(store, {"late": 1200})
        return contents(store)


def swap(file, old, new):
    content = file.read_bytes()
    assert old in content
    file.write_bytes(content.replace(old, new))


def execute(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(statement)


SQLITE, INDEX = "store.sqlite", "store.vectors-1"
DAMAGE = [
    (SQLITE, os.remove, "damaged: this file is missing or empty"),
    (SQLITE, lambda file: os.truncate(file, 0), "damaged: this file is missing or empty"),
    (SQLITE, lambda file: os.truncate(file, 9000), "damaged: database disk image is malformed"),
    (SQLITE, lambda file: swap(file, b"SQLite", b"sQLite"), "damaged: file is not a database"),
    (SQLITE, lambda file: swap(file, b": 1007}", b": 1008}"), "row 7 of the table records fails"),
    (SQLITE, lambda file: swap(file, b'"id7"', b'"id-"'), "row 7 of the table records fails"),
    (SQLITE, lambda file: swap(file, b'"cosine"', b'"cosind"'), "table state fails its checksum"),
    (SQLITE, lambda file: swap(file, vector_of(1200).tobytes(), bytes(24)), "table changes fails"),
    (SQLITE, lambda file: execute(file, "DELETE FROM changes"), "table changes is missing"),
    (SQLITE, lambda file: execute(file, "DELETE FROM records WHERE number = 3"), "is missing"),
    (SQLITE, lambda file: execute(file, "DROP TABLE state"), "no such table: state"),
    (INDEX, os.remove, "No such file.*store.vectors-1"),
    (INDEX, lambda file: os.truncate(file, 500), "damaged or cut short"),
    (INDEX, lambda file: swap(file, vector_of(1003).tobytes(), bytes(24)), "damaged"),
    (INDEX, lambda file: knn.Index(np.ones((9, D), "f4")).save(file), "belongs to another store"),
]


@pytest.mark.parametrize(("name", "harm", "cause"), DAMAGE, ids=range(len(DAMAGE)))
def test_damage_is_refused_with_its_cause(path, seeds, name, harm, cause):
    harm(path / name)
    for _ in range(2):  # the first try must not have hidden it
        with pytest.raises(knn.InputError, match=cause) as raised:
            contents(knn.Store(path))
        assert str(path) in str(raised.value)


def misspell(content, page, at):
    content[at + 1] += 1


def turn_into_text(content, page, at):
    content[at - 2] += 1  # the id's type and length, in the cell's header


def drop_the_last_cell(content, page, at):
    content[page + 4] -= 1  # the low byte of the page's number of cells


def repeat_a_cell(content, page, at):
    content[page + 8 : page + 10] = content[page + 10 : page + 12]  # the first two cells' offsets


def harm_the_page(file, cell, harm):
    content = bytearray(file.read_bytes())
    at = content.index(cell)
    harm(content, at - at % 8192, at)
    file.write_bytes(content)


@pytest.mark.parametrize("harm", [misspell, turn_into_text, drop_the_last_cell, repeat_a_cell])
def test_a_damaged_index_of_ids_hides_no_record(path, seeds, harm):
    harm_the_page(path / SQLITE, b'"id7"\x07', harm)  # in that index, an id's number follows it
    store, vectors = knn.Store(path), np.ones((len(seeds), D))
    for call in store.get, store.delete, lambda ids: store.upsert(ids, vectors):
        with pytest.raises(knn.InputError, match=r"damaged: .* fails its checksum"):
            call(list(seeds))


@pytest.mark.parametrize("harm", [drop_the_last_cell, repeat_a_cell])
def test_a_damaged_table_hides_no_record_from_a_filter(path, seeds, harm):
    harm_the_page(path / SQLITE, b'"id7"{', harm)
    with pytest.raises(knn.InputError, match=r"damaged: .* fails its checksum"):
        knn.Store(path).search(np.ones(D), 1000, where={"seed": {"$gte": 0}})


def test_a_file_is_no_folder(tmp_path):
    (file := tmp_path / "index.knn").write_text("mine")
    with pytest.raises(knn.InputError, match="File exists"):
        knn.Store(file)
    assert file.read_text() == "mine"


def test_a_later_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(database, "VERSION", b"2")
        knn.Store(path).close()
    with pytest.raises(knn.InputError, match="the store has format 2: upgrade knn"):
        knn.Store(path)


def test_the_sample_of_version_1(path):
    """It has a saved index with a removed row, and a log with an upsert and a deletion."""
    shutil.copytree(SAMPLES / "store-v1", path)
    with knn.Store(path, metric="euclidean", dtype="float16") as store:
        assert store.search([0] * D, 5) == [
            ("a", 1, {"year": 2024, "tags": ["x", "y"]}),
            (7, 2, {}),
            ("é", 5, {"year": 2020.5}),
        ]
        assert [hit.id for hit in store.search([0] * D, 5, where={"tags": "y"})] == ["a"]
        store.upsert(["new"], [[0.1] * D])
    with knn.Store(path) as store:
        vectors = [record.vector.tolist() for record in store.get(["é", "new"])]
        assert vectors == [[3, 4, 0, 0, 0, 0], [float(np.float16(0.1))] * D]


def test_a_store_may_be_closed_as_python_exits(path):
    code = f"""
import atexit, numpy as np, knn, knn.arrays
knn.arrays.VALUES_PER_THREAD = 1  # as for a large store
store = knn.Store({str(path)!r})
store.upsert(["secret", "other"], np.eye(2, 6))
store.delete(["secret"])
atexit.register(store.close)
"""
    python(code)
    assert b"secret" not in on_disk(path) and (path / INDEX).exists()
