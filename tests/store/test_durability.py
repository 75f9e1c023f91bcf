"""A store opens with every change that had returned, after a kill and on a full disk."""

import os
import random
import resource
import signal
import sys
import time
from itertools import count

import pytest

import knn
from tests.store.support import contents, exit_code, forked, on_disk, put, vector_of

pytestmark = pytest.mark.usefixtures("often_rewritten")
STEPS = {"executemany", "link", "replace", "fsync"}
STATEMENTS = {"PRAGMA journal_mode = WAL", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"}


def change(store, step):
    """Replaces three records, or deletes two. A change that is only half made would show."""
    if step % 4 == 3:
        store.delete([step % 7, (step + 1) % 7])
    else:
        put(store, {(step + i) % 7: 10 * step + i for i in range(3)})


def after(steps):
    """What a store holds after so many of those changes."""
    seeds = {}
    for step in range(steps):
        if step % 4 == 3:
            seeds = {id: seed for id, seed in seeds.items() if (id - step) % 7 > 1}
        else:
            seeds |= {(step + i) % 7: 10 * step + i for i in range(3)}
    return seeds


def work(path, steps, pipe):
    """Makes changes, and writes a byte for each that has returned."""
    with knn.Store(path) as store:
        for step in steps:
            change(store, step)
            os.write(pipe, b".")


def test_kills_at_random_moments(path):
    rng, done = random.Random(0), 0
    for _ in range(12):
        reading, writing = os.pipe()
        child = forked(work, path, count(done), writing)
        os.close(writing)
        with open(reading, "rb", buffering=0) as pipe:
            done += len(pipe.read(1))
            time.sleep(rng.uniform(0, 0.04))
            os.kill(child, signal.SIGKILL)
            assert exit_code(child) == -signal.SIGKILL
            done += len(pipe.read())
        assert contents(knn.Store(path)) in (after(done), after(done + 1))


def test_a_kill_after_each_step_of_making_rewriting_and_closing(tmp_path):
    """The next `close` must also finish what was begun, and leave nothing of the deleted."""

    def work_until(moment, path, pipe):
        def watch(frame, event, value):
            nonlocal moment
            is_step = event == "c_return" and value.__name__ in STEPS
            is_pragma = event == "return" and str(frame.f_locals.get("statement")) in STATEMENTS
            if (is_step or is_pragma) and (moment := moment - 1) == 0:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(watch)
        work(path, range(4), pipe)

    for moment in count(1):
        path, (reading, writing) = tmp_path / str(moment), os.pipe()
        code = exit_code(forked(work_until, moment, path, writing))
        os.close(writing)
        with open(reading, "rb") as pipe:
            done = len(pipe.read())
        with knn.Store(path) as store:
            assert contents(store) in (after(done), after(done + 1))
            store.delete([2])
        files = on_disk(path)
        for seed in {2, 11, 20} | ({1} if done > 1 else set()):
            assert vector_of(seed).tobytes() not in files and b'"seed": %d}' % seed not in files
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert moment > 20


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_change_for_which_there_is_no_room_is_refused_whole(path):
    def fill():
        store = knn.Store(path)
        put(store, {"a": 1, "b": 2})
        limit_files(100_000)
        with pytest.raises(knn.InputError, match="cannot use the store"):
            put(store, {"a": 3} | dict.fromkeys(range(3000), 4))
        assert contents(store) == {"a": 1, "b": 2}
        limit_files(resource.RLIM_INFINITY)
        put(store, {"c": 3})

    assert exit_code(forked(fill)) == 0
    assert contents(knn.Store(path)) == {"a": 1, "b": 2, "c": 3}


def test_without_room_for_a_rewrite_changes_go_on_and_close_says_so(path, caplog):
    vectors = [[id + 1.0] * 2000 for id in range(40)]

    def fill():
        store = knn.Store(path)
        limit_files(200_000)
        store.upsert(range(8), vectors[10:18])
        assert "stay in its log" in caplog.text and "cannot write" in caplog.text
        with pytest.raises(knn.InputError, match="cannot write"):
            store.close()

    with knn.Store(path) as store:
        store.upsert(range(40), vectors)
    assert exit_code(forked(fill)) == 0
    with knn.Store(path) as store:
        found = [record.vector[0] for record in store.get(range(40))]
        assert found == [*range(11, 19), *range(9, 41)]
    assert sorted(os.listdir(path)) == ["store.sqlite", "store.vectors-2"]


def test_an_index_and_its_name_reach_the_disk_before_the_log_is_emptied(path, monkeypatch):
    def fsync(file):
        status = os.fstat(file if isinstance(file, int) else file.fileno())
        synced[status.st_ino] = store._reader.state().logged

    synced, store = {}, knn.Store(path)
    monkeypatch.setattr(os, "fsync", fsync)
    put(store, dict.fromkeys(range(8), 0))
    assert synced == {path.stat().st_ino: 1, (path / "store.vectors-1").stat().st_ino: 1}
    assert store._folder.writer.run("PRAGMA synchronous") == [(2,)]  # FULL
