"""What the tests of blocks, devices and ranks share: jobs in which any wrong cut shows."""

import tracemalloc

import numpy as np

from knn.runtime.keys import pack, rows_of
from knn.tasks.vote import vote

D, K = 3, 5


def tied(n, q, d=D):
    """Points and queries on a coarse grid, so that the rows decide among many neighbours."""
    rng = np.random.default_rng(n + q)
    rows = rng.integers(0, 6, (n + q, d)).astype(np.float32)
    return rows[:n], rows[n:] + np.float32(0.5)


def all_keys(search, queries, k=K, **options):
    search.executor.begin_call()
    return np.concatenate(
        [
            search.keys(queries[place], k, later=len(queries) - place.stop, **options)
            for place in search.batches(len(queries), k)
        ]
    )


def true_keys(points, queries, k=K):
    """On the grid nothing is rounded, so plain NumPy gives the formula's values."""
    rows, columns = np.arange(len(points)), np.ascontiguousarray(points.T)
    keys = np.empty((len(queries), k), np.int64)
    for place, query in enumerate(queries):
        values = np.square(columns - query[:, None]).sum(axis=0)
        keys[place] = np.sort(np.partition(pack(values, rows), k - 1)[:k])
    return keys


def write_job(path, points, queries, k=K):
    """Writes a job with many labels, so that one wrong neighbour changes a vote. Returns them."""
    labels = np.random.default_rng(2).integers(0, 1000, len(points))
    with open(path, "w") as file:
        print(*points.shape, 1000, len(queries), k, file=file)
        np.savetxt(file, np.column_stack([labels, points]), "%.9g")
        np.savetxt(file, queries, "%.9g")
    return labels


def true_output(points, labels, queries, k=K):
    return "".join(f"{label}\n" for label in vote(labels[rows_of(true_keys(points, queries, k))]))


def spoil(path, *lines):
    """Puts a letter at the end of these lines of a file."""
    text = path.read_text().splitlines()
    for line in lines:
        text[line - 1] += "x"
    path.write_text("\n".join(text) + "\n")


def peak_bytes(work):
    """The most that NumPy and Python hold at once while `work` runs again, with kernels loaded."""
    work()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
