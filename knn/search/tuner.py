"""Finds a kernel's fastest parameters on a device: compile, verify, then time."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codegen.kernels import KERNELS
from codegen.program import Family
from codegen.shape import Shape, clamp
from knn.arrays import Floats, Keys
from knn.errors import DeviceError
from knn.limits import require_memory
from knn.runtime.device import Device
from knn.search import reference
from knn.search.driver import open_driver
from knn.search.keys import values_of
from knn.search.tuning import remember

ROUNDS = 5
MARGIN = 1.05  # by which a candidate must beat the default, in all rounds but one
HOPELESS = 3  # a candidate so many times slower than the best is not timed again
RUN_SECONDS = 0.05  # of kernels, long enough to time
COORDINATES = 1 << 22  # of the points that are timed
VERIFIED = 1 << 20  # coordinates that the reference compares, for each query of the small job
QUERIES_PER_CORE = 256  # give every core some of the largest tiles
MOST_QUERIES = 1 << 16
QUERY_BYTES = 64 << 20  # of the queries that are timed, and their keys


@dataclass
class Trial:
    """What became of one candidate."""

    kernel: Family
    fault: str | None = None
    seconds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


class Outcome(NamedTuple):
    trials: list[Trial]  # the default first
    winner: Trial
    n: int
    q: int
    path: Path  # where the winner is noted


def candidates(name: str, shape: Shape, device: Device) -> list[Family]:
    """A kernel's distinct candidates; a device's limits may make several alike."""
    return list(dict.fromkeys(KERNELS[name].candidates(shape, device.target)))


def steps(name: str, shape: Shape, device: Device) -> int:
    """How often `tune` reports progress."""
    return len(candidates(name, shape, device)) * (1 + ROUNDS)


def tune(name: str, shape: Shape, device: Device, step: Callable[[], object]) -> Outcome:
    """Tries every candidate, and stores the default unless another is clearly faster."""
    trials = [Trial(kernel) for kernel in candidates(name, shape, device)]
    n = max(clamp(COORDINATES // shape.d, 16, 1 << 18), 2 * shape.k)
    require_memory(16 * n * shape.d + 1024 * shape.k, "tuning")
    _verify(trials, shape, device, step)
    _require_one(trials, name, device)

    pilot = next(trial.kernel for trial in trials if not trial.fault)
    points, queries, expected = _timed_job(pilot, device, n)
    for _ in range(ROUNDS):
        best = min((min(t.seconds) for t in trials if t.seconds and not t.fault), default=0)
        for trial in trials:
            if not trial.fault and min(trial.seconds, default=0) <= HOPELESS * best:
                _time(trial, device, points, queries, expected)
            step()
    _require_one(trials, name, device)
    chosen = winner(trials)
    return Outcome(trials, chosen, len(points), len(queries), remember(name, chosen.kernel, device))


def winner(trials: list[Trial]) -> Trial:
    """The first trial, unless it failed or another is clearly faster."""
    default, fastest = trials[0], min((t for t in trials if not t.fault), key=lambda t: t.median)
    if default.fault:
        return fastest
    rounds = list(zip(fastest.seconds, default.seconds, strict=False))
    wins = sum(ours * MARGIN < theirs for ours, theirs in rounds)
    return fastest if wins >= max(len(rounds) - 1, 1) else default


def parameters(kernel: Family, among: list[Family]) -> str:
    """The parameters in which some kernels differ, for people."""
    names = [f.name for f in fields(kernel) if len({getattr(k, f.name) for k in among}) > 1]
    return " ".join(f"{name}={getattr(kernel, name)}" for name in names) or "the only candidate"


def _verify(trials: list[Trial], shape: Shape, device: Device, step: Callable[[], object]) -> None:
    """Holds each candidate to the reference, on a job with ties and with ragged last tiles."""
    n = shape.k + clamp(VERIFIED // shape.d, 9, 3001)
    points, queries = _rows(n, shape.d, seed=3), _rows(clamp(VERIFIED // n, 1, 37), shape.d, seed=4)
    points[1::2] = points[: n // 2]
    expected = reference.search(points, queries, shape)
    for trial in trials:
        try:
            if not _agree(_search(trial.kernel, device, points, queries)[0], expected, shape):
                trial.fault = "wrong answers"
        except DeviceError as error:
            trial.fault = str(error)
        step()


def _agree(keys: Keys, expected: Keys, shape: Shape) -> bool:
    if shape.power % 1 > 0:  # devices may round a fractional power differently
        return np.allclose(values_of(keys), values_of(expected), rtol=1e-4, atol=0)
    return np.array_equal(keys, expected)


def _time(trial: Trial, device: Device, points: Floats, queries: Floats, expected: Keys) -> None:
    try:
        keys, seconds = _search(trial.kernel, device, points, queries)
    except DeviceError as error:
        trial.fault = str(error)
        return
    trial.seconds.append(seconds)
    if not np.array_equal(keys, expected):
        trial.fault = "answers that differ from another candidate's"


def _timed_job(kernel: Family, device: Device, most_points: int) -> tuple[Floats, Floats, Keys]:
    """Points and queries that fill the device and take long enough to time, and their keys."""
    d, k = kernel.shape.d, kernel.shape.k
    most_queries = clamp(QUERY_BYTES // (4 * d + 8 * k), 1, MOST_QUERIES)
    n, q = max(most_points // 16, 2 * k), min(QUERIES_PER_CORE * device.cores, most_queries)
    before = math.inf
    while True:
        points, queries = _rows(n, d, seed=1), _rows(q, d, seed=2)
        keys, seconds = _search(kernel, device, points, queries)
        # What more queries add is their own time, without that of preparing the points.
        enough = seconds > 5 * RUN_SECONDS or seconds - before > RUN_SECONDS
        if enough or (n >= most_points and q == most_queries):
            return points, queries, keys
        if n < most_points:
            n = min(4 * n, most_points)
        else:
            q, before = min(4 * q, most_queries), seconds


def _search(kernel: Family, device: Device, points: Floats, queries: Floats) -> tuple[Keys, float]:
    """The keys, and the seconds of all kernels, those that prepare the points included."""
    before = device.usage.kernel_s
    keys = open_driver(kernel.driver, device, points).search(kernel, queries, lambda count: None)
    return keys, device.usage.kernel_s - before


def _rows(count: int, d: int, seed: int) -> Floats:
    """Uniform rows whose later columns are narrower, so that trees and filters work as usual."""
    widths = np.minimum(1, 4 / np.arange(1, d + 1, dtype=np.float32))
    return np.asarray(np.random.default_rng(seed).random((count, d), np.float32) * widths)


def _require_one(trials: list[Trial], name: str, device: Device) -> None:
    if all(trial.fault for trial in trials):
        raise DeviceError(f"no candidate for {name} works on {device.name}: {trials[0].fault}")
