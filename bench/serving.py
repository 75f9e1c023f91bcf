"""Embeddings in a service: single queries, filters, loading, memory and one-off searches.

The exact peer is FAISS's flat search by products. turbovec is approximate, and shows its recall.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np

import knn
from bench.jobs import JOBS
from bench.peers import best_environment
from bench.timing import hold_to, interleaved, markdown, save
from knn.runtime.devices import Selection

K, ROUNDS, PAUSE, MILLION = 10, 7, 0.1, 1_000_000
CALLS = 20  # single queries in a round
SHARES = 0.1, 0.01, 0.001  # of the rows, that a filter keeps
# The least ratios for one query: with AVX-512, and on any other processor.
TARGETS = {"glosses": (25, 18), "million": (20, 16)}
FAISS_METRICS = {
    "euclidean": "METRIC_L2",
    "cosine": "METRIC_INNER_PRODUCT",
    "inner_product": "METRIC_INNER_PRODUCT",
    "manhattan": "METRIC_L1",
}


def mixed(glosses: Any, n: int) -> Any:
    """Makes n unit vectors, each the sum of one gloss and half of another."""
    rng, rows = np.random.default_rng(0), np.empty((n, glosses.shape[1]), np.float32)
    for part in np.array_split(rows, n // 10_000):
        first, second = glosses[rng.integers(len(glosses), size=(2, len(part)))]
        part[:] = first + second / 2
        part /= np.linalg.norm(part, axis=1, keepdims=True)
    return rows


def each_call(searches: dict[str, Callable[[int], object]], calls: int = CALLS) -> dict[str, float]:
    """The median seconds of a call, which is given its number. The searches take turns."""
    seconds: dict[str, list[float]] = {name: [] for name in searches}
    for turn in range(ROUNDS):
        for name, search in searches.items():
            time.sleep(PAUSE)
            for call in range(turn * calls, (turn + 1) * calls):
                start = time.perf_counter()
                search(call)
                seconds[name].append(time.perf_counter() - start)
    return {name: float(np.median(times)) for name, times in seconds.items()}


def on_a_built_index(points: Any, queries: Any) -> dict[str, Any]:
    import faiss
    import turbovec

    index, flat = knn.Index(points, metric="cosine"), faiss.IndexFlatIP(points.shape[1])
    approximate = turbovec.TurboQuantIndex(points.shape[1], 4)
    flat.add(points)
    approximate.add(points)
    searches = {
        "knn": lambda i: index.search(queries[i], K),
        "FAISS": lambda i: flat.search(queries[i : i + 1], K),
        "turbovec": lambda i: approximate.search(queries[i : i + 1], K),
    }
    found = [(searches["knn"](i)[1], searches["turbovec"](i)[1]) for i in range(200)]
    figures: dict[str, Any] = {"one": each_call(searches), "filters": {}}
    figures["recall"] = float(np.mean([np.isin(*pair) for pair in found]))
    for share in SHARES:
        figures["filters"][str(share)] = filtered(index, flat, queries, share)
    with tempfile.TemporaryDirectory() as folder:
        index.save(path := f"{folder}/index")
        runs = {
            "knn": lambda: three(partial(knn.Index.load(path, mmap=True).search, k=K), queries),
            "FAISS": lambda: three(partial(flat.search, k=K), queries),
        }
        figures["loading"] = interleaved(runs, ROUNDS, PAUSE)
    return figures


def three(search: Any, queries: Any) -> None:
    for i in range(3):
        search(queries[i : i + 1])


def filtered(index: Any, flat: Any, queries: Any, share: float) -> dict[str, float]:
    """Each query has other rows, which both libraries are given as a mask and as a list."""
    import faiss

    masks = np.random.default_rng(1).random((CALLS, len(index)), np.float32) < share
    lists, bitmaps = list(map(np.flatnonzero, masks)), np.packbits(masks, 1, "little")

    def theirs(selector: Any, chosen: Any, i: int) -> None:
        own = selector(chosen[i % CALLS])
        flat.search(queries[i : i + 1], K, params=faiss.SearchParameters(sel=own))

    return each_call({
        "knn mask": lambda i: index.search(queries[i], K, where=masks[i % CALLS]),
        "FAISS mask": partial(theirs, faiss.IDSelectorBitmap, bitmaps),
        "knn list": lambda i: index.search(queries[i], K, where=lists[i % CALLS]),
        "FAISS list": partial(theirs, faiss.IDSelectorArray, lists),
    })  # fmt: skip


def bytes_of_codes(points: Any, queries: Any) -> dict[str, float]:
    """What an index holds beside its points, for each value, after each sequence of calls."""
    calls = {"single queries": queries[:20], "a batch": [queries]}
    figures = {}
    for names in ["single queries"], ["a batch"], [*calls][::-1], [*calls]:
        index = knn.Index(points, metric="cosine")
        for call in (call for name in names for call in calls[name]):
            index.search(call, K)
        figures[", and then ".join(names)] = (index.nbytes - points.nbytes) / points.size
    return figures


def one_off(points: Any, queries: Any, metric: str, q: int) -> float:
    """FAISS's time over knn's."""
    import faiss

    runs = {
        "knn": partial(knn.nearest, points, queries[:q], K, metric=metric),
        "FAISS": partial(faiss.knn, queries[:q], points, K, getattr(faiss, FAISS_METRICS[metric])),
    }
    runs["knn"]()  # builds its programs
    seconds = interleaved(runs, ROUNDS, PAUSE)
    return seconds["FAISS"] / seconds["knn"]


def table(record: dict[str, Any]) -> str:
    figures, rows = record["figures"], []

    def add(name: str, call: str, own: float, peer: float) -> None:
        rows.append(
            [name, call, f"{1e3 * own:,.2f}", f"{1e3 * peer:,.2f}", f"**{peer / own:.1f}×**"]
        )

    for name, built in figures["built"].items():
        add(name, "one query", built["one"]["knn"], built["one"]["FAISS"])
        for share, times in built["filters"].items():
            for form in "mask", "list":
                call = f"a {form} of {100 * float(share):g}% of the rows"
                add(name, call, times[f"knn {form}"], times[f"FAISS {form}"])
        add(name, "loading and three queries", built["loading"]["knn"], built["loading"]["FAISS"])
    approximate = [
        [name, f"{1e3 * built['one']['turbovec']:.2f}", f"{built['recall']:.1%}"]
        for name, built in figures["built"].items()
    ]
    once = [
        [f"`{metric}`", *(f"{ratio:.1f}×" for ratio in ratios.values())]
        for metric, ratios in figures["once"].items()
    ]
    memory = [[name, f"{size:.2f}"] for name, size in figures["memory"].items()]
    sizes = [f"q = {q}" for q in figures["once"]["cosine"]]
    return "\n\n".join([
        markdown(["points", "call", "knn, ms", "FAISS, ms", "ratio"], rows),
        markdown(["turbovec at four bits", "one query, ms", "true neighbours found"], approximate),
        markdown(["after", "bytes of codes for each value"], memory),
        markdown(["`faiss.knn` over `knn.nearest`", *sizes], once),
    ])  # fmt: skip


@click.command(help=__doc__)
def main() -> None:
    if (environment := best_environment()) != dict(os.environ):  # BLAS reads it as it loads
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    points, queries = JOBS["glosses"].arrays()
    figures: dict[str, Any] = {"built": {}, "once": {}, "memory": bytes_of_codes(points, queries)}
    hold_to(0.7, "the codes of single queries", figures["memory"]["single queries"], at_most=True)
    for name in TARGETS:
        own = points if name == "glosses" else mixed(points, MILLION)
        figures["built"][name] = built = on_a_built_index(own, queries)
        target = TARGETS[name][Selection().best.target.width < 16]
        hold_to(target, f"one query on {name}", built["one"]["FAISS"] / built["one"]["knn"])
        hold_to(0.7, f"loading {name}", built["loading"]["FAISS"] / built["loading"]["knn"])
        for share, times in list(built["filters"].items())[1:]:
            for form in "mask", "list":
                ratio = times[f"FAISS {form}"] / times[f"knn {form}"]
                hold_to(2, f"a {form} of {share} of {name}", ratio)
    for metric in FAISS_METRICS:
        sizes = 1, 10, 30, 100
        figures["once"][metric] = {str(q): one_off(points, queries, metric, q) for q in sizes}
        hold_to(1, f"one-off searches under {metric}", min([*figures["once"][metric].values()][:3]))
    print(table({"figures": figures}))
    save("serving", figures)


if __name__ == "__main__":
    main()
