"""The whole of a warm `knn IN OUT` beside the best Python script, and its peak memory."""

import compileall
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from bench.jobs import JOBS, Job
from bench.peers import PEERS, best_environment
from bench.search import CLOSE, contenders
from bench.timing import hold_to, interleaved, markdown, save
from tools.install import SOURCE, write_programs

TARGETS = {"d3": 2, "d5": 4, "d8": 5, "d16": 3, "d30": 2, "clusters": 3, "d128": 2}
NAMES = [*TARGETS, "k100", "d96", "fashion"]
SLOWEST_IMPORT = 2  # seconds by which a slower search may still make the faster script
SCRIPT = Path(__file__).with_name("script.py")


def run(*command: Any) -> None:
    subprocess.run(command, env=best_environment(), check=True)


def peak_memory(*command: Any) -> int:
    """The most bytes that the program has resident, less the pages of its mapped input."""
    peak, process = 0, subprocess.Popen(command)
    folder, mapped = Path(f"/proc/{process.pid}"), f" {command[1]}\n"
    while process.poll() is None:
        try:
            areas = (folder / "smaps").read_text().split("VmFlags:")
        except OSError:
            break
        sizes = (area.partition("\nRss:")[2].split(None, 1) for area in areas if mapped not in area)
        peak = max(peak, 1024 * sum(int(size[0]) for size in sizes if size))
    if process.wait():
        raise click.ClickException(f"{command[0]} failed")
    return peak


def memory_limit(job: Job) -> int:
    """200 MB, and three times the points, the queries and each neighbour's distance."""
    return 200_000_000 + 3 * 4 * ((job.n + job.q) * job.d + job.q * job.k)


def measure(job: Job, folder: Path, rounds: int) -> dict[str, Any]:
    ours = folder / "knn", job.file(), folder / "knn.out"
    run(*ours)
    runs = {
        name: partial(run, sys.executable, SCRIPT, name, job.file(), folder / f"{name}.out")
        for name in contenders(job, *job.arrays(), SLOWEST_IMPORT)
    }
    trial = interleaved(runs, 1)
    runs = {name: runs[name] for name in runs if trial[name] < CLOSE * min(trial.values())}
    seconds = interleaved(runs | {"knn": partial(run, *ours)}, rounds)
    for name in runs:  # a peer's rounding may swap the k-th neighbour
        if np.mean(np.loadtxt(folder / f"{name}.out") != np.loadtxt(ours[2])) > 0.002:
            raise click.ClickException(f"{job.name}: the labels differ from {name}'s")
    return {"seconds": seconds.pop("knn"), "peers": seconds, "memory": peak_memory(*ours)}


def table(record: dict[str, Any]) -> str:
    rows = []
    for name, figures in record["figures"].items():
        peer, theirs = min(figures["peers"].items(), key=lambda item: item[1])
        rows.append([
            name, f"{figures['seconds']:.2f}", peer, f"{theirs:.2f}",
            f"**{theirs / figures['seconds']:.1f}×**", f"{figures['memory'] / 1e6:.0f}",
        ])  # fmt: skip
    head = ["job", "knn, s", "Polars with", "s", "ratio", "knn's peak, MB"]
    return markdown(head, rows)


def make_programs(folder: Path) -> None:
    for package in ("knn", "codegen"):
        compileall.compile_dir(SOURCE / package, quiet=2)
    write_programs(folder, Path(sys.executable))


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(JOBS)))
@click.option("--rounds", default=5, show_default=True)
def main(names: tuple[str, ...], rounds: int) -> None:
    if not PEERS:
        raise click.ClickException("no peer is installed; run `make bench`")
    figures = {}
    with TemporaryDirectory() as folder:
        make_programs(Path(folder))
        for name in names or NAMES:
            figures[name] = found = measure(JOBS[name], Path(folder), rounds)
            print(name, found, file=sys.stderr)
            ratio = min(found["peers"].values()) / found["seconds"]
            hold_to(TARGETS.get(name, 0), f"{name}'s ratio", ratio)
            hold_to(memory_limit(JOBS[name]), f"{name}'s peak", found["memory"], at_most=True)
    print(table({"figures": figures}))
    if not names:
        save("program", figures)


if __name__ == "__main__":
    main()
