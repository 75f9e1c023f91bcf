"""The first run of a shape after `make`, beside a warm one and a program in C++."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from bench.caches import Caches
from bench.jobs import JOBS, Job
from bench.peers import best_environment
from bench.timing import hold_to, interleaved, markdown, save

SIZES = [
    Job("small", 20_000, 20_000, 3, 5), JOBS["d3"], JOBS["d8"], JOBS["d16"],
    Job("d20", 50_000, 10_000, 20, 20), JOBS["d30"], Job("d57", 100_000, 10_000, 57, 7),
    JOBS["d128"],
]  # fmt: skip
TARGETS = {"d3": 1.6, "d16": 1.3, "d20": 1.1, "d30": 2.1, "d57": 1.3, "d128": 1.3}  # over C++
MOST_OVER_WARM = 1.35
NEEDS = "g++, nanoflann (1.5 or later builds on all cores) and OpenBLAS for OpenMP"


def build_native(folder: Path) -> Path:
    source, program = Path(__file__).with_name("native.cpp"), folder / "native"
    options = "-std=c++17", "-O3", "-march=native", "-fopenmp"
    try:
        subprocess.run(["g++", *options, source, "-o", program, "-lopenblas"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise click.ClickException(f"the C++ program needs {NEEDS}") from error
    return program


def measure(job: Job, caches: Caches, native: Path, rounds: int) -> dict[str, float]:
    output = native.with_name("out")
    command = caches.knn, job.file(), "-"
    labels = np.array(caches.run("warm", *command, specialise="now").split(), int)
    runs = {
        "made": partial(caches.run, "made", *command),
        "warm": partial(caches.run, "warm", *command),
        "native": partial(
            subprocess.run, [native, "tree" if job.d <= 10 else "product", job.file(), output],
            env=best_environment(), check=True,
        ),
    }  # fmt: skip
    seconds = interleaved(runs, rounds, before=caches.reset)
    if np.mean(np.loadtxt(output) != labels) > 0.002:  # its rounding may swap the k-th neighbour
        raise click.ClickException(f"{job.name}: the labels differ from the C++ program's")
    return seconds


def table(record: dict[str, Any]) -> str:
    rows = [
        [
            *(f"{size:,}" for size in case["sizes"]),
            *(f"{case[name]:.2f}" for name in ("made", "warm", "native")),
            f"**{case['native'] / case['made']:.1f}×**",
        ]
        for case in record["figures"].values()
    ]
    head = ["n", "q", "d", "k", "first, s", "warm, s", "C++, s", "C++ over first"]
    return markdown(head, rows)


@click.command(help=__doc__)
@click.option("--rounds", default=7, show_default=True)
def main(rounds: int) -> None:
    figures = {}
    with TemporaryDirectory() as folder:
        native, caches = build_native(Path(folder)), Caches(Path(folder))
        for job in SIZES:
            found = measure(job, caches, native, rounds)
            figures[job.name] = found | {"sizes": [job.n, job.q, job.d, job.k]}
            print(job.name, found, file=sys.stderr)
            hold_to(TARGETS.get(job.name, 0), f"{job.name}'s lead", found["native"] / found["made"])
            slower = found["made"] / found["warm"]
            hold_to(MOST_OVER_WARM, f"{job.name}'s first run over a warm one", slower, at_most=True)
        caches.wait_for_the_background_build()
    save("first_run", figures)
    print(table({"figures": figures}))


if __name__ == "__main__":
    main()
