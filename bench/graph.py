"""The exact neighbour graph beside hnswlib's approximate one: time, and neighbours found."""

from functools import partial
from typing import Any

import click
import numpy as np

import knn
from bench.jobs import JOBS
from bench.peers import CORES
from bench.timing import interleaved, markdown, save

JOB = JOBS["graph"]
SETTINGS = (8, 30, 16), (16, 60, 30), (16, 200, 50)  # M, ef_construction and ef


def exact(points: Any) -> Any:
    return knn.Index(points).search(None, JOB.k)[1]


def approximate(links: int, building: int, searching: int, points: Any) -> Any:
    """One more than k, since a point finds itself."""
    import hnswlib

    index = hnswlib.Index("l2", JOB.d)
    index.init_index(JOB.n, M=links, ef_construction=building)
    index.add_items(points, num_threads=CORES)
    index.set_ef(searching)
    return index.knn_query(points, JOB.k + 1, num_threads=CORES)[0].astype(np.int64)


def table(record: dict[str, Any]) -> str:
    rows = [[name, f"{s:.2f}", f"{recall:.2%}"] for name, (s, recall) in record["figures"].items()]
    return markdown(["graph", "s", "true neighbours found"], rows)


@click.command(help=__doc__)
def main() -> None:
    points, _ = JOB.arrays()
    runs = {"knn": partial(exact, points)}
    for each in SETTINGS:
        name = "hnswlib, M = {}, ef_construction = {}, ef = {}".format(*each)
        runs[name] = partial(approximate, *each, points)
    true = exact(points)
    figures = {
        name: (seconds, (true[:, :, None] == runs[name]()[:, None]).any(axis=2).mean())
        for name, seconds in interleaved(runs, 3).items()
    }
    save("graph", figures)
    print(table({"figures": figures}))


if __name__ == "__main__":
    main()
