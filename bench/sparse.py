"""SparseIndex beside sparse_dot_topn and scikit-learn, on WordNet's text and on made-up ratings."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import click
import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import knn
from bench.report import load
from bench.timing import hold_to, interleaved, markdown, save
from bench.vectors import WORDNET, installed
from knn.sparse.launches import cpu_for
from knn.system.cores import cores

K, QUERIES, SINGLE_QUERIES = 10, 5_000, 200
RATINGS_QUERIES = 2_000
PAUSE = 0.1  # seconds before a run, in which a peer's threads stop spinning
TARGETS = {"words": 4, "names": 2, "long": 3}  # over sparse_dot_topn, on any processor
OURS, TOPN, SKLEARN = "knn", "sparse_dot_topn", "scikit-learn"


@cache
def synsets() -> list[str]:
    files = sorted(installed(WORDNET, "wordnet-base").glob("data.*"))
    lines = (line for file in files for line in file.read_text("latin-1").splitlines())
    return [line for line in lines if line[0] != " "]


def glosses() -> list[str]:
    return [line.partition("|")[2] for line in synsets()]


def words() -> Any:
    """Each gloss with its examples."""
    return TfidfVectorizer(dtype=np.float32).fit_transform(glosses())


def names() -> Any:
    """Each synset's first word, once, as trigrams."""
    distinct = sorted({line.split()[4].replace("_", " ") for line in synsets()})
    trigrams = TfidfVectorizer(dtype=np.float32, analyzer="char_wb", ngram_range=(3, 3))
    return trigrams.fit_transform(distinct)


def long() -> Any:
    """Twelve glosses together, from every third on."""
    texts = glosses()
    joined = [" ".join(texts[first : first + 12]) for first in range(0, len(texts), 3)]
    return TfidfVectorizer(dtype=np.float32).fit_transform(joined)


@cache
def users() -> Any:
    """Ratings of 1 to 5. Their number is log-normal for a user, and Zipf's for an item."""
    rng, shape = np.random.default_rng(0), (70_000, 10_000)
    counts = np.minimum(20 + rng.lognormal(3.9, 1.3, shape[0]), 5_000).astype(int)
    popularity = (np.arange(shape[1]) + 30.0) ** -1.2
    rated = rng.choice(shape[1], counts.sum(), p=popularity / popularity.sum())
    cells = np.arange(shape[0]).repeat(counts), rated
    ratings = sparse.csr_matrix((np.ones(len(rated), np.float32), cells), shape)
    ratings.data[:] = rng.integers(1, 6, ratings.nnz)
    return ratings


def items() -> Any:
    """The same ratings, with a row for each item."""
    return users().T.tocsr()


JOBS = {job.__name__: job for job in (words, names, long, users, items)}
Search = Callable[[Any], Any]  # finds the neighbours of some queries


def ours(points: Any) -> Search:
    index = knn.SparseIndex(points, metric="cosine")
    return lambda queries: index.search(queries, K)[0]


def topn(points: Any) -> Search:
    """It needs rows of unit length, and gives a sparse matrix of the largest products."""
    from sparse_dot_topn import sp_matmul_topn

    columns = points.T.tocsr()

    def search(queries: Any) -> Any:
        threads = cores() if queries.shape[0] > 1 else 1
        return sp_matmul_topn(queries, columns, K, n_threads=threads)

    return search


def scikit_learn(points: Any) -> Search:
    model = NearestNeighbors(n_neighbors=K, metric="cosine").fit(points)
    return lambda queries: model.kneighbors(queries)[0]


LIBRARIES = {OURS: ours, TOPN: topn, SKLEARN: scikit_learn}


def check_agreement(points: Any, queries: Any) -> None:
    distances = ours(points)(queries)
    np.testing.assert_allclose(distances, scikit_learn(points)(queries), atol=1e-4)
    products = np.asarray(topn(points)(queries).sum(axis=1)).ravel()
    np.testing.assert_allclose((1 - distances).sum(axis=1), products, atol=1e-3)


def measure(name: str) -> dict[str, Any]:
    rows = normalize(JOBS[name]())
    points = rows[np.random.default_rng(0).permutation(rows.shape[0])]
    queries = points[: QUERIES if name in TARGETS else RATINGS_QUERIES]
    check_agreement(points, queries[:100])

    def whole(build: Callable[[Any], Search]) -> None:
        build(points)(queries)

    def one_by_one(search: Search) -> None:
        for query in singles:
            search(query)

    runs = {library: partial(whole, build) for library, build in LIBRARIES.items()}
    seconds = interleaved({SKLEARN: runs.pop(SKLEARN)}, 1) | interleaved(runs, 7, PAUSE)
    singles = [queries[row : row + 1] for row in range(SINGLE_QUERIES)]
    calls = {each: partial(one_by_one, LIBRARIES[each](points)) for each in runs}
    latency = {library: total / len(singles) for library, total in interleaved(calls).items()}
    if name in TARGETS:
        hold_to(TARGETS[name], f"the speed-up on {name}", seconds[TOPN] / seconds[OURS])
    sizes = {"n": points.shape[0], "d": points.shape[1], "entries": points.nnz}
    return sizes | {"q": queries.shape[0], "seconds": seconds, "latency": latency}


def table(record: dict[str, Any]) -> str:
    batches, singles = [], []
    for name, job in record["figures"].items():
        seconds, latency = job["seconds"], job["latency"]
        sizes = f"{job['n']:,} × {job['d']:,}", round(job["entries"] / job["n"]), f"{job['q']:,}"
        peers = (
            f"{seconds[peer]:.2f} ({seconds[peer] / seconds[OURS]:.1f}×)"
            for peer in (TOPN, SKLEARN)
        )
        batches.append((name, *sizes, f"{seconds[OURS]:.3f}", *peers))
        singles.append((name, *(f"{1e3 * latency[each]:.2f}" for each in (OURS, TOPN))))
    head = ["job", "points", "entries a row", "queries", *(f"{each}, s" for each in LIBRARIES)]
    one_query = ["one query", f"{OURS}, ms", f"{TOPN}, ms"]
    return f"{markdown(head, batches)}\n\n{markdown(one_query, singles)}"


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1, type=click.Choice(list(JOBS)))
def main(jobs: tuple[str, ...]) -> None:
    kept = load("sparse")
    figures = kept["figures"] if kept and jobs else {}  # a run of some jobs keeps the others
    figures |= {name: measure(name) for name in jobs or JOBS}
    print(table(save("sparse", figures, cpu_for(None))))


if __name__ == "__main__":
    main()
