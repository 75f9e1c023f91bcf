"""How much of the search's lead `fit` and `predict` keep. The target is 80%.

A lead is a peer's time over ours. The peer is granted its labels for free, so its time cancels,
and the share that is kept is the search's time over the classifier's.
"""

import time
from typing import Any

import numpy as np
from sklearn import neighbors

import knn
from bench.jobs import JOBS, LABELS
from bench.timing import interleaved, markdown, save
from knn.sklearn import KNeighborsClassifier

CASES = [
    ("d3", LABELS, "uniform"),
    ("d3", 10_000, "uniform"),
    ("d3", 10_000, "distance"),
    ("d30", LABELS, "uniform"),
    ("d30", 10_000, "uniform"),
    ("k100", 10_000, "uniform"),
    ("k100", 10_000, "distance"),
]
CHECKED = 500  # queries, where there are many classes and scikit-learn's vote is slow


def measure(name: str, classes: int, weights: str) -> dict[str, Any]:
    job = JOBS[name]
    points, queries = job.arrays()
    labels = np.random.default_rng(1).integers(0, classes, job.n)
    runs = {
        "search_s": lambda: knn.Index(points).search(queries, job.k),
        "predict_s": lambda: (
            KNeighborsClassifier(job.k, weights=weights).fit(points, labels).predict(queries)
        ),
    }
    found = runs["predict_s"]()
    asked = queries if classes == LABELS else queries[:CHECKED]
    start = time.perf_counter()
    theirs = neighbors.KNeighborsClassifier(job.k, weights=weights, n_jobs=-1)
    expected = theirs.fit(points, labels).predict(asked)
    sklearn_s = time.perf_counter() - start if asked is queries else None
    # Single precision may swap a last neighbour.
    assert (found[: len(asked)] == expected).mean() > 0.995
    case = {"job": name, "classes": classes, "weights": weights}
    return case | interleaved(runs, 9) | {"sklearn_s": sklearn_s}


def table(record: dict[str, Any]) -> str:
    rows = [
        [
            *(case["job"], f"{case['classes']:,}", case["weights"]),
            f"{case['predict_s'] / case['search_s']:.2f}",
            f"{case['sklearn_s'] / case['predict_s']:.0f}×" if case["sklearn_s"] else "not timed",
        ]
        for case in record["figures"]
    ]
    head = ["job", "classes", "weights", "time over the bare search's", "faster than scikit-learn"]
    return markdown(head, rows)


if __name__ == "__main__":
    figures = [measure(*case) for case in CASES]
    save("predict", figures)
    print(table({"figures": figures}))
