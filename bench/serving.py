"""Embeddings in a service: memory, loading, and searches that keep nothing. The peer is FAISS."""

import os
import sys
import tempfile
import time
from functools import partial
from typing import Any

import click
import numpy as np

import knn
from bench.jobs import JOBS
from bench.peers import best_environment, faiss_flat
from bench.timing import hold_to, interleaved, markdown, save

METRICS = "euclidean", "cosine", "inner_product"
N, K, ROUNDS, PAUSE = 100_000, 10, 7, 0.15


def bytes_per_value(points: Any, queries: Any, metric: str) -> float:
    index = knn.Index(points, metric=metric)
    index.search(queries, K)
    for query in queries[:20]:
        index.search(query, K)
    return float(index.nbytes / points.size)


def loading(points: Any, queries: Any, folder: str) -> dict[str, Any]:
    """Seconds from the file to the first answer, and for the queries after it."""
    import faiss

    flat = faiss.IndexFlatL2(points.shape[1])
    flat.add(points)
    faiss.write_index(flat, theirs := f"{folder}/faiss")
    runs = {"FAISS": lambda: faiss.read_index(theirs).search(queries[:1], K)}
    later = {"FAISS": one_by_one(lambda query: flat.search(query[None], K), queries[:20])}
    for metric in METRICS:
        knn.Index(points, metric=metric).save(path := f"{folder}/{metric}")
        for mmap in (False, True):
            name, load = f"`{metric}`" + ", mapped" * mmap, partial(knn.Index.load, path, mmap=mmap)
            runs[name] = lambda load=load: load().search(queries[0], K)
            one_by_one(partial(load().search, k=K), queries[:3])  # builds the programs
            later[name] = one_by_one(partial(load().search, k=K), queries[:300])
    return {name: [first, *later[name]] for name, first in interleaved(runs, ROUNDS, PAUSE).items()}


def one_by_one(search: Any, queries: Any) -> list[float]:
    """The slowest but for the first, and the median."""
    seconds = []
    for query in queries:
        start = time.perf_counter()
        search(query)
        seconds.append(time.perf_counter() - start)
    return [max(seconds[1:]), float(np.median(seconds))]


def table(record: dict[str, Any]) -> str:
    figures = record["figures"]
    memory = [[name, *(f"{size:.2f}" for size in row)] for name, row in figures["memory"].items()]
    loads = [[name, *(f"{1e3 * s:.1f}" for s in row)] for name, row in figures["loading"].items()]
    once = [
        [q, f"{1e3 * own:.0f}", f"{1e3 * peer:.0f}", f"**{peer / own:.2f}×**"]
        for q, own, peer in figures["once"]
    ]
    return "\n\n".join([
        markdown(["bytes for each value", *(f"`{metric}`" for metric in METRICS)], memory),
        markdown(["ms", "load and first query", "slowest later query", "median query"], loads),
        markdown(["queries", "`knn.nearest`, ms", "`faiss.knn`, ms", "ratio"], once),
    ])  # fmt: skip


@click.command(help=__doc__)
def main() -> None:
    if (environment := best_environment()) != dict(os.environ):  # BLAS reads it as it loads
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    os.environ["KNN_SPECIALISE"] = "now"  # so that nothing is built in the background
    points, queries = JOBS["glosses"].arrays()
    points, scale = points[:N].copy(), 127 / abs(points).max()
    figures: dict[str, Any] = {"memory": {}, "once": []}
    for name in ("float32", "float16", "int8"):
        own = (scale * points).astype(name), scale * queries[:2000]
        figures["memory"][name] = sizes = [bytes_per_value(*own, metric) for metric in METRICS]
        hold_to(own[0].itemsize + 1.7, f"the bytes for {name}", max(sizes), at_most=True)
    with tempfile.TemporaryDirectory() as folder:
        figures["loading"] = loading(points, queries, folder)
    for q in (1, 10, 30, 100, 1000):
        call = points, queries[:q], K
        runs = {"knn": partial(knn.nearest, *call), "FAISS": partial(faiss_flat, *call)}
        seconds = interleaved(runs, ROUNDS, PAUSE)
        figures["once"].append([q, seconds["knn"], seconds["FAISS"]])
        hold_to(1, f"the ratio for {q} queries", seconds["FAISS"] / seconds["knn"])
    print(table({"figures": figures}))
    save("serving", figures)


if __name__ == "__main__":
    main()
