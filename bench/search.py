"""Index build plus search beside the peers, on arrays in memory."""

import os
import sys
from functools import partial
from typing import Any

import click
import numpy as np

import knn
from bench.jobs import JOBS, Job
from bench.peers import PEERS, best_environment
from bench.timing import hold_to, interleaved, markdown, save
from knn.runtime.devices import Selection

# The least ratios: with AVX-512, and on any other processor.
TARGETS = {
    "d3": (5, 4.5), "d5": (8, 7), "d8": (10, 7), "clusters": (12, 12), "d16": (9, 5.5),
    "d30": (7, 4.5), "k100": (7, 4.5), "d96": (5, 3.5), "d128": (5.5, 3.5), "tails256": (4, 3),
    "fashion": (9, 8), "patches": (9, 6), "patches-7": (9, 6), "patches-14": (9, 6),
    "graph": (10, 9), "tails10": (3, 3), "rotated48": (3, 3), "glosses": (5.5, 4),
    "glosses-product": (5.5, 4), "sift": (6, 4.5), "gpt2": (4.5, 3),
}  # fmt: skip
TRIALS = 256, 32, 6, 1  # a trial has one in so many of the queries
CLOSE = 1.5
PAUSE = 0.25  # seconds in which a run's idle threads stop spinning


def ours(points: Any, queries: Any, k: int, metric: str = "euclidean") -> Any:
    return knn.Index(points, metric=metric).search(queries, k)


def contenders(job: Job, points: Any, queries: Any, slack: float = 0) -> list[str]:
    """The peers that may be fastest, give or take `slack` seconds.

    The others drop out of trials on more and more queries.
    """
    names = [name for name, peer in PEERS.items() if job.d <= peer.most_dimensions]
    if job.metric == "euclidean":
        names = [name for name in names if not PEERS[name].needs_unit_vectors]
    for name in names:
        PEERS[name].search(points[:1000], queries[:9], job.k)  # imports
    least: dict[str, float] = {}
    for share in TRIALS:
        some = queries[: job.q // share]
        runs = {name: partial(PEERS[name].search, points, some, job.k) for name in names}
        times = interleaved(runs, 1)
        least = {name: min(times[name], least.get(name, np.inf)) for name in names}
        # A peer drops out if its best case, with a generous share of its time taken for
        # the build, is far behind another's worst case, with none.
        best = {n: max(t, (t - 1.5 * least[n]) * share) for n, t in times.items()}
        worst = share * min(times.values())
        names = [name for name in names if best[name] < CLOSE * worst + slack]
    return names


def check(job: Job, points: Any, queries: Any, answers: dict[str, Any]) -> None:
    """Our neighbours are no farther than a peer's, in float64, and our distances are theirs."""
    some = slice(None, None, max(1, job.q // 500))

    def true_distances(rows: Any) -> Any:
        differences = points[rows[some].astype(np.int64)] - queries[some, None].astype(np.float64)
        return np.sort(np.linalg.norm(differences, axis=2), axis=1)

    distances, rows = answers["knn"]
    own, slack = true_distances(rows), (job.d + 3) * 2.0**-24
    blur = 0.0
    if job.metric != "euclidean":  # the chord between unit vectors, less precisely
        cosines = distances if job.metric == "inner_product" else 1 - distances.astype(np.float64)
        distances, blur = np.sqrt(2 - 2 * cosines.clip(max=1)), 1e-3
    distinct = np.diff(np.sort(rows, axis=1), axis=1).all()
    if not (distinct and np.allclose(distances[some], own, rtol=slack, atol=blur)):
        raise click.ClickException(f"{job.name}: wrong rows or distances")
    for name, (_, theirs) in answers.items():
        if (own**2 > (true_distances(theirs) * (1 + slack)) ** 2 + blur**2).any():
            raise click.ClickException(f"{job.name}: {name} found nearer points")


def measure(job: Job, rounds: int) -> dict[str, Any]:
    points, queries = given = job.arrays()
    if job.metric != "euclidean":  # the peers are given unit vectors, and their fastest metric
        points, queries = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in given)
    searches = {name: PEERS[name].search for name in contenders(job, points, queries)}
    answers = {}

    def run(name: str) -> None:
        answers[name] = searches[name](points, queries, job.k)

    searches["knn"] = lambda *_: ours(*given, job.k, job.metric)
    index = knn.Index(given[0], metric=job.metric)
    index.search(given[1], job.k)  # fills the cache of kernels
    kernel = index.executor.used.kernels[0]
    del index
    seconds = interleaved({name: partial(run, name) for name in searches}, rounds, PAUSE)
    check(job, points, queries, answers)
    return {"kernel": kernel, "seconds": seconds.pop("knn"), "peers": seconds}


def table(record: dict[str, Any]) -> str:
    rows = []
    for name, figures in record["figures"]["jobs"].items():
        job, (peer, theirs) = JOBS[name], min(figures["peers"].items(), key=lambda item: item[1])
        ratio = theirs / figures["seconds"]
        rows.append([
            name, f"{job.n:,}", f"{job.q:,}", job.d, job.k, f"`{figures['kernel']}`",
            f"{figures['seconds']:.3f}", peer, f"{theirs:.2f}", f"**{ratio:.1f}×**",
        ])  # fmt: skip
    head = ["job", "n", "q", "d", "k", "kernel", "knn, s", "fastest peer", "s", "ratio"]
    return markdown(head, rows)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(JOBS)))
@click.option("--rounds", default=3, show_default=True)
def main(names: tuple[str, ...], rounds: int) -> None:
    if (environment := best_environment()) != dict(os.environ):  # BLAS reads it as it loads
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    figures: dict[str, Any] = {"avx512": Selection().best.target.width == 16, "jobs": {}}
    for name in names or JOBS:
        figures["jobs"][name] = found = measure(JOBS[name], rounds)
        print(name, found, file=sys.stderr)
        target = TARGETS.get(name, (0, 0))[not figures["avx512"]]
        hold_to(target, f"{name}'s ratio", min(found["peers"].values()) / found["seconds"])
    print(table({"figures": figures}))
    if not names:
        save("search", figures)


if __name__ == "__main__":
    main()
