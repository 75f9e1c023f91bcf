"""Groups, batches of clouds, a periodic box and bits, each beside what its users have today."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click
import numpy as np
from scipy.spatial import cKDTree

import knn
from bench.jobs import JOBS
from bench.peers import CORES, best_environment
from bench.timing import hold_to, interleaved, markdown, save

K = 10
# What is timed, the peer, the two runs, the calls in each, and the least ratio.
Case = tuple[str, str, Callable[[], Any], Callable[[], Any], int, float]


def groups() -> Iterator[Case]:
    import faiss

    points, queries = JOBS["glosses"].arrays()
    rng = np.random.default_rng(0)
    own, theirs = rng.integers(0, 1000, len(points)), rng.integers(0, 1000, len(queries))
    index, flats = knn.Index(points, groups=own), [faiss.IndexFlatL2(384) for _ in range(1000)]
    for group, flat in enumerate(flats):
        flat.add(points[own == group])
    singles = list(zip(queries[:1000], theirs[:1000].tolist(), strict=True))
    parts = [queries[theirs == group] for group in range(1000)]
    yield (
        "1 query in its group of about 113 glosses", "FAISS",
        lambda: [index.search(query, K, groups=group) for query, group in singles],
        lambda: [flats[group].search(query[None], K) for query, group in singles], 1000, 1,
    )  # fmt: skip
    yield (
        "5,000 queries in 1,000 such groups", "FAISS, in a loop",
        lambda: index.search(queries, K, groups=theirs),
        lambda: [flat.search(part, K) for flat, part in zip(flats, parts, strict=True)], 1, 3,
    )  # fmt: skip


def clouds() -> Iterator[Case]:
    for count, n in (256, 1024), (400, 128):
        rows = np.random.default_rng(0).random((count, n, 3), np.float32)
        yield (
            f"{count} clouds of {n:,} points", "SciPy, in a loop",
            partial(knn.nearest, rows, rows, K),
            lambda rows=rows: [cKDTree(cloud).query(cloud, K) for cloud in rows], 1, 4,
        )  # fmt: skip


def box() -> Iterator[Case]:
    rows = np.random.default_rng(0).random((1_000_000, 3), np.float32)
    yield (
        "1,000,000 points in a periodic cube", "SciPy", partial(knn.nearest, rows, rows, K, box=1),
        lambda: cKDTree(rows, balanced_tree=False, boxsize=1).query(rows, K, workers=CORES), 1, 3,
    )  # fmt: skip


def bits() -> Iterator[Case]:
    import faiss

    for length, n in (64, 1_000_000), (256, 500_000), (2048, 100_000):
        rows = np.random.default_rng(0).integers(0, 256, (n + 1000, length // 8), np.uint8)
        queries, points = rows[:1000], rows[1000:]
        index, flat = knn.Index(points, metric="hamming"), faiss.IndexBinaryFlat(length)
        flat.add(points)
        what = f"on {n:,} hashes of {length:,} bits"
        calls = (queries[None], "1,000 queries", 2), (queries[:100, None], "1 query", 1)
        for asked, size, target in calls:
            runs = [partial(each_of, own.search, asked) for own in (index, flat)]
            yield f"{size} {what}", "FAISS", *runs, len(asked), target


KINDS = {cases.__name__: cases for cases in (groups, clouds, box, bits)}


def each_of(search: Callable[..., Any], calls: Any) -> None:
    for queries in calls:
        search(queries, K)


def in_ms(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f}" if seconds > 0.01 else f"{1e3 * seconds:.2g}"


def table(record: dict[str, Any]) -> str:
    rows = [
        [name, in_ms(own), peer, in_ms(theirs), f"**{theirs / own:.1f}×**"]
        for name, (own, peer, theirs) in record["figures"].items()
    ]
    return markdown(["call", "knn, ms", "beside", "ms", "ratio"], rows)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(KINDS)))
def main(names: tuple[str, ...]) -> None:
    if (environment := best_environment()) != dict(os.environ):  # BLAS reads it as it loads
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    os.environ["KNN_SPECIALISE"] = "now"  # so that nothing is built in the background
    figures = {}
    for kind in names or KINDS:
        for name, peer, ours, theirs, calls, target in KINDS[kind]():
            ours()
            seconds = interleaved({"knn": ours, peer: theirs}, 3, 0.15)
            figures[name] = seconds["knn"] / calls, peer, seconds[peer] / calls
            hold_to(target, f"the ratio for {name}", seconds[peer] / seconds["knn"])
    print(table({"figures": figures}))
    if not names:
        save("restricted", figures)


if __name__ == "__main__":
    main()
