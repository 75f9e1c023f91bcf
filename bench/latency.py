"""Small calls on a built index, and a grid search on small data, each beside its usual peer."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from bench.jobs import JOBS, Job
from bench.peers import best_environment
from bench.timing import hold_to, interleaved, markdown, save

SMALL, LARGE = Job("small", 2_500, 1_000, 384, 10), Job("large", 200_000, 1_000, 128, 10)
# The job, the queries in a call, the calls in a round, the peer, and the target.
CASES = [
    (JOBS["d3"], 1, 1000, "SciPy", 1),
    (JOBS["d3"], 100, 200, "SciPy", 1),
    (SMALL, 1, 500, "FAISS", 1.5),
    (LARGE, 1, 10, "FAISS", 8),
]
GRID_TARGET = 0.7
CLOUD_TARGETS = {200: 0.3, 1_000: 1, 5_000: 2}  # by the number of points, each of which is a query
SHARED, THREADS_TARGET = Job("shared", 20_000, 400, 384, 10), 1.5
ROUNDS = 15


def peer_search(name: str, points: Any) -> Callable[..., Any]:
    if name == "SciPy":
        from scipy.spatial import cKDTree

        return cKDTree(points).query
    import faiss

    (index := faiss.IndexFlatL2(points.shape[1])).add(points)
    return index.search


def calls(job: Job, size: int, count: int, peer: str) -> dict[str, float]:
    """Seconds for one. The index has seen no batch, only earlier calls like it."""
    import knn

    points, queries = job.arrays()

    def one_by_one(search: Any) -> Any:
        return [
            search(queries[first : first + size], job.k)[1]
            for first in range(0, size * count, size)
        ]

    searches = {"knn": knn.Index(points).search, "peer": peer_search(peer, points)}
    runs = {name: partial(one_by_one, search) for name, search in searches.items()}
    ours, theirs = (np.sort(run()) for run in runs.values())
    assert np.mean(ours != theirs) < 0.01
    return {name: seconds / count for name, seconds in interleaved(runs, ROUNDS).items()}


def cloud(n: int) -> dict[str, float]:
    """Seconds to build and search."""
    from scipy.spatial import cKDTree

    import knn

    points, queries = (job := Job("cloud", n, n, 3, 8)).arrays()
    repeats = range(20_000 // n)
    runs = {
        "knn": lambda: [knn.Index(points).search(queries, job.k)[1] for _ in repeats],
        "peer": lambda: [cKDTree(points).query(queries, job.k)[1] for _ in repeats],
    }
    assert np.mean(runs["knn"]()[0] != runs["peer"]()[0]) < 0.01
    return {name: seconds / len(repeats) for name, seconds in interleaved(runs, ROUNDS).items()}


def threads() -> dict[str, float]:
    """Seconds for a query, when two threads ask and when one does."""
    import knn

    points, queries = SHARED.arrays()
    index = knn.Index(points)

    def ask(some: Any) -> None:
        for query in some:
            index.search(query, SHARED.k)

    with ThreadPoolExecutor(2) as pool:
        runs = {
            "knn": lambda: list(pool.map(ask, np.split(queries, 2))),
            "peer": partial(ask, queries),
        }
        interleaved(runs, 1)
        wall, busy = time.perf_counter(), time.process_time()
        ask(queries)
        cores = (time.process_time() - busy) / (time.perf_counter() - wall)
        seconds = interleaved(runs, ROUNDS)
    print(f"one thread's queries keep {cores:.1f} cores busy", file=sys.stderr)
    return {name: each / len(queries) for name, each in seconds.items()}


def grid_search() -> dict[str, float]:
    from sklearn import datasets, model_selection, neighbors

    import knn.sklearn

    def search(module: Any) -> float:
        grid = model_selection.GridSearchCV(
            module.KNeighborsClassifier(), {"n_neighbors": range(1, 16)}
        )
        return float(grid.fit(*digits).best_score_)

    digits, os.environ["KNN_SPECIALISE"] = datasets.load_digits(return_X_y=True), "never"
    runs = {"knn": partial(search, knn.sklearn), "peer": partial(search, neighbors)}
    assert abs(runs["knn"]() - runs["peer"]()) < 0.005  # ties fall differently
    return interleaved(runs, 7, pause=0.2)


def table(record: dict[str, Any]) -> str:
    def shown(seconds: float) -> str:
        return f"{seconds * 1e6:,.0f} µs" if seconds < 0.1 else f"{seconds:.2f} s"

    rows = [
        [
            what,
            shown(case["knn"]),
            case["name"],
            shown(case["peer"]),
            f"**{case['peer'] / case['knn']:.2f}×**",
        ]
        for what, case in record["figures"].items()
    ]
    return markdown(["call", "knn", "peer", "its time", "ratio"], rows)


def main() -> None:
    os.environ.update(best_environment())
    figures = {}
    for job, size, count, peer, target in CASES:
        what = f"{size} quer{'y' if size == 1 else 'ies'}, {job.n:,} × {job.d}"
        figures[what] = calls(job, size, count, peer) | {"name": peer, "target": target}
    for n, target in CLOUD_TARGETS.items():
        figures[f"build, and {n:,} queries on {n:,} × 3"] = cloud(n) | {
            "name": "SciPy",
            "target": target,
        }
    shared = threads() | {"name": "one thread", "target": THREADS_TARGET}
    figures[f"1 query from each of two threads, {SHARED.n:,} × {SHARED.d}"] = shared
    grid = grid_search() | {"name": "scikit-learn", "target": GRID_TARGET}
    figures["`GridSearchCV` on the digits, nothing specialised"] = grid
    for what, case in figures.items():
        hold_to(case.pop("target"), what, case["peer"] / case["knn"])
    save("latency", figures)
    print(table({"figures": figures}))


if __name__ == "__main__":
    main()
