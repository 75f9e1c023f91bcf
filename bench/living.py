"""Restricted searches, changes, products, places and radii, each beside what users would take."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import click
import numpy as np

import knn
from bench.jobs import JOBS, Job, embeddings
from bench.peers import CORES, best_environment
from bench.timing import hold_to, interleaved, markdown, save
from knn.runtime.devices import Selection

SHARES = 0.9, 0.5, 0.1, 0.01, 0.001
HITS = 10, 500, 5000
TOTAL_HITS = 10_000_000  # at most, in one radius search
Runs = dict[str, Callable[[], Any]]


class Case(NamedTuple):
    what: str
    ours: Callable[[], Any]
    others: Runs  # of which the fastest counts
    target: float  # the least ratio of its time to ours


def where() -> Iterator[Case]:
    import faiss

    for job in (JOBS["d3"], JOBS["d16"], replace(JOBS["d128"], q=2_000)):
        points, queries = job.arrays()
        search = partial(knn.Index(points).search, queries, job.k)
        (flat := faiss.IndexFlatL2(job.d)).add(points)
        for share in SHARES:
            mask = np.random.default_rng(0).random(job.n) < share
            what, ours = f"`where`, {job.name}, {share:.1%}", partial(search, where=mask)
            yield Case(what, ours, {"no `where`": search}, 1 / 1.3)
            if job.d > 100:
                selector = faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))
                chosen = faiss.SearchParameters(sel=selector)
                theirs = partial(flat.search, queries, job.k, params=chosen)
                assert np.mean(np.sort(ours()[1]) != np.sort(theirs()[1])) < 0.01
                yield Case(what, ours, {"FAISS": theirs}, 3)


def far() -> Iterator[Case]:
    for job in (JOBS["d3"], JOBS["d16"], JOBS["d128"]):
        points, queries = job.arrays()
        index = knn.Index(points)
        usual = np.median(index.search(queries[:500], job.k)[0][:, -1])
        search = partial(index.search, queries + np.float32(1), job.k)
        ours = partial(search, max_distance=usual)
        yield Case(f"`max_distance`, {job.name}, far queries", ours, {"no limit": search}, 1)


def changes() -> Iterator[Case]:
    def rounds(index: Callable[[], knn.Index], more: Any, queries: Any, k: int) -> None:
        living = index()
        for turn, asked in enumerate(queries.reshape(1000, 100, -1)):
            if more is not None:
                living.add(more[100 * turn : 100 * turn + 100])
            living.search(asked, k)

    def used(points: Any, queries: Any, k: int) -> knn.Index:
        (index := knn.Index(points)).search(queries, k)
        return index

    for job in (Job("d3", 1_100_000, 100_000, 3, 5), Job("d8", 1_100_000, 100_000, 8, 10)):
        points, queries = job.arrays()
        first, more = np.split(points, [1_000_000])
        built = [used(first, queries, job.k) for _ in range(4)]
        ours = partial(rounds, built.pop, more, queries, job.k)
        alone = partial(rounds, partial(built.__getitem__, 0), None, queries, job.k)
        built.insert(0, used(first, queries, job.k))
        yield Case(f"1,000 rounds of `add`, {job.name}", ours, {"no `add`": alone}, 1 / 3)


def products() -> Iterator[Case]:
    import faiss

    def flat(points: Any, queries: Any, k: int) -> Any:
        (index := faiss.IndexFlatIP(points.shape[1])).add(points)
        return index.search(queries, k)

    target = 3 if Selection().best.target.width == 16 else 2
    for job in (
        vectors := Job("embeddings", 60_000, 10_000, 384, 10, embeddings),
        replace(vectors, n=200_000, d=96),
    ):
        points, queries = job.arrays()
        for spread in (0.1, 0.5):
            lengths = np.random.default_rng(1).lognormal(0, spread, (job.n, 1))
            call = (points * lengths).astype(np.float32), queries, job.k
            ours, theirs = partial(_fresh, "inner_product", *call), partial(flat, *call)
            assert np.mean(ours()[1] != theirs()[1]) < 0.01
            what = f"`inner_product`, {job.n:,} × {job.d}, lengths ±{spread:.0%}"
            yield Case(what, ours, {"FAISS": theirs}, target)


def places() -> Iterator[Case]:
    from sklearn.neighbors import NearestNeighbors

    def ball_tree(points: Any, queries: Any, k: int) -> Any:
        tree = NearestNeighbors(algorithm="ball_tree", metric="haversine", n_jobs=CORES)
        return tree.fit(points).kneighbors(queries, k)

    sines, longitudes = np.random.default_rng(0).uniform(-1, 1, (2, 1_010_000))
    points, queries = np.split(np.column_stack([np.arcsin(sines), np.pi * longitudes]), [1_000_000])
    ours, theirs = (
        partial(f, points, queries, 5) for f in (partial(_fresh, "haversine"), ball_tree)
    )
    assert np.mean(ours()[1] != theirs()[1]) < 0.001
    yield Case("`haversine`, 1,000,000 places, 10,000 queries", ours, {"BallTree": theirs}, 5)


def radius() -> Iterator[Case]:
    from scipy.spatial import cKDTree
    from sklearn.neighbors import KDTree, NearestNeighbors

    def scipy(points: Any, *call: Any, **options: Any) -> Any:
        return cKDTree(points, balanced_tree=False).query_ball_point(
            *call, workers=CORES, **options
        )

    def scikit_learn(algorithm: str, points: Any, *call: Any) -> Any:
        return (
            NearestNeighbors(algorithm=algorithm, n_jobs=CORES).fit(points).radius_neighbors(*call)
        )

    def kd_tree(points: Any, *call: Any) -> Any:
        return KDTree(points).query_radius(*call, count_only=True)

    def fresh(method: Any, points: Any, *call: Any) -> Any:
        return method(knn.Index(points), *call)

    for job in (JOBS["d3"], replace(JOBS["clusters"], name="clusters of 30")):
        points, queries = job.arrays()
        for hits in HITS:
            edge = float(np.median(knn.Index(points).search(queries[:99], hits)[0][:, -1]))
            call = points, queries[: TOTAL_HITS // hits], edge
            lists: Runs = {"scikit-learn": partial(scikit_learn, "auto", *call)}
            counts: Runs = {**lists}
            if job.d < 15:
                lists["SciPy"] = partial(scipy, *call)
                counts = {"SciPy": partial(scipy, *call, return_length=True)}
                counts["scikit-learn"] = partial(kd_tree, *call)
            what = f"{job.name}, {len(call[1]):,} queries of {hits:,} hits"
            for method, others in (
                (knn.Index.search_radius, lists),
                (knn.Index.count_radius, counts),
            ):
                yield Case(f"`{method.__name__}`, {what}", partial(fresh, method, *call), others, 3)


def _fresh(metric: str, points: Any, queries: Any, k: int) -> Any:
    return knn.Index(points, metric=metric).search(queries, k)


PARTS = {part.__name__: part for part in (where, far, changes, products, places, radius)}


def table(record: dict[str, Any]) -> str:
    rows = [
        [what, f"{ours:.3f}", other, f"{theirs:.3f}", f"**{theirs / ours:.2f}×**"]
        for what, ours, other, theirs in record["figures"]
    ]
    return markdown(["call", "knn, s", "beside", "s", "ratio"], rows)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(PARTS)))
def main(names: tuple[str, ...]) -> None:
    if (environment := best_environment()) != dict(os.environ):  # BLAS reads it as it loads
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    figures = []
    for name in names or PARTS:
        for case in PARTS[name]():
            case.ours()  # fills the cache of kernels
            seconds = interleaved({"knn": case.ours, **case.others}, 3, pause=0.1)
            ours, other = seconds.pop("knn"), min(seconds, key=seconds.__getitem__)
            figures.append([case.what, ours, other, seconds[other]])
            print(table({"figures": figures[-1:]}).splitlines()[-1], file=sys.stderr)
            hold_to(case.target, case.what, seconds[other] / ours)
    print(table({"figures": figures}))
    if not names:
        save("living", figures)


if __name__ == "__main__":
    main()
