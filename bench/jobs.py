"""The benchmark jobs, as arrays and as files."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench import vectors
from bench.vectors import FILES
from codegen.shape import ceil_div
from examples import fashion_mnist
from knn.formats.job.outline import Header
from knn.formats.output import open_output
from knn.tasks import synthetic

LABELS = 10

Rows = NDArray[np.floating]
Draw = Callable[[np.random.Generator, int, int], Rows]  # (generator, rows, columns)


def generated(kind: str) -> Draw:
    """The rows that `knn-gen job --data KIND` writes."""
    return lambda rng, count, d: np.vstack(list(synthetic.blocks(kind, rng, count, d)))


uniform, normal, clusters = generated("uniform"), generated("normal"), generated("clusters")
heavy_tails, rotated = generated("heavy-tails"), generated("rotated")
embeddings, two_points = generated("embeddings"), generated("two-points")
one_hot, far_clouds = generated("one-hot"), generated("far-clouds")


def blobs(rng: np.random.Generator, count: int, d: int, spacing: float = 3) -> Rows:
    """300 Gaussian clouds of deviation 1. That of their centres is the `spacing`."""
    centres = rng.normal(0, spacing, (300, d)).astype(np.float32)
    return centres[rng.integers(0, 300, count)] + rng.standard_normal((count, d), np.float32)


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
    metric: str = "euclidean"
    shift: float = 0  # of the queries, on every axis

    def arrays(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The points and the queries."""
        count = self.n if self.is_graph else self.n + self.q
        rows = self.draw(np.random.default_rng(0), count, self.d).astype(np.float32)
        return rows[: self.n], rows[count - self.q :] + np.float32(self.shift)

    def file(self) -> Path:
        """The job as a file with `%.9g` numbers and random labels, written on first use."""
        path = FILES / f"{self.name}-{self.n}-{self.q}-{self.d}-{self.k}.in"
        if not path.exists():
            FILES.mkdir(parents=True, exist_ok=True)
            header = Header(self.n, self.d, LABELS, self.q, self.k)
            rows, size = np.vstack(self.arrays()), ceil_div(synthetic.BLOCK_VALUES, self.d)
            blocks = np.split(rows, range(size, len(rows), size))
            labels = partial(np.random.default_rng(1).integers, 0, LABELS)
            with open_output(str(path)) as output:
                for text in synthetic.job_text(header, blocks, labels):
                    output.write(text)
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
        Job("glosses", 112_659, 5_000, 384, 10, vectors.glosses, metric="cosine"),
        Job("glosses-product", 112_659, 5_000, 384, 10, vectors.glosses, metric="inner_product"),
        Job("sift", 121_000, 5_000, 128, 10, vectors.sift),
        Job("gpt2", 45_257, 5_000, 768, 10, vectors.gpt2, metric="cosine"),
    )
}
