"""`knn.Store` beside a bare `Index`, Chroma and sqlite-vec: loading, queries, filters and changes.

Each run replaces the kept figures of the jobs and stores that it measures.
"""

import importlib.metadata
import multiprocessing
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np

import knn
from bench.jobs import JOBS
from bench.report import load
from bench.serving import MILLION, mixed
from bench.stores import STORES, Bare, K, Ours, Tests
from bench.timing import hold_to, markdown, save

BATCH, TENANTS, YEARS, UPSERTS, OPENINGS = 1000, 1000, 50, 100, 3
SIZES = {"glosses": "glosses, {:,} × 384", "million": "mixed glosses, {:,} × 384"}
TESTS = {"$eq": np.equal, "$gte": np.greater_equal, "$lt": np.less}
FILTERS: dict[str, Callable[[Any], Tests]] = {
    "no filter": lambda rng: [],
    "0.1%, by text": lambda rng: [("tenant", "$eq", f"t{rng.integers(TENANTS)}")],
    "2%, by a year": lambda rng: [("year", "$eq", int(rng.integers(YEARS)))],
    "10%, by two ranges": lambda rng: [
        ("year", "$gte", int(rng.integers(23, 28))),
        ("score", "$lt", rng.uniform(0.18, 0.22)),
    ],
    "50%, by a range": lambda rng: [("score", "$lt", rng.uniform(0.48, 0.52))],
}


class Records:
    """Unit vectors with random fields. `million` mixes two random glosses for each."""

    def __init__(self, job: str) -> None:
        rng = np.random.default_rng(0)
        self.vectors, self.queries = glosses, _ = JOBS["glosses"].arrays()
        if job == "million":
            self.vectors = mixed(glosses, MILLION)
        n = len(self.vectors)
        tenants = np.array([f"t{i}" for i in range(TENANTS)])[rng.integers(TENANTS, size=n)]
        self.fields = {"tenant": tenants, "year": rng.integers(YEARS, size=n)}
        self.fields["score"] = rng.random(n)

    def batch(self, first: int, count: int, prefix: str = "") -> tuple[Any, Any, Any]:
        rows = zip(
            *(own[first : first + count].tolist() for own in self.fields.values()), strict=True
        )
        metadata = [dict(zip(self.fields, row, strict=True)) for row in rows]
        ids = [f"{prefix}{first + i}" for i in range(len(metadata))]
        return ids, self.vectors[first : first + count], metadata

    def recall(self, asked: list[tuple[Any, Tests]], answers: list[list[Any]]) -> float:
        """The share of the true neighbours that were found. A tie counts as found."""
        found = []
        every = np.array([query for query, _ in asked]) @ self.vectors.T
        for cosines, (_, tests), ids in zip(every, asked, answers, strict=True):
            for field, name, value in tests:
                cosines[~TESTS[name](self.fields[field], value)] = -np.inf
            least = np.partition(cosines, -K)[-K] - 1e-6
            found.append(np.count_nonzero(cosines[list(map(int, ids))] >= least) / K)
        return float(np.mean(found))


def timed(call: Callable[..., Any], calls: Iterable[Any]) -> tuple[list[float], list[Any]]:
    """The seconds and the result of a call with each of some tuples of arguments."""
    seconds, results = [], []
    for arguments in calls:
        start = time.perf_counter()
        results.append(call(*arguments))
        seconds.append(time.perf_counter() - start)
    return seconds, results


def private_bytes() -> int:
    """The process's memory, but for mapped files."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])


def opening(kind: Any, folder: str, asked: list[tuple[Any, Tests]]) -> dict[str, float]:
    """Opens a store in a new process, once its library is loaded, and asks it some queries."""
    with tempfile.TemporaryDirectory() as empty:
        (Ours if kind is Bare else kind)(empty).close()
    before, start = private_bytes(), time.perf_counter()
    store = kind(folder)
    store.search(*asked[0])
    figures = {"open": time.perf_counter() - start}
    seconds = timed(store.search, asked[1:])[0]
    return figures | {"slowest": max(seconds, default=0), "memory": private_bytes() - before}


def in_new_processes(kind: Any, folder: str, asked: list[tuple[Any, Tests]]) -> dict[str, float]:
    """The median time of some openings. The last goes on to ask all the queries."""
    runs = []
    for own in [asked[:1]] * (OPENINGS - 1) + [asked]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs.append(process.submit(opening, kind, folder, own).result())
    return runs[-1] | {"open": median(run["open"] for run in runs)}


def commit_seconds(folder: str) -> float:
    """The time that SQLite takes to commit one row with a vector's bytes."""
    connection = sqlite3.connect(f"{folder}/plain.sqlite", isolation_level=None)
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t(v)"
    )
    calls = [("INSERT INTO t VALUES (?)", [bytes(1536)])] * UPSERTS
    return median(timed(connection.execute, calls)[0])


def during_a_rewrite(store: Ours, folder: str, query: Any) -> dict[str, float]:
    """Times `close` after a deletion, and the searches of another `Store` until it has ended."""
    (other := knn.Store(folder)).delete(["0"])
    seconds: list[float] = []
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(timed, other.close, [()])
        while not closing.done():
            seconds += timed(store.search, [(query, [])])[0]
            time.sleep(0.01)
    return {"purge": closing.result()[0][0], "search in a rewrite": max(seconds)}


