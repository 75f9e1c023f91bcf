"""The benchmark jobs, as arrays and as files."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from examples import fashion_mnist

LABELS = 10
FILES = Path(__file__).parent.parent / "build" / "jobs"

Rows = NDArray[np.floating]
Draw = Callable[[np.random.Generator, int, int], Rows]  # (generator, rows, columns)


def uniform(rng: np.random.Generator, count: int, d: int) -> Rows:
    return rng.random((count, d), np.float32)


def normal(rng: np.random.Generator, count: int, d: int) -> Rows:
    return rng.standard_normal((count, d), np.float32)


def two_points(rng: np.random.Generator, count: int, d: int) -> Rows:
    return rng.random((2, d))[rng.integers(0, 2, count)]


def one_hot(rng: np.random.Generator, count: int, d: int) -> Rows:
    """Categories of 16 values each, so that distances tie all the time."""
    return np.eye(16)[rng.integers(0, 16, (count, d // 16))].reshape(count, d)


def far_clouds(rng: np.random.Generator, count: int, d: int) -> Rows:
    """Two tight, distant clouds: codes that span both cannot tell their points apart."""
    return 1e5 * two_points(rng, count, d) + rng.random((count, d))


def clusters(rng: np.random.Generator, count: int, d: int) -> Rows:
    """64 uniform centres with Gaussian noise."""
    return rng.random((64, d))[rng.integers(0, 64, count)] + rng.normal(0, 0.05, (count, d))


def heavy_tails(rng: np.random.Generator, count: int, d: int) -> Rows:
    """Student's t with two degrees of freedom, in columns whose scales span a factor of 100."""
    return rng.standard_t(2, (count, d)) * 10 ** rng.uniform(-1, 1, d)


def rotated(rng: np.random.Generator, count: int, d: int) -> Rows:
    """Four degrees of freedom, rotated into d dimensions, far from the origin."""
    basis = np.linalg.qr(rng.normal(size=(d, min(d, 4))))[0]
    return 1000 + rng.normal(size=(count, basis.shape[1])) @ basis.T


def embeddings(rng: np.random.Generator, count: int, d: int) -> Rows:
    """Unit vectors whose i-th principal variance falls as 1/i, in a random basis."""
    basis = np.linalg.qr(rng.normal(size=(d, d)))[0]
    rows = rng.normal(size=(count, d)) / np.sqrt(np.arange(1, d + 1)) @ basis
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def fashion(rng: np.random.Generator, count: int, d: int) -> Rows:
    images = np.vstack([fashion_mnist.load(part)[0] for part in ("train", "t10k")])
    return images[:count].astype(np.float32)


def noisy_fashion(rng: np.random.Generator, count: int, d: int) -> Rows:
    """Fashion-MNIST plus Gaussian noise of 8 grey levels, with each column standardised."""
    rows = fashion(rng, count, d) + 8 * rng.standard_normal((count, d), np.float32)
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


def patches(rng: np.random.Generator, count: int, d: int) -> Rows:
    """Square windows of Fashion-MNIST, off its borders. The last 5,000 are of its test pictures."""
    side, parts = math.isqrt(d), []
    for part, size in (("train", count - 5000), ("t10k", 5000)):
        images = fashion_mnist.load(part)[0].reshape(-1, 28, 28)
        windows = np.lib.stride_tricks.sliding_window_view(images, (side, side), axis=(1, 2))
        corners = rng.integers(4, 25 - side, (2, size))
        parts.append(windows[(rng.integers(0, len(images), size), *corners)].reshape(size, d))
    return np.vstack(parts).astype(np.float32)


def components(rng: np.random.Generator, count: int, d: int) -> Rows:
    """Fashion-MNIST on its leading principal components."""
    rows = fashion(rng, count, 784)
    rows -= rows.mean(axis=0)
    return rows @ np.linalg.eigh((rows.T @ rows).astype(np.float64))[1][:, ::-1][:, :d]


@dataclass(frozen=True)
class Job:
    name: str
    n: int
    q: int
    d: int
    k: int
    draw: Draw = uniform
    is_graph: bool = False  # whether the points are the queries

    def arrays(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The points and the queries."""
        count = self.n if self.is_graph else self.n + self.q
        rows = self.draw(np.random.default_rng(0), count, self.d).astype(np.float32)
        return rows[: self.n], rows[count - self.q :]

    def file(self) -> Path:
        """The job as a file with `%.9g` numbers and random labels, written on first use."""
        path = FILES / f"{self.name}-{self.n}-{self.q}-{self.d}-{self.k}.in"
        if not path.exists():
            FILES.mkdir(parents=True, exist_ok=True)
            points, queries = self.arrays()
            labels = np.random.default_rng(1).integers(0, LABELS, self.n)
            with open(draft := path.with_suffix(f".{os.getpid()}"), "w") as file:
                print(self.n, self.d, LABELS, self.q, self.k, file=file)
                np.savetxt(file, np.column_stack([labels, points]), "%.9g")
                np.savetxt(file, queries, "%.9g")
            draft.replace(path)
        return path


JOBS = {
    job.name: job
    for job in (
        Job("d3", 1_000_000, 100_000, 3, 5),
        Job("d5", 1_000_000, 200_000, 5, 7),
        Job("d8", 500_000, 50_000, 8, 10),
        Job("d16", 200_000, 10_000, 16, 10),
        Job("d30", 100_000, 10_000, 30, 30),
        Job("clusters", 100_000, 10_000, 30, 30, clusters),
        Job("k100", 100_000, 10_000, 20, 100),
        Job("d96", 38_400, 38_400, 96, 20),
        Job("d128", 100_000, 10_000, 128, 10),
        Job("fashion", 60_000, 10_000, 784, 5, fashion),
        Job("patches", 1_000_000, 5_000, 100, 10, patches),
        Job("patches-tenth", 100_000, 5_000, 100, 10, patches),
        Job("patches-7", 1_000_000, 5_000, 49, 10, patches),
        Job("patches-14", 500_000, 5_000, 196, 10, patches),
        Job("graph", 70_000, 70_000, 50, 15, components, is_graph=True),
        Job("tails10", 500_000, 50_000, 10, 10, heavy_tails),
        Job("rotated48", 200_000, 20_000, 48, 10, rotated),
        Job("tails256", 50_000, 10_000, 256, 10, heavy_tails),
        Job("fashion-noisy", 60_000, 10_000, 784, 5, noisy_fashion),
        Job("embeddings", 60_000, 10_000, 384, 10, embeddings),
    )
}
