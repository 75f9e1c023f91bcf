"""What a memory cap and sharing among devices cost, and what a second rank gains, on d128.

Every figure is a whole `knn IN OUT`, and every run's output must be the same bytes.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import click

from bench.jobs import JOBS
from bench.timing import RESULTS, markdown, save

JOB = JOBS["d128"]
CAP = JOB.d * (JOB.n + JOB.q)  # bytes: a quarter of the job as float32
EXAMPLE = Path(__file__).parent.parent / "examples" / "example.in"
KERNELS = {"brute force": ["--kernel", "simd"], "planned": []}
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


class Run(NamedTuple):
    options: tuple[str, ...] = ()
    ranks: int = 0  # each is bound to a core
    pocl_devices: str | None = None


# In each group the first run is the baseline.
GROUPS = {
    "memory": {"no cap": Run(), "a cap of a quarter of the job": Run(("--memory", str(CAP)))},
    "devices": {
        "one device of PoCL": Run(("--device", "portable"), pocl_devices="pthread"),
        "the same cores as two of its devices": Run(
            ("--device", "0:0,1"), pocl_devices="pthread pthread"
        ),
    },
    "ranks": {
        "one rank": Run(ranks=1),
        "two ranks, `--split points`": Run(("--split", "points"), 2),
        "two ranks, `--split queries`": Run(("--split", "queries"), 2),
    },
}


def once(run: Run, job: Path, kernel: list[str]) -> dict[str, Any]:
    """One run's figures and its output."""
    code = "from knn.cli import start; start.knn()"
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as in an installed program
    if run.pocl_devices:
        env["POCL_DEVICES"] = run.pocl_devices
    with tempfile.TemporaryDirectory() as folder:
        out, stats = Path(folder, "out"), Path(folder, "stats")
        command = [sys.executable, "-c", code, job, out, "--stats", stats, *run.options, *kernel]
        if run.ranks:
            command = [MPIEXEC, "-bind-to", "core", "-n", str(run.ranks), *command, "--mpi"]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, env=env).pid, 0)
        seconds = time.perf_counter() - start
        assert status == 0, command
        return {
            "seconds": seconds,
            "peak_mib": usage.ru_maxrss / 1024,
            "kernel": json.loads(stats.read_text())["kernel"],
            "output": out.read_bytes(),
        }


def measure(runs: dict[str, Run], kernel: list[str], rounds: int, expected: bytes) -> Any:
    """The medians of runs that take turns. Start-up is the same command on the example."""
    jobs: dict[str, list[dict[str, Any]]] = {name: [] for name in runs}
    starts: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            starts[name].append(once(run, EXAMPLE, [])["seconds"])
            jobs[name].append(once(run, JOB.file(), kernel))
            assert jobs[name][-1].pop("output") == expected, f"{name}: the output differs"
    return {
        name: sorted(jobs[name], key=lambda figures: figures["seconds"])[rounds // 2]
        | {"start_s": statistics.median(starts[name])}
        for name in runs
    }


def table(record: dict[str, Any]) -> str:
    rows = []
    for by_kernel in record["figures"].values():
        for kernel, runs in by_kernel.items():
            base = next(iter(runs.values()))
            for name, run in runs.items():
                whole = base["seconds"] / run["seconds"]
                net = (base["seconds"] - base["start_s"]) / (run["seconds"] - run["start_s"])
                speeds = ("", "") if run is base else (f"{whole:.2f}×", f"{net:.2f}×")
                figures = *speeds, f"{run['peak_mib']:.0f}"
                rows.append((name, f"{kernel} (`{run['kernel']}`)", *figures))
    head = "run", "search", "speed", "speed without start-up", "peak MiB per process"
    return markdown(head, rows)


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--rounds", default=7, help="Runs of each command, of which the median counts.")
def main(groups: tuple[str, ...], rounds: int) -> None:
    kept = RESULTS / "scaling.json"
    figures = json.loads(kept.read_text())["figures"] if groups and kept.exists() else {}
    expected = once(Run(), JOB.file(), [])["output"]
    for group in groups or GROUPS:
        if group == "ranks" and not MPIEXEC:
            print("no mpiexec, so the ranks are left out")
            continue
        runs = GROUPS[group]
        figures[group] = {name: measure(runs, k, rounds, expected) for name, k in KERNELS.items()}
    save("scaling", figures)
    print(table({"figures": figures}))


if __name__ == "__main__":
    main()