def measure(kind: Any, records: Records, folder: str) -> dict[str, Any]:
    n, rng = len(records.vectors), np.random.default_rng(1)
    store = kind(folder)
    batches = (records.batch(first, BATCH) for first in range(0, n, BATCH))
    seconds = timed(store.add, batches)[0] + timed(store.close, [()])[0]
    figures = {"version": importlib.metadata.version(kind.package), "n": n, "load": sum(seconds)}
    figures["disk"] = sum(file.stat().st_size for file in Path(folder).rglob("*"))
    asked = {
        name: [(query, make(rng)) for query in records.queries[: kind.queries]]
        for name, make in FILTERS.items()
    }
    few = [call for calls in asked.values() for call in calls[: kind.queries // 10]]
    figures |= in_new_processes(kind, folder, few)

    store = kind(folder)
    timed(store.search, few)
    if kind is Ours:
        figures["bare"], bare = in_new_processes(Bare, folder, few), Bare(folder)
        timed(bare.search, few)
    times: dict[str, list[float]] = {name: [] for name in [*asked, "bare"]}
    answers: dict[str, list[Any]] = {name: [] for name in asked}
    for turn in range(5):  # so that noise falls on all alike
        for name, calls in asked.items():
            seconds, found = timed(store.search, calls[turn * len(calls) // 5 :][: len(calls) // 5])
            times[name] += seconds
            answers[name] += found
        if kind is Ours:
            times["bare"] += timed(bare.search, asked["no filter"][turn::5])[0]
    for name, calls in asked.items():
        figures[name] = median(times[name]), records.recall(calls[:50], answers[name][:50])

    changes = [records.batch(row, 1, "new") for row in range(UPSERTS)]
    figures["upsert"] = median(timed(store.upsert, changes)[0])
    if kind is Ours:
        figures["bare"] |= {"no filter": (median(times["bare"]), None)}
        figures["commit"] = commit_seconds(folder)
        figures |= during_a_rewrite(store, folder, records.queries[0])
    store.close()
    return figures


def hold_to_targets(figures: dict[str, Any]) -> None:
    own, bare = figures["knn"], figures["knn"]["bare"]
    ratios = {
        "a query over the index's": (1.3, own["no filter"][0] / bare["no filter"][0]),
        "opening over the index's": (1.3, own["open"] / bare["open"]),
        "a record's bytes": (100, (own["memory"] - bare["memory"]) / own["n"]),
        "an upsert over a commit": (1, own["upsert"] / own["commit"]),
    }
    ratios |= {f"the filter of {name}": (2, own[name][0] / own["no filter"][0]) for name in FILTERS}
    ratios |= {f"loading over {name}": (1, own["load"] / figures[name]["load"]) for name in figures}
    for what, (target, value) in ratios.items():
        hold_to(target, what, value, at_most=True)


def table(record: dict[str, Any]) -> str:
    def ms(seconds: float) -> str:
        return f"{1e3 * seconds:,.{2 if seconds < 0.01 else 0}f}"

    def query(figure: Any) -> str:
        return ms(figure[0]) + (f" ({figure[1]:.1%})" if figure[1] else "")

    rows: dict[str, tuple[str, Callable[[Any], str]]] = {
        "no filter": ("one query, ms (recall)", query),
        **{name: (f"a filter that keeps {name}", query) for name in list(FILTERS)[1:]},
        "upsert": ("one upsert, ms", ms),
        "load": ("loading and closing, s", "{:.1f}".format),
        "open": ("opening and the first answer, ms", ms),
        "slowest": ("the slowest of the next queries, ms", ms),
        "memory": ("memory beside mapped files, MB", lambda size: f"{size / 1e6:,.0f}"),
        "disk": ("files, MB", lambda size: f"{size / 1e6:,.0f}"),
    }
    parts = []
    for job, stores in record["figures"].items():
        own = stores["knn"]
        columns = {"`Store`": own, "`Index`": own["bare"]}
        columns |= {
            f"{name} {its['version']}": its for name, its in stores.items() if its is not own
        }
        lines = [
            [title, *(show(its[key]) if key in its else "" for its in columns.values())]
            for key, (title, show) in rows.items()
        ]
        parts += [
            markdown([SIZES[job].format(own["n"]), *columns], lines),
            f"A bare commit of SQLite took {ms(own['commit'])} ms. After a deletion, `close` took"
            f" {own['purge']:.1f} s, and the slowest search of another `Store` meanwhile"
            f" {ms(own['search in a rewrite'])} ms.",
        ]
    return "\n\n".join(parts)


@click.command(help=__doc__)
@click.option("--job", "jobs", multiple=True, type=click.Choice(list(SIZES)), help="[default: all]")
@click.option(
    "--store", "names", multiple=True, type=click.Choice(list(STORES)), help="[default: all]"
)
def main(jobs: tuple[str, ...], names: tuple[str, ...]) -> None:
    figures = (load("store") or {}).get("figures", {})
    for job in jobs or SIZES:
        records = Records(job)
        for name in names or STORES:
            with tempfile.TemporaryDirectory() as folder:
                figures.setdefault(job, {})[name] = measure(STORES[name], records, folder)
            save("store", figures)
        if "knn" in figures[job]:
            hold_to_targets(figures[job])
    print(table({"figures": {job: own for job, own in figures.items() if "knn" in own}}))


if __name__ == "__main__":
    main()
