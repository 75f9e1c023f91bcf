"""What the store's tests share: records that say what their vector is, and forked children."""

import os
import signal
import traceback

import numpy as np

D = 6


def vector_of(seed):
    return np.random.default_rng(seed).normal(size=D).astype(np.float32)


def put(store, seeds):
    """Upserts a record for each id in a dict. Its metadata holds the seed of its vector."""
    vectors = [vector_of(seed) for seed in seeds.values()]
    store.upsert(list(seeds), vectors, [{"seed": seed} for seed in seeds.values()])


def contents(store):
    """Each record's seed by its id, once a search and `get` agree that its vector fits that."""
    hits = store.search(np.ones(D), 10**6)
    records = store.get([hit.id for hit in hits])
    assert len(store) == len(hits) == len(records)
    for hit, record in zip(hits, records, strict=True):
        assert (hit.id, hit.metadata) == (record.id, record.metadata)
        assert (record.vector == vector_of(hit.metadata["seed"])).all()
    return {hit.id: hit.metadata["seed"] for hit in hits}


def on_disk(folder):
    """All the bytes of a closed store."""
    return b"".join(file.read_bytes() for file in folder.iterdir())


def forked(work, *arguments):
    """Runs `work` in a child, and returns its process id. It ends with 1 if `work` raises."""
    if child := os.fork():
        return child
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(300)
        work(*arguments)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
