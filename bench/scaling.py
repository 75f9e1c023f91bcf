"""What a memory cap costs, and what a second device or a second rank gains, on d128.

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
from typing import Any

from bench.jobs import JOBS
from bench.timing import RESULTS, markdown, save

JOB = JOBS["d128"]
CAP = 4 * JOB.d * (JOB.n + JOB.q) // 4  # a quarter of the job as float32
ROUNDS = 3
KERNELS = {"brute force (`--kernel simd`)": ["--kernel", "simd"], "the planner's choice": []}
ONE_CORE = {"POCL_MAX_PTHREAD_COUNT": "1", "POCL_CPU_MAX_CU_COUNT": "1"}
TWO_DEVICES = ONE_CORE | {"POCL_DEVICES": "basic pthread"}  # each has a thread of its own
KNN = [sys.executable, "-c", "from knn.cli import start; start.knn()"]
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

Run = tuple[int, list[str], dict[str, str]]  # ranks (0 for no MPI), options and environment
Figures = dict[str, dict[str, dict[str, Any]]]

# In each group the first run is the baseline.
GROUPS: dict[str, dict[str, Run]] = {
    "memory": {"no cap": (0, [], {}), "capped": (0, ["--memory", str(CAP)], {})},
    "devices": {
        "one device": (0, ["--device", "pthread"], TWO_DEVICES),
        "two devices": (0, ["--device", "all"], TWO_DEVICES),
    },
    "ranks": {
        "one rank": (1, [], ONE_CORE),
        "two ranks, points": (2, ["--split", "points"], ONE_CORE),
        "two ranks, queries": (2, ["--split", "queries"], ONE_CORE),
    },
}


def once(run: Run, kernel: list[str], folder: Path) -> tuple[dict[str, Any], bytes]:
    """One run's figures and its output."""
    ranks, options, environment = run
    command = [*KNN, str(JOB.file()), str(folder / "out"), "--stats", str(folder / "stats")]
    if ranks:
        command = [str(MPIEXEC), "-bind-to", "core", "-n", str(ranks), *command, "--mpi"]
    start = time.perf_counter()
    process = subprocess.Popen([*command, *options, *kernel], env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0, command
    stats = json.loads((folder / "stats").read_text())
    figures = {"seconds": seconds, "peak_mib": usage.ru_maxrss / 1024, "kernel": stats["kernel"]}
    return figures | {"kernel_s": stats["kernel_s"]}, (folder / "out").read_bytes()


def measure(runs: dict[str, Run], kernel: list[str], outputs: set[bytes]) -> dict[str, Any]:
    """The median run of each, taking turns, after a round that fills the caches."""
    seen: dict[str, list[dict[str, Any]]] = {name: [] for name in runs}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(ROUNDS + 1):
            for name, run in runs.items():
                figures, output = once(run, kernel, Path(folder))
                seen[name].append(figures)
                outputs.add(output)
    assert len(outputs) == 1, "the outputs differ"
    return {
        name: all[-1] | {"seconds": statistics.median(each["seconds"] for each in all[1:])}
        for name, all in seen.items()
    }


def table(record: dict[str, Any]) -> str:
    rows = []
    for group, by_kernel in record["figures"].items():
        for kernel, runs in by_kernel.items():
            base = next(iter(runs.values()))["seconds"]
            for number, (name, run) in enumerate(runs.items()):
                ratio = f"{base / run['seconds']:.2f}× as fast"
                if group == "memory":
                    ratio = f"{run['seconds'] / base:.2f}× the time"
                figures = f"{run['seconds']:.2f}", ratio if number else "", f"{run['peak_mib']:.0f}"
                rows.append(("" if number else kernel, name, run["kernel"], *figures))
    head = "search", "run", "kernel", "seconds", "against the first", "peak MiB of a process"
    return f"{markdown(head, rows)}\n\n{record['device']}, {record['date']}."


def main() -> None:
    outputs: set[bytes] = set()
    figures = {
        group: {name: measure(runs, kernel, outputs) for name, kernel in KERNELS.items()}
        for group, runs in GROUPS.items()
        if group != "ranks" or MPIEXEC
    }
    save("scaling", figures)
    print(table(json.loads((RESULTS / "scaling.json").read_text())))


if __name__ == "__main__":
    main()
