"""How the time and the memory of `knn IN OUT` grow with n and q, on the job d3."""

import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.jobs import JOBS, Job
from bench.program import make_programs, memory_limit, peak_memory, run
from bench.timing import hold_to, interleaved, save


def measure(job: Job, folder: Path) -> dict[str, Any]:
    command = folder / "knn", job.file(), folder / "out", "--stats", folder / "stats"
    run(*command)
    return {
        "n": job.n,
        "q": job.q,
        "seconds": interleaved({"knn": partial(run, *command)})["knn"],
        "kernel_s": json.loads((folder / "stats").read_text())["kernel_s"],
        "memory": peak_memory(*command),
    }


def table(record: dict[str, Any]) -> str:
    small, large = record["figures"]
    law = large["n"] * math.log(large["n"]) / (small["n"] * math.log(small["n"]))
    program, kernels = (large[key] / small[key] for key in ("seconds", "kernel_s"))
    return (
        f"With {large['n']:,} points and {large['q']:,} queries, the whole program takes "
        f"{program:.1f} times as long, and its kernels {kernels:.1f} times, where n log n grows "
        f"{law:.1f} times. The peak is then {large['memory'] / 1e6:.0f} MB."
    )


def main() -> None:
    d3 = JOBS["d3"]
    with TemporaryDirectory() as folder:
        make_programs(Path(folder))
        jobs = d3, replace(d3, n=10 * d3.n, q=10 * d3.q)
        figures = [measure(job, Path(folder)) for job in jobs]
    hold_to(memory_limit(jobs[1]), "the peak", figures[1]["memory"], at_most=True)
    print(table({"figures": figures}))
    save("growth", figures)


if __name__ == "__main__":
    main()
