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
from bench.timing import interleaved, markdown, save


def measure(job: Job, folder: Path) -> dict[str, Any]:
    command = folder / "knn", job.file(), folder / "out", "--stats", folder / "stats"
    run(*command)
    return {
        "n": job.n,
        "q": job.q,
        "seconds": interleaved({"knn": partial(run, *command)})["knn"],
        "kernel_s": json.loads((folder / "stats").read_text())["kernel_s"],
        "memory": peak_memory(*command),
        "limit": memory_limit(job),
    }


def table(record: dict[str, Any]) -> str:
    small, large = record["figures"]
    rows = [
        [f"{row['n']:,}", f"{row['q']:,}", f"{row['seconds']:.2f}", f"{row['kernel_s']:.2f}",
         f"{row['memory'] / 1e6:.0f}", f"{row['limit'] / 1e6:.0f}"]
        for row in (small, large)
    ]  # fmt: skip
    law = large["n"] * math.log(large["n"]) / (small["n"] * math.log(small["n"]))
    return (
        markdown(["n", "q", "whole program, s", "kernels, s", "peak, MB", "limit"], rows)
        + f"\n\nThe kernels' time grows {large['kernel_s'] / small['kernel_s']:.1f} times, "
        f"and n log n grows {law:.1f} times."
    )


def main() -> None:
    d3 = JOBS["d3"]
    with TemporaryDirectory() as folder:
        make_programs(Path(folder))
        jobs = d3, replace(d3, n=10 * d3.n, q=10 * d3.q)
        figures = [measure(job, Path(folder)) for job in jobs]
    print(table({"figures": figures}))
    save("growth", figures)


if __name__ == "__main__":
    main()
