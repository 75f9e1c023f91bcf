"""Runs the contract's suite, the ladder and the benchmark on a GPU, and refills the report.

A kernel that fails a test is not timed, and the others are. Where both OpenCL and CUDA reach the
card, the suite and the benchmark run through both, and both start-ups are timed.

On a CPU it is a rehearsal: the same steps on smaller jobs, whose times count for nothing. On the
simulated card the rehearsal leaves out the ladder, and keeps no figure.
It needs no network. PyTorch, FAISS and cuVS are the peers, where they are installed.
"""

import os
import re
import subprocess
import sys
import time
from functools import partial
from typing import Any

import click
import numpy as np

import knn
from bench import gpu_peers, ladder, report, techniques
from bench.jobs import JOBS, Job
from bench.timing import hold_to, interleaved, is_simulated, markdown, save
from examples import fashion_mnist
from knn.runtime import listing
from knn.runtime.cuda.device import CudaDevice
from knn.runtime.cuda.driver import Constant
from knn.runtime.device import Device

NAMES = ("d3", "d5", "d8", "d16", "d30", "clusters", "k100", "d96", "d128", "fashion")
SUITE = (
    sys.executable, "-m", "pytest", "-q", "-rfE", "--slow",
    "-k", " or ".join([*ladder.RUNGS, "test_gpu_kernels"]),
    "tests/search/test_contract.py", "tests/codegen/test_gpu_kernels.py",
)  # fmt: skip
TESTS_FAILED = 1  # as the status of pytest
REHEARSAL = 20_000, 256  # n and q
SIMULATION = 2000, 32
EXAMPLE = report.ROOT / "examples" / "example.in"
PATIENCE = 2  # seconds; a search that takes longer is timed only once
PEAK_FROM = 96  # dimensions, from which half of the peak is a target
# A streaming multiprocessor's float32 lanes, by compute capability, where they are not 128.
LANES = {(3, 0): 192, (3, 5): 192, (3, 7): 192, (6, 0): 64, (7, 0): 64, (7, 5): 64, (8, 0): 64}


def contract(device: str) -> tuple[str, set[str]]:
    """pytest's summary of the GPU kernels' tests, and the kernels that a failure names.

    They build for minutes, so progress is shown.
    """
    line, failed = "", set()
    settings = {"cwd": report.ROOT, "env": os.environ | {"KNN_DEVICE": device}, "text": True}
    with subprocess.Popen(SUITE, stdout=subprocess.PIPE, **settings) as suite:
        for line in suite.stdout or ():
            print(line, end="", flush=True)
            if test := re.match(r"(?:FAILED|ERROR) (\S+)", line):
                failed |= {name for name in ladder.RUNGS if name in test[1]}
    if suite.returncode not in (0, TESTS_FAILED) or "naive" in failed or "passed" not in line:
        raise click.ClickException("the suite failed for the baseline, so nothing was timed")
    return ", ".join(re.findall(r"\d+ (?:passed|failed|errors?)", line)), failed


def float32_peak(device: Device) -> float | None:
    """An NVIDIA card's operations a second, at the clock that its driver reports."""
    if not listing.is_nvidia(device):
        return None
    if isinstance(device, CudaDevice):
        hertz = 1e3 * device.attribute(Constant.CU_DEVICE_ATTRIBUTE_CLOCK_RATE)
    else:
        hertz = 1e6 * device.handle.max_clock_frequency
    return 2 * LANES.get(device.compute_capability, 128) * device.cores * hertz or None


def other_route(device: Device) -> Device | None:
    """The same card through the other kind of device, where both OpenCL and CUDA reach it."""
    card = device.name.removesuffix(" (CUDA)")
    others = (each for each in listing.all_devices() if type(each) is not type(device))
    return next((each for each in others if each.name.removesuffix(" (CUDA)") == card), None)


def search_on(device: Device, points: Any, queries: Any, k: int) -> tuple[Any, Any]:
    return knn.Index(points, device=device.address).search(queries, k)


