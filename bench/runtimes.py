"""Index build plus search on the native device, beside the same kernels on PoCL."""

import os
import sys
from functools import partial
from typing import Any

import click
import numpy as np

import knn
from bench.jobs import JOBS, Job
from bench.timing import hold_to, interleaved, markdown, save
from knn.runtime.devices import Selection

DEVICES = {"native": "native", "pocl": "portable"}
MOST_OVER_POCL = 1.05


def measure(job: Job, rounds: int) -> dict[str, Any]:
    points, queries = job.arrays()

    def search(device: str) -> Any:
        index = knn.Index(points, metric=job.metric, device=device)
        return index.search(queries, job.k), index.executor.used.kernels[0]

    runs = {name: partial(search, device) for name, device in DEVICES.items()}
    (ours, kernel), (theirs, _) = (run() for run in runs.values())  # these build the kernels
    if not all(map(np.array_equal, ours, theirs)):
        raise click.ClickException(f"{job.name}: the two devices differ")
    return interleaved(runs, rounds, pause=0.05) | {"kernel": kernel}


def table(record: dict[str, Any]) -> str:
    rows = [
        [
            name, f"`{job['kernel']}`", f"{job['native']:.3f}", f"{job['pocl']:.3f}",
            f"{job['native'] / job['pocl']:.2f}",
        ]
        for name, job in record["figures"]["jobs"].items()
    ]  # fmt: skip
    head = [
        "job",
        "kernel",
        "native, s",
        f"PoCL {record['figures']['pocl']}, s",
        "native over PoCL",
    ]
    return markdown(head, rows)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(JOBS)))
@click.option("--rounds", default=9, show_default=True)
def main(names: tuple[str, ...], rounds: int) -> None:
    os.environ.setdefault("POCL_AFFINITY", "1")  # or Linux may wake all its threads on one core
    figures: dict[str, Any] = {"pocl": Selection(DEVICES["pocl"]).best.driver, "jobs": {}}
    for name in names or JOBS:
        figures["jobs"][name] = found = measure(JOBS[name], rounds)
        print(name, found, file=sys.stderr)
        ratio = found["native"] / found["pocl"]
        hold_to(MOST_OVER_POCL, f"{name}'s time over PoCL's", ratio, at_most=True)
    print(table({"figures": figures}))
    if not names:
        save("runtimes", figures)


if __name__ == "__main__":
    main()
