"""What a run costs besides its work: starting, empty caches, and builds in the background."""

import statistics
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from bench.caches import Caches
from bench.jobs import JOBS, Job
from bench.timing import hold_to, interleaved, markdown, save
from tools.install import SOURCE

BARE = "import os, numpy; os._exit(0)"
FIRST_SEARCH = """
import time, numpy, knn
points = numpy.random.default_rng(0).random((50_000, {}), numpy.float32)
start = time.perf_counter()
knn.Index(points).search(points[:1000], 10)
print(time.perf_counter() - start)
"""
EXAMPLE = SOURCE / "examples" / "example.in"
TWENTY = [Job("shape", 40_000, 4_000, d, 3 + d % 7) for d in range(3, 43, 2)]
MOST_OVER_BARE, MOST_WITH_BUILDS, MOST_FIRST_SECONDS = 1.4, 1.05, 1


def measure(caches: Caches, rounds: int) -> dict[str, Any]:
    bare = sys.executable, "-c", BARE
    caches.run("warm", caches.knn, EXAMPLE, "-", specialise="now")
    commands = {"example": (caches.knn, EXAMPLE, "-"), "bare": bare}
    warm = {name: partial(caches.run, "warm", *command) for name, command in commands.items()}
    files = {"example": EXAMPLE, "d3": JOBS["d3"].file(), "d16": JOBS["d16"].file()}
    empty = {
        name: partial(caches.run, "empty", caches.knn, file, "-") for name, file in files.items()
    }
    shapes = [job.file() for job in TWENTY]

    def twenty(when: str) -> None:
        for file in shapes:
            caches.run("made", caches.knn, file, "-", specialise=when)

    def first_search(d: int) -> float:
        caches.reset("empty")
        return float(caches.run("empty", sys.executable, "-c", FIRST_SEARCH.format(d)))

    in_a_row = {when: partial(twenty, when) for when in ("auto", "never")}
    return {
        "make": caches.make_seconds,
        "warm": interleaved(warm, 10 * rounds),
        "empty": interleaved(empty, rounds, before=lambda _: caches.reset("empty")),
        "first": {d: statistics.median(map(first_search, [d] * rounds)) for d in (3, 30, 128)},
        "twenty": interleaved(in_a_row, rounds, before=lambda _: caches.reset("made")),
    }


def table(record: dict[str, Any]) -> str:
    make, warm, empty, twenty = map(record["figures"].get, ("make", "warm", "empty", "twenty"))
    rows = {
        "the example, warm": warm["example"],
        "a process that imports NumPy and leaves": warm["bare"],
        "twenty new shapes in a row after `make`, with builds in the background": twenty["auto"],
        "the same without those": twenty["never"],
        "building the general tier, as `make` does": make,
        **{
            f"{'the ' * (name == 'example')}{name} with every cache empty": empty[name]
            for name in empty
        },
        **{
            f"the first `Index.search` with every cache empty, 50,000 × {d}, 1,000 queries": seconds
            for d, seconds in record["figures"]["first"].items()
        },
    }
    return markdown(["what", "s"], [(what, f"{seconds:.3f}") for what, seconds in rows.items()])


@click.command(help=__doc__)
@click.option("--rounds", default=5, type=click.IntRange(1))
def main(rounds: int) -> None:
    with TemporaryDirectory() as folder:
        figures = measure(caches := Caches(Path(folder)), rounds)
        caches.wait_for_the_background_build()
    warm, twenty = figures["warm"], figures["twenty"]
    hold_to(MOST_OVER_BARE, "the example's ratio", warm["example"] / warm["bare"], at_most=True)
    hold_to(
        MOST_WITH_BUILDS, "the background's cost", twenty["auto"] / twenty["never"], at_most=True
    )
    for d, seconds in figures["first"].items():
        hold_to(MOST_FIRST_SECONDS, f"the first search at d = {d}", seconds, at_most=True)
    save("startup", figures)
    print(table({"figures": figures}))


if __name__ == "__main__":
    main()