def start_ups(devices: list[Device]) -> dict[str, float]:
    """The whole program's seconds on the example, which are nearly all the driver's start."""
    command = [*ladder.KNN, str(EXAMPLE), os.devnull, "--device"]
    runs = {
        device.platform: partial(subprocess.check_call, [*command, device.address], cwd=report.ROOT)
        for device in devices
    }
    interleaved(runs, rounds=1)  # which builds
    return interleaved(runs)


def measure(
    job: Job, device: Device, peers: dict[str, gpu_peers.Search], failed: set[str]
) -> dict[str, Any]:
    """Seconds from arrays on the host to answers on the host, and those of our kernels alone."""
    points, queries = job.arrays()
    if device.target.kind != "gpu" or is_simulated(device):
        n, q = SIMULATION if is_simulated(device) else REHEARSAL
        points, queries = points[:n], queries[:q]
    figures: dict[str, Any] = {"n": len(points), "q": len(queries), "d": job.d, "k": job.k}
    for name in (None,) if "matrix" in failed else (None, "matrix"):
        for _ in range(2):  # the first run builds
            before, index = device.usage.kernel_s, knn.Index(points, kernel=name)
            index.search(queries, job.k)
        figures[f"{name or 'kernel'}_s"] = device.usage.kernel_s - before
        figures.setdefault("kernel", index.executor.used.kernels[0])
    if figures["kernel"] in failed:
        raise click.ClickException(f"its kernel, {figures['kernel']}, failed a test")

    def ours() -> Any:
        return knn.Index(points).search(queries, job.k)

    rows, runs, seconds = ours()[1], {"knn": ours}, {}
    for name, search in peers.items():
        try:
            search(points, queries[:64], job.k)
            start = time.perf_counter()
            theirs = search(points, queries, job.k)[1]
        except Exception as error:  # a peer's trouble must not cost the other figures
            print(f"{job.name}: {name} failed: {error}", file=sys.stderr)
            continue
        seconds[name] = time.perf_counter() - start
        if not no_farther(points, queries, rows, theirs):
            raise click.ClickException(f"{job.name}: {name} found nearer points")
        if seconds[name] < PATIENCE:
            runs[name] = partial(search, points, queries, job.k)
    seconds |= interleaved(runs, rounds=3)
    return figures | {"seconds": seconds.pop("knn"), "peers": seconds}


