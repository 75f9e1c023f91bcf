"""How long the whole program takes with warm caches, after `make`, and with none."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from bench import timing
from bench.jobs import JOBS
from bench.program import make_programs
from knn.runtime.devices import Selection
from tools.install import SOURCE

CONTEXT = """
import pyopencl as cl
context = cl.Context([cl.get_platforms()[{}].get_devices()[{}]])
"""
TRIVIAL = """
queue = cl.CommandQueue(context)
program = cl.Program(context, "kernel void one(global int *x) { x[0] = 1; }").build()
program.one(queue, (1,), None, cl.Buffer(context, cl.mem_flags.WRITE_ONLY, 4)).wait()
"""
SET_BY_KNN = "PYOPENCL_NO_CACHE", "POCL_WORK_GROUP_SPECIALIZATION", "POCL_CACHE_DIR"
STATES = "warm", "made", "empty"
TARGETS = {"warm": 1.25, "empty": 2.5}  # over the baseline


class Caches:
    """Runs commands with every cache in a given state: knn's, the driver's and pyopencl's."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.run("warm", [folder / "knn-gen", "warm"])
        shutil.copytree(folder / "warm", folder / "after-make")

    def run(self, state: str, command: list[Any]) -> bytes:
        caches = self._folder / state
        if state != "warm":
            shutil.rmtree(caches, ignore_errors=True)
        if state == "made":
            shutil.copytree(self._folder / "after-make", caches, copy_function=os.link)
        variables = {name: value for name, value in os.environ.items() if name not in SET_BY_KNN}
        for name in ("XDG_CACHE_HOME", "KNN_CACHE_DIR", "CUDA_CACHE_PATH"):
            variables[name] = str(caches / name)
        return subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout


def measure(folder: Path, jobs: list[str], rounds: int) -> dict[str, dict[str, float]]:
    """The seconds of the baselines and of each job, by state."""
    make_programs(folder)
    caches = Caches(folder)
    context = CONTEXT.format(*Selection().best.address.split(":"))
    files = {"example": SOURCE / "examples" / "example.in"} | {j: JOBS[j].file() for j in jobs}
    commands = {name: [folder / "knn", path, "-"] for name, path in files.items()}
    answers = {name: caches.run("warm", command) for name, command in commands.items()}

    def job(state: str, name: str) -> None:
        assert caches.run(state, commands[name]) == answers[name], f"{name} changed its answer"

    baselines = {"warm": context, "empty": context + TRIVIAL}
    figures = {}
    for state in STATES:
        runs = {name: partial(job, state, name) for name in commands}
        if state in baselines:
            runs["baseline"] = partial(caches.run, state, [sys.executable, "-c", baselines[state]])
        figures[state] = timing.interleaved(runs, rounds * (2 if state == "warm" else 1))
    return figures


def table(record: dict[str, Any]) -> str:
    figures = record["figures"]
    warm = figures["warm"]
    opening, building = warm["baseline"], figures["empty"]["baseline"]
    rows = [
        [
            name,
            *(f"{max(figures[state][name] - warm[name], 0):.1f} s" for state in ("made", "empty")),
        ]
        for name in figures["made"]
    ]
    return (
        f"A warm run of the example takes {warm['example']:.2f} s, where pyopencl alone takes "
        f"{opening:.2f} s to open a context. Compiling adds to a first run:\n\n"
        f"{timing.markdown(['job', 'after `make`', 'with all caches empty'], rows)}\n\n"
        f"With all caches empty, pyopencl alone takes {building:.1f} s to run a trivial kernel."
    )


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1, type=click.Choice(list(JOBS)))
@click.option("--rounds", default=5, type=click.IntRange(1))
def main(jobs: tuple[str, ...], rounds: int) -> None:
    with TemporaryDirectory() as folder:
        figures = measure(Path(folder), list(jobs or ("d3", "d16")), rounds)
    for state, name in (("warm", "example"), *(("empty", name) for name in figures["made"])):
        ratio = figures[state][name] / figures[state]["baseline"]
        timing.hold_to(TARGETS[state], f"{name}'s {state} ratio", ratio, at_most=True)
    timing.save("startup", figures)
    print(table({"figures": figures}))


if __name__ == "__main__":
    main()
