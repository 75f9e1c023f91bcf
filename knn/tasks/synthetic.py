"""Random rows and job files, for tests and benchmarks. They come in blocks, so any number fits."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from codegen.shape import ceil_div
from knn.arrays import Floats, Integers
from knn.errors import InputError
from knn.formats.job.outline import Header

BLOCK_VALUES = 1 << 16
LONGEST_EMBEDDING = 4096  # dimensions; making the basis takes d³ steps

Draw = Callable[[int], NDArray[np.floating]]  # makes the given number of rows


def uniform(rng: Generator, d: int) -> Draw:
    return lambda count: rng.random((count, d), np.float32)


def normal(rng: Generator, d: int) -> Draw:
    return lambda count: rng.standard_normal((count, d), np.float32)


def clusters(rng: Generator, d: int) -> Draw:
    """64 uniform centres with Gaussian noise."""
    centres = rng.random((64, d))
    return lambda count: centres[rng.integers(0, 64, count)] + rng.normal(0, 0.05, (count, d))


def heavy_tails(rng: Generator, d: int) -> Draw:
    """Student's t with two degrees of freedom, in columns whose scales span a factor of 100."""
    scales = 10 ** rng.uniform(-1, 1, d)
    return lambda count: rng.standard_t(2, (count, d)) * scales


def rotated(rng: Generator, d: int) -> Draw:
    """Four degrees of freedom, rotated into d dimensions, far from the origin."""
    basis = np.linalg.qr(rng.normal(size=(d, min(d, 4))))[0]
    return lambda count: 1000 + rng.normal(size=(count, basis.shape[1])) @ basis.T


def embeddings(rng: Generator, d: int) -> Draw:
    """Unit vectors whose i-th principal variance falls as 1/i, in a random basis."""
    if d > LONGEST_EMBEDDING:
        raise InputError(f"embeddings can have at most {LONGEST_EMBEDDING:,} dimensions")
    basis = np.linalg.qr(rng.normal(size=(d, d)))[0]

    def draw(count: int) -> NDArray[np.floating]:
        rows = rng.normal(size=(count, d)) / np.sqrt(np.arange(1, d + 1)) @ basis
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))

    return draw


def two_points(rng: Generator, d: int) -> Draw:
    points = rng.random((2, d))
    return lambda count: points[rng.integers(0, 2, count)]


def one_hot(rng: Generator, d: int) -> Draw:
    """Categories of 16 values each, so that distances tie all the time."""
    codes, columns = np.eye(16, dtype=np.float32), ceil_div(d, 16)
    return lambda count: codes[rng.integers(0, 16, (count, columns))].reshape(count, -1)[:, :d]


def far_clouds(rng: Generator, d: int) -> Draw:
    """Two tight, distant clouds: codes that span both cannot tell their points apart."""
    centres = two_points(rng, d)
    return lambda count: 1e5 * centres(count) + rng.random((count, d))


KINDS = {
    kind.__name__.replace("_", "-"): kind
    for kind in (
        uniform, normal, clusters, heavy_tails, rotated, embeddings, two_points, one_hot, far_clouds
    )
}  # fmt: skip


def blocks(kind: str, rng: Generator, count: int, d: int) -> Iterator[Floats]:
    draw, size = KINDS[kind](rng, d), ceil_div(BLOCK_VALUES, d)
    return (draw(min(size, count - first)).astype(np.float32) for first in range(0, count, size))


def job_text(
    header: Header, blocks: Iterable[Floats], labels: Callable[[int], Integers]
) -> Iterator[bytes]:
    """Yields a job's text. `blocks` has the points and then the queries; `labels` makes labels.

    Coordinates get nine digits, so they read back unchanged.
    """
    yield b"%d %d %d %d %d\n" % header
    query_line = b" ".join([b"%.9g"] * header.d) + b"\n"
    point_line, points_left = b"%d " + query_line, header.n
    for rows in blocks:
        points, queries = rows[:points_left], rows[points_left:]
        points_left -= len(points)
        values = np.append(np.column_stack([labels(len(points)), points]), queries)
        yield (point_line * len(points) + query_line * len(queries)) % tuple(values.tolist())
