"""Finds the principal components of a sample of the points, as the basis of a PCA prefix."""

import numpy as np

from knn.arrays import Doubles, Floats, RowSource, sample_rows
from knn.plan.blas import one_thread
from knn.plan.quantiser import robust_centre

BASIS_POINTS = 4096  # that choose the principal components


@one_thread()
def principal_directions(points: RowSource, count: int) -> Floats:
    """Estimates the `count` strongest directions, strongest first, as orthonormal columns.

    The sample's rows are normalised first. If d is far more than `count`, two rounds of subspace
    iteration narrow it. If d is less, the last columns are 0.
    """
    sample = points[sample_rows(len(points), min(BASIS_POINTS, 1024 + 12 * count))]
    with np.errstate(all="ignore"):
        sample = sample - robust_centre(sample[:: max(1, len(sample) // 128)])
        sample /= np.sqrt(np.einsum("ij,ij->i", sample, sample))[:, None]
    sample[~np.isfinite(sample).all(axis=1)] = 0

    d = points.shape[1]
    if d <= 2 * count + 64:
        return np.pad(_eigenvectors(sample), ((0, 0), (0, max(count - d, 0))))[:, :count]
    basis = _cosines(d, count + 16).astype(np.float32)
    basis[:, : len(sample)] += sample[: count + 16].T  # they lean towards the strong directions
    for _ in range(2):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    return basis @ _eigenvectors(sample @ basis)[:, :count]


def _eigenvectors(rows: Floats) -> Floats:
    """Returns the eigenvectors of the rows' second moments, strongest first."""
    return np.asarray(np.linalg.eigh(rows.T @ rows)[1][:, ::-1])


@one_thread()
def spread_evenly(directions: Floats) -> Floats:
    """Rotates a basis within its subspace, so that no feature is far wider than another.

    The proof needs a norm of at most 1. Gershgorin's theorem bounds it, and the margin
    covers the rounding to float32.
    """
    count = directions.shape[1]
    plain = directions.astype(np.float64)
    basis = plain @ _cosines(count, count)
    norm = np.sqrt(max(np.abs(plain.T @ plain).sum(axis=1).max(), 1))
    return np.asarray(basis / (norm * (1 + count * 2.0**-22)), np.float32)


def _cosines(size: int, columns: int) -> Doubles:
    """Returns columns of the DCT-IV matrix, which is orthogonal and has no large entry."""
    places = np.arange(size) + 0.5
    return np.asarray(
        np.cos(np.outer(places, places[:columns]) * (np.pi / size)) * np.sqrt(2 / size)
    )
