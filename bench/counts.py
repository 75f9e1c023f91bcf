"""Counts each GPU kernel's instructions and memory traffic on Oclgrind's simulated GPU."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import click

from bench import report
from bench.jobs import JOBS, Job
from bench.timing import markdown, save
from codegen.kernels import kernels
from codegen.shape import Shape
from knn.plan.batch import Batch
from knn.runtime import reference
from knn.runtime.devices import Selection
from knn.search import variants
from knn.search.resident import Resident
from knn.system.cores import cores

NAMES = "d3", "d16"
RUNGS = [kernel.name for kernel in kernels("gpu") if kernel.name != "sweep-gpu"]  # for batches
N, Q = 16_384, 256  # the simulator is slow; these queries fill the largest work-group
# Oclgrind would call the helpers that a driver inlines.
OCLGRIND = "oclgrind", "--inst-counts", "--build-options", "-Dinline=__attribute__((always_inline))"
LINE = re.compile(r"^ *(\d+) - (.*?)(?: \((\d+) bytes\))?$", re.MULTILINE)
COLUMNS = {
    "instructions": "instructions", "fma": "float multiply-adds", "loads": "loads and stores",
    "global": "global bytes", "local": "local bytes", "merge": "instructions of `merge`",
    "layout": "layout, per point",
}  # fmt: skip
BUILT = "The layout is built."


class Announcing(Resident):
    """Marks the end of a layout's launches among the simulator's lines."""

    def get(self, *arguments: Any) -> Any:
        layout = super().get(*arguments)
        self.device.wait()
        print(BUILT, flush=True)
        return layout


def simulate(kernel: str, job: str, n: str, q: str) -> None:
    """One search, its layout included. This is what runs under Oclgrind."""
    small, device = replace(JOBS[job], n=int(n), q=int(q)), Selection("auto").best
    (points, queries), shape = small.arrays(), Shape(small.d, small.k)
    variant = next(each for each in kernels() if each.name == kernel).default(shape, device.target)
    keys = variants.search(variant, Announcing(device, points), Batch(queries, shape))
    if (keys != reference.search(points, queries, shape)).any():
        sys.exit("its neighbours are wrong")


def summed(report: str) -> Counter[str]:
    """The COLUMNS over all launches in a part of Oclgrind's output."""
    totals: Counter[str] = Counter()
    for count, what, size in LINE.findall(report):
        totals["instructions"] += int(count) * (what != "phi")  # which only names a register
        if fma := re.match(r"call _Z3fma(?:Dv(\d+))?_?f", what):
            totals["fma"] += int(count) * int(fma[1] or 1)
        if size and (space := what.split()[1]) != "private":
            totals["loads"] += int(count)
            totals[space] += int(size)
    for launch in report.split("Instructions executed for kernel "):
        if launch.startswith("'merge'"):
            totals["merge"] += sum(int(n) for n, what, _ in LINE.findall(launch) if what != "phi")
    return totals


def counted(job: Job, kernel: str) -> dict[str, float]:
    """The search's counts for each pair of a query and a point, and the layout's for each point."""
    code = "import sys, bench.counts; bench.counts.simulate(*sys.argv[1:])"
    command = [*OCLGRIND, sys.executable, "-c", code, kernel, job.name, str(job.n), str(job.q)]
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"KNN_CACHE_DIR": cache, "LC_ALL": "C"}
        done = subprocess.run(
            command, cwd=report.ROOT, env=settings, capture_output=True, text=True
        )
    layout, _, search = map(summed, done.stdout.rpartition(BUILT))
    if done.returncode or not search:
        raise click.ClickException(f"{kernel} failed on Oclgrind:\n{done.stderr}")
    counts = {name: round(search[name] / (job.n * job.q), 2) for name in COLUMNS}
    return counts | {"layout": round(layout["instructions"] / job.n, 2)}


def table(record: dict[str, Any]) -> str:
    parts = []
    for job in record["figures"]["jobs"]:
        rows = [
            [f"`{kernel}`", *(f"{counts[name]:,.1f}" for name in COLUMNS)]
            for kernel, counts in job["kernels"].items()
        ]
        title = "**d = {d}, k = {k}**, n = {n:,}, q = {q:,}, simulated:".format(**job)
        parts += [title, markdown(["kernel", *COLUMNS.values()], rows)]
    tool = record["figures"]["tool"]
    return "\n\n".join([*parts, f"Simulated by {tool}, which ran on {record['device']}."])


@click.command(help=__doc__)
def main() -> None:
    if not shutil.which("oclgrind"):
        raise click.ClickException("Oclgrind is missing: apt install oclgrind")
    version = subprocess.check_output(["oclgrind", "--version"], text=True).strip().splitlines()[0]
    figures: dict[str, Any] = {"tool": version, "jobs": []}
    for job in (replace(JOBS[name], n=N, q=Q) for name in NAMES):
        print(f"simulating d = {job.d}, k = {job.k}", file=sys.stderr)
        with ThreadPoolExecutor(cores()) as pool:
            found = dict(zip(RUNGS, pool.map(partial(counted, job), RUNGS), strict=True))
        figures["jobs"].append({"n": N, "q": Q, "d": job.d, "k": job.k, "kernels": found})
    print(table(save("counts", figures)))
    report.refill(report.GPU_PAGE)


if __name__ == "__main__":
    main()
