"""Threads, processes and forked children share a store."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import knn
from tests.store.support import D, contents, exit_code, forked, on_disk, put, vector_of

pytestmark = pytest.mark.usefixtures("often_rewritten")
UNREAPED = os.WEXITED | os.WNOHANG | os.WNOWAIT


def check_one_state(store):
    """Every change gives the records 0, 1 and 2 one seed, so a search must see them alike."""
    hits = store.search(np.ones(D), 10, where={"seed": {"$gte": 0}})
    ((distance, seed),) = {(hit.distance, hit.metadata["seed"]) for hit in hits}
    vector = vector_of(seed)
    assert sorted(hit.id for hit in hits) == [0, 1, 2]
    assert distance == pytest.approx(1 - vector.sum() / np.linalg.norm(vector) / D**0.5, abs=1e-5)
    return seed


def write(store, seeds):
    for seed in seeds:
        put(store, dict.fromkeys(range(3), seed))


def read_while(store, is_written):
    seen = []
    while is_written():
        seen.append(check_one_state(store))
    assert seen == sorted(seen) and check_one_state(store) == 20


def test_searches_see_one_state_while_a_thread_writes(store):
    write(store, [0])
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write, store, range(1, 21))
        readers = [pool.submit(read_while, store, lambda: not writer.done()) for _ in range(2)]
        for each in writer, *readers:
            each.result()


def test_searches_see_one_state_while_a_process_writes(path):
    with knn.Store(path) as store:
        write(store, [0])
        child = forked(write, store, range(1, 21))
        read_while(store, lambda: not os.waitid(os.P_PID, child, UNREAPED))
        assert exit_code(child) == 0


def test_a_search_does_not_wait_for_a_rewrite(path, monkeypatch):
    def save(index, file, save=knn.Index.save):
        with ThreadPoolExecutor() as pool:
            seen.append(pool.submit(check_one_state, store).result(timeout=100))
        save(index, file)

    seen, store = [], knn.Store(path)
    monkeypatch.setattr(knn.Index, "save", save)
    write(store, [0, 1])
    assert seen == [1]


def test_a_rewrite_keeps_the_old_index_for_a_search_that_has_begun(path):
    with knn.Store(path) as store, knn.Store(path) as late, ThreadPoolExecutor() as pool:
        write(store, [0, 1])
        with late._reader.transaction() as state:
            writer = pool.submit(write, store, [2, 3])
            while store._reader.state().generation == state.generation:
                os.sched_yield()
            assert wait([writer], timeout=0.1).not_done
            assert (late._folder.replica.index(state)[:] == vector_of(1)).all()
        writer.result()
        assert check_one_state(late) == 3 and not (path / "store.vectors-1").exists()


def test_workers_that_make_one_store_together_lose_nothing(path):
    def worker(number):
        os.read(gate, 1)
        with knn.Store(path) as store:
            for id in range(number, 40, 4):
                put(store, {id: id, "shared": id})
                assert id in store

    gate, opener = os.pipe()
    children = [forked(worker, number) for number in range(4)]
    os.write(opener, b"....")
    assert [exit_code(child) for child in children] == [0] * 4
    with knn.Store(path) as store:
        held = contents(store)
    assert held.pop("shared") >= 36 and held == {id: id for id in range(40)}


def test_children_outlive_the_store_that_their_parent_opened(path):
    """As under gunicorn with `preload`. A child's lock must stop the parent's `close`."""

    def worker():
        put(store, {"first": 2})
        os.write(to_parent, b".")
        os.read(from_parent, 1)
        put(store, {"second": 3})
        os._exit(0)  # without `close`

    store = knn.Store(path)
    put(store, {"parent": 1})
    assert contents(store) == {"parent": 1}
    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
    child = forked(worker)
    os.close(to_parent)
    os.read(from_child, 1)
    assert contents(store) == {"parent": 1, "first": 2}
    store.close()
    os.write(to_child, b".")
    assert exit_code(child) == 0
    assert contents(knn.Store(path)) == {"parent": 1, "first": 2, "second": 3}


def test_a_fork_while_threads_are_at_work(store):
    def busy(call):
        while not has_ended.is_set():
            call()

    def child():
        check_one_state(store)
        write(store, [7])
        check_one_state(store)

    has_ended = threading.Event()
    write(store, [0])
    with ThreadPoolExecutor() as pool:
        calls = lambda: write(store, [1]), lambda: check_one_state(store)
        threads = [pool.submit(busy, call) for call in calls]
        codes = [exit_code(forked(child)) for _ in range(4)]
        has_ended.set()
    assert codes == [0] * 4 and [thread.result() for thread in threads] == [None] * 2


def test_close_purges_while_another_process_has_the_store_open(path):
    def delete_and_look():
        os.read(gate, 1)
        store.delete(["secret"])
        store.close()
        files = on_disk(path)
        assert b"secret" not in files and vector_of(1).tobytes() not in files

    with knn.Store(path) as store:
        gate, opener = os.pipe()
        child = forked(delete_and_look)
        put(store, {"secret": 1, "other": 2})
        assert "secret" in store
        os.write(opener, b".")
        assert exit_code(child) == 0 and contents(store) == {"other": 2}


def test_a_rewrite_that_comes_second_spares_the_index_of_a_third(path):
    with knn.Store(path) as store:
        seen = store._reader.state()
        write(store, [0, 1])
        (path / "store.vectors-2").touch()
        store._folder._rewrite(path, seen)
        assert (path / "store.vectors-2").exists() and check_one_state(store) == 1
