"""One query at a time on a built index, beside scikit-learn and SciPy.

The target is twice scikit-learn's time.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

import knn
import knn.sklearn
from bench.jobs import JOBS, Job
from bench.timing import interleaved, markdown, save

QUERIES = 400
WAYS = ("`Index.search`", "`knn.sklearn`", "scikit-learn", "SciPy's cKDTree")


def measure(job: Job) -> dict[str, float]:
    """Seconds per query. The index has seen no batch, only earlier single queries."""
    points, queries = job.arrays()
    ours, theirs = (
        kind(n_neighbors=job.k).fit(points).kneighbors
        for kind in (knn.sklearn.NearestNeighbors, NearestNeighbors)
    )
    searches = (
        partial(knn.Index(points).search, k=job.k),
        ours,
        theirs,
        partial(cKDTree(points).query, k=job.k),
    )

    def one_by_one(search: Any) -> Any:
        return [search(queries[row : row + 1])[0] for row in range(QUERIES)]

    runs = {way: partial(one_by_one, search) for way, search in zip(WAYS, searches, strict=True)}
    *found, expected = (run() for run in runs.values())
    np.testing.assert_allclose(found, [expected] * len(found), rtol=1e-5)
    return {way: seconds / QUERIES for way, seconds in interleaved(runs).items()}


def table(record: dict[str, Any]) -> str:
    rows = [
        [name, *(f"{seconds[way] * 1e6:,.0f} µs" for way in WAYS)]
        for name, seconds in record["figures"].items()
    ]
    return markdown(["job", *WAYS], rows)


if __name__ == "__main__":
    figures = {name: measure(JOBS[name]) for name in ("d3", "d8")}
    save("latency", figures)
    print(table({"figures": figures}))
