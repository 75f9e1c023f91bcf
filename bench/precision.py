"""What float64 input costs: `Index` and `search`, beside uniform float32 of the same size."""

from functools import partial
from typing import Any

import numpy as np

import knn
from bench.jobs import Job
from bench.timing import interleaved, markdown, save


def doubles(rng: np.random.Generator, count: int, d: int) -> Any:
    return rng.random((count, d))


def survey(rng: np.random.Generator, count: int, d: int) -> Any:
    """100 × 100 × 10 m, in UTM coordinates."""
    return doubles(rng, count, 3) * [100, 100, 10] + [500_000, 5_400_000, 300]


def two_sites(rng: np.random.Generator, count: int, d: int) -> Any:
    return survey(rng, count, d) + rng.integers(0, 2, (count, 1)) * [300_000, 2_000_000, 0]


def bursts(rng: np.random.Generator, count: int, d: int) -> Any:
    """Nanoseconds, in 500 bursts of a second over thirty years."""
    starts = rng.integers(10**18, 2 * 10**18, 500)
    return rng.choice(starts, (count, d)) + rng.integers(0, 10**9, (count, d))


def fill_values(rng: np.random.Generator, count: int, d: int) -> Any:
    return np.where(doubles(rng, count, d) < 0.06, 1e30, doubles(rng, count, d))


CASES = [
    *(Job("uniform", 1_000_000, 100_000, d, 5, doubles) for d in (2, 3)),
    Job("uniform", 200_000, 10_000, 16, 10, doubles),
    Job("uniform", 100_000, 10_000, 128, 10, doubles),
    Job("a survey, in UTM", 1_000_000, 100_000, 3, 5, survey),
    Job("two such, 2,000 km apart", 1_000_000, 100_000, 3, 5, two_sites),
    Job("bursts, in nanoseconds", 1_000_000, 100_000, 1, 5, bursts),
    Job("6% of the cells 1e30", 100_000, 10_000, 20, 5, fill_values),
]


def measure(job: Job) -> dict[str, Any]:
    def search(rows: Any) -> None:
        knn.Index(rows[: job.n]).search(rows[job.n :], job.k)

    given = job.draw(np.random.default_rng(0), job.n + job.q, job.d)
    plain = np.random.default_rng(0).random(given.shape).astype(np.float32)
    runs = {"given": partial(search, given), "plain": partial(search, plain)}
    interleaved(runs, 1)
    return interleaved(runs, 7) | {"data": job.name, "sizes": [job.n, job.q, job.d]}


def table(record: dict[str, Any]) -> str:
    rows = [
        [
            case["data"], *(f"{size:,}" for size in case["sizes"]),
            f"{case['given']:.3f}", f"{case['given'] / case['plain']:.2f}",
        ]
        for case in record["figures"]
    ]  # fmt: skip
    return markdown(["data", "n", "q", "d", "s", "over uniform float32"], rows)


if __name__ == "__main__":
    save("precision", figures := list(map(measure, CASES)))
    print(table({"figures": figures}))
