"""The planner's choice beside every kernel that it could have chosen, over shapes and data."""

import os
import time
from functools import partial
from typing import Any

import click
import numpy as np

from bench import jobs, vectors
from bench.jobs import Job
from bench.timing import hold_to, interleaved, markdown, save
from codegen.kernels import contenders
from codegen.shape import Shape
from knn.plan.batch import Batch
from knn.points.segment import Segment
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.search.executor import Executor, Route

TARGET = 1.3
HOPELESS = 2.5  # a kernel that is this far behind is timed only once

SWEEP = [
    Job("uniform", 300_000, 30_000, 3, 5),
    Job("uniform", 1_000_000, 100, 3, 5),
    Job("uniform", 2_000, 200_000, 3, 5),
    Job("uniform", 200_000, 10_000, 10, 10),
    Job("uniform", 10_000, 50_000, 10, 10),
    Job("uniform", 400_000, 10_000, 13, 10),
    Job("uniform", 100_000, 10_000, 16, 10),
    Job("uniform", 200_000, 200, 30, 30),
    Job("uniform", 1_000, 50_000, 30, 30),
    Job("uniform", 50_000, 3_000, 20, 1000),
    Job("uniform", 50_000, 5_000, 128, 10),
    Job("uniform", 20_000, 2_000, 784, 5),
    Job("normal", 200_000, 10_000, 10, 10, jobs.normal),
    Job("normal", 100_000, 5_000, 30, 30, jobs.normal),
    Job("clusters", 100_000, 10_000, 30, 30, jobs.clusters),
    Job("clusters", 50_000, 5_000, 128, 10, jobs.clusters),
    Job("heavy tails", 200_000, 10_000, 10, 10, jobs.heavy_tails),
    Job("heavy tails", 100_000, 5_000, 30, 30, jobs.heavy_tails),
    Job("heavy tails", 50_000, 5_000, 128, 10, jobs.heavy_tails),
    Job("rotated", 100_000, 10_000, 30, 30, jobs.rotated),
    Job("rotated", 30_000, 3_000, 784, 5, jobs.rotated),
    Job("embeddings", 50_000, 5_000, 128, 10, jobs.embeddings),
    Job("embeddings", 20_000, 2_000, 784, 5, jobs.embeddings),
    Job("fashion", 60_000, 2_000, 784, 5, jobs.fashion),
    Job("two points", 200_000, 5_000, 30, 30, jobs.two_points),
    Job("one-hot", 30_000, 3_000, 128, 10, jobs.one_hot),
    Job("far clouds", 30_000, 3_000, 128, 10, jobs.far_clouds),
    Job("queries outside", 1_000_000, 20_000, 3, 5, shift=2),
    Job("queries outside", 200_000, 5_000, 8, 10, shift=1),
    Job("queries outside", 100_000, 5_000, 30, 10, shift=2),
    Job("blobs", 300_000, 10_000, 64, 10, jobs.blobs),
    Job("glosses", 100_000, 16, 384, 10, vectors.glosses),
    Job("glosses", 100_000, 500, 384, 10, vectors.glosses),
    Job("glosses", 100_000, 5_000, 384, 10, vectors.glosses),
    Job("sift", 100_000, 1_000, 128, 10, vectors.sift),
]


def measure(job: Job, device: Device, rounds: int) -> dict[str, Any]:
    shape, (points, queries) = Shape(job.d, job.k), job.arrays()
    kernels = {kernel.name: kernel for kernel in contenders(shape, device.target)}
    answers, chosen = {}, []

    def search(name: str | None, count: int = job.q) -> None:
        executor = Executor(job.d, shape.power, Selection(), kernel=name)
        answers[name] = Route(executor, (Segment(points),)).search(Batch(queries[:count], shape))
        if name is None:
            chosen.extend(executor.used.kernels)

    seconds = {}
    for name in kernels:
        search(name, 16)  # builds its programs
        start = time.perf_counter()
        search(name)
        seconds[name] = time.perf_counter() - start
    close = [name for name in seconds if seconds[name] < HOPELESS * min(seconds.values())]
    runs = {name: partial(search, name) for name in close}
    seconds |= interleaved(runs | {"planned": partial(search, None)}, rounds)
    if not all(np.array_equal(keys, answers[None]) for keys in answers.values()):
        raise click.ClickException(f"the kernels disagree on {job}")
    return {
        "data": job.name,
        "sizes": [job.n, job.q, job.d, job.k],
        "chosen": chosen[0],
        "planned": seconds.pop("planned"),
        "seconds": dict(sorted(seconds.items(), key=lambda item: item[1])),
    }


def table(record: dict[str, Any]) -> str:
    rows = []
    for case in record["figures"]:
        best, least = min(case["seconds"].items(), key=lambda item: item[1])
        sizes = (f"{size:,}" for size in case["sizes"])
        rows.append([case["data"], *sizes, case["chosen"], best, f"{case['planned'] / least:.2f}"])
    return markdown(
        ["data", "n", "q", "d", "k", "chosen", "fastest", "time over the fastest"], rows
    )


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.IntRange(0, len(SWEEP) - 1))
@click.option("--rounds", default=5, show_default=True)
def main(cases: tuple[int, ...], rounds: int) -> None:
    os.environ["KNN_SPECIALISE"] = "now"
    figures = []
    for number in cases or range(len(SWEEP)):
        figures.append(case := measure(SWEEP[number], Selection().best, rounds))
        times = ", ".join(f"{name} {1e3 * s:.0f}" for name, s in case["seconds"].items())
        print(f"{number} {case['data']} {case['sizes']}: {times} ms")
        print(f"  {case['chosen']} in {1e3 * case['planned']:.0f} ms", flush=True)
        ratio = case["planned"] / min(case["seconds"].values())
        hold_to(TARGET, f"case {number}'s ratio", ratio, at_most=True)
    if not cases:
        print(table({"figures": figures}))
        save("planner", figures)


if __name__ == "__main__":
    main()