def no_farther(points: Any, queries: Any, ours: Any, theirs: Any) -> bool:
    """Whether a sample of our neighbours is as near as theirs, in float64 and within rounding."""
    some = slice(None, None, max(1, len(queries) // 200))
    own, other = (
        np.sort(np.square(points[rows[some]] - queries[some, None].astype(float)).sum(axis=2))
        for rows in (ours, theirs)
    )
    return bool((own <= other * (1 + (points.shape[1] + 3) * 2.0**-23)).all())


def rates(job: dict[str, Any]) -> list[float]:
    """The operations a second of the planner's kernel and of `matrix`, as brute force counts."""
    operations = 2 * job["n"] * job["q"] * job["d"]
    return [operations / job[key] for key in ("kernel_s", "matrix_s") if key in job]


def lead(job: dict[str, Any]) -> float:
    """Over PyTorch, or 0 without it."""
    torch = (seconds for peer, seconds in job["peers"].items() if peer.startswith("PyTorch"))
    return min(torch, default=0) / job["seconds"]


def hold_to_targets(figures: dict[str, Any]) -> None:
    for name, job in figures["jobs"].items():
        if lead(job):
            hold_to(5 if job["d"] <= 30 else 2, f"{name}'s lead over PyTorch", lead(job))
        for rate in rates(job) if figures["peak"] and job["d"] >= PEAK_FROM else ():
            hold_to(0.5, f"{name}'s share of the peak", rate / figures["peak"])


def results(figures: dict[str, Any]) -> str:
    rows, peak = [], figures["peak"]
    for name, job in figures["jobs"].items():
        shares = [
            f"{rate / peak:.0%}" if peak else f"{rate / 1e9:,.0f} GFLOP/s" for rate in rates(job)
        ]
        rows.append([
            name, f"`{job['kernel']}`", f"{1000 * job['seconds']:,.1f}",
            f"{lead(job):.1f}×" if lead(job) else "not measured",
            ", ".join(f"{peer} {1000 * seconds:,.1f}" for peer, seconds in job["peers"].items()),
            *(shares if job["d"] >= PEAK_FROM else ("", "")),
        ])  # fmt: skip
    head = ["job", "kernel", "knn, ms", "over PyTorch", "peers, ms", "of peak", "`matrix` of peak"]
    return markdown(head, rows)


def table(record: dict[str, Any]) -> str:
    figures = record["figures"]
    if figures["kind"] != "gpu":
        peers = dict.fromkeys(peer for job in figures["jobs"].values() for peer in job["peers"])
        return (
            f"**Not measured on a GPU.** The command was rehearsed on {record['device']}, "
            f"{record['date']}: the suite had {figures['contract']}, and {len(figures['jobs'])} "
            f"shortened jobs were checked against {', '.join(peers) or 'no peer'}."
        )
    peak = f"{figures['peak'] / 1e12:.1f} TFLOP/s" if figures["peak"] else "unknown"
    starts = [f"{seconds:.2f} s through {name}" for name, seconds in figures["start_ups"].items()]
    return (
        f"{results(figures)}\n\nMeasured on {record['device']}, {record['date']}, whose float32 "
        f"peak is {peak}. The contract's suite had {figures['contract']}. The whole program "
        f"takes {' and '.join(starts)} on the example."
    )


@click.command(help=__doc__)
@click.option("--device", "spec", metavar="SPEC", help="As for knn. [default: the best GPU]")
@click.option("--peak", type=float, metavar="TFLOPS", help="The card's float32 peak.")
def main(spec: str | None, peak: float | None) -> None:
    start = time.perf_counter()
    device = ladder.device(spec)
    kind, os.environ["KNN_DEVICE"] = device.target.kind, device.address
    is_real = kind == "gpu" and not is_simulated(device)
    print(f"{'Checking' if is_real else 'No GPU, so rehearsing on'} {device.name}", flush=True)

    routes, peers = [device], gpu_peers.installed(kind if is_real else "cpu")
    summary, failed = contract(device.address)
    if other := other_route(device):
        print(f"Checking the same card through {other.platform}", flush=True)
        try:
            others_summary, others_failed = contract(other.address)
        except click.ClickException:
            others_summary, others_failed = "the baseline failed", {"naive"}
        summary += f"; through {other.platform}, {others_summary}"
        if not others_failed:
            routes.append(other)
            peers[f"knn through {other.platform}"] = partial(search_on, other)

    peak = 1e12 * peak if peak else float32_peak(device)
    figures = {"kind": kind, "peak": peak, "contract": summary, "jobs": {}}
    figures["start_ups"] = start_ups(routes)
    if not is_simulated(device):
        ladder.run(failed)
        techniques.run(failed)
    for name in NAMES:
        if name != "fashion" or fashion_mnist.FOLDER.exists():
            print(f"the job {name}", file=sys.stderr)
            try:
                found = measure(JOBS[name], device, peers, failed)
            except (knn.KnnError, click.ClickException) as error:
                print(f"{name} is left out: {error}", file=sys.stderr)
                summary += f", {name} left out"
                continue
            figures["jobs"][name] = found
            if not is_simulated(device):
                save("gpu_check", figures, device)
    if is_simulated(device):
        print(f"{len(figures['jobs'])} shortened jobs ran. A simulator's times are not shown.")
    else:
        print(results(figures))
        if is_real:
            hold_to_targets(figures)
        report.renew_report()
        print(f"Done in {time.perf_counter() - start:.0f} s. The figures are in bench/results.")
    if re.search("failed|error|left out", summary):
        raise click.ClickException(f"{summary}; not timed: {', '.join(sorted(failed)) or 'none'}")


if __name__ == "__main__":
    try:
        main()
    except knn.KnnError as error:
        sys.exit(f"Error: {error}")
