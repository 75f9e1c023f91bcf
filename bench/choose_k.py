"""`knn-eval`, the whole program, beside `GridSearchCV` over the same values of k."""

import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
import polars as pl
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

from bench.timing import interleaved, markdown, save

MOST = 30
PROGRAM = [sys.executable, "-c", "from knn.cli import start; start.knn_eval()"]


def measure(name: str, points: Any, labels: Any) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        pl.DataFrame(points).with_columns(label=labels).write_csv(file.name)
        words = [*PROGRAM, file.name, "--label", "label", "--max-k", str(MOST)]
        report = subprocess.check_output(words, text=True)
        seconds = interleaved({"eval_s": lambda: subprocess.check_output(words)})
    accuracies = [float(line.split()[1]) for line in report.splitlines()[1 : MOST + 1]]
    best = KNeighborsClassifier(int(np.argmax(accuracies)) + 1).fit(points, labels)
    assert abs(best.score(None, labels) - max(accuracies)) < 1e-3

    start = time.perf_counter()
    grid = {"n_neighbors": range(1, MOST + 1)}
    GridSearchCV(KNeighborsClassifier(), grid, n_jobs=-1, refit=False).fit(points, labels)
    grid_s = time.perf_counter() - start
    return {"data": name, "shape": points.shape, "grid_s": grid_s} | seconds


def table(record: dict[str, Any]) -> str:
    rows = [
        [
            *(case["data"], "{:,} × {}".format(*case["shape"])),
            *(f"{case[part]:.2f} s" for part in ("eval_s", "grid_s")),
            f"{case['grid_s'] / case['eval_s']:.1f}×",
        ]
        for case in record["figures"]
    ]
    return markdown(["data", "size", "`knn-eval`", "`GridSearchCV`", "ratio"], rows)


if __name__ == "__main__":
    made = make_classification(20_000, 20, n_informative=10, n_classes=10, random_state=0)
    figures = [  # the larger one first, so that it is the one to start the worker processes
        measure("`make_classification`", *made),
        measure("`load_digits`", *load_digits(return_X_y=True)),
    ]
    save("choose_k", figures)
    print(table({"figures": figures}))
