"""A cheap look at the data: a few queries against a sample of the points."""

import numpy as np

from codegen.shape import clamp
from knn.arrays import Floats
from knn.search.coding import Coding, Doubles, squares
from knn.search.scale import sample_rows

QUERIES = 16
MOST_POINTS = 2048
MOST_VALUES = 1 << 18
NEAREST = 8  # of the sample, whose distances give the local dimension
BLOCK = 32  # rows of a product; BLAS would wake its threads for more


class Look:
    """Estimates how many points lie within a distance of a query.

    Nearer than the sample can resolve, the count is taken to grow as radius^dimension, with
    the local dimension fitted to the nearest sampled points (Hill's estimator).
    """

    def __init__(self, points: Floats, queries: Floats) -> None:
        self.n, d = points.shape
        size = min(clamp(MOST_VALUES // d, 512, MOST_POINTS), self.n)
        self.points = points[sample_rows(self.n, size)]
        self.queries = queries[sample_rows(len(queries), QUERIES)]
        self.weight = self.n / size  # points that one of the sample stands for
        origin = np.sort(self.points[:: size // 9 + 1], axis=0)[min(4, (size - 1) // 2)]
        self.distances = _distances(
            np.subtract(self.queries, origin, dtype=np.float64),
            np.subtract(self.points, origin, dtype=np.float64),
        )
        self.distances.sort(axis=1)

        near = self.distances[:, :NEAREST]
        # Copies of the query, itself among them, say nothing about the dimension.
        apart = near[:, :-1] > 1e-6 * near[:, -1:]
        logs = np.log(np.broadcast_to(near[:, -1:], apart.shape)[apart] / near[:, :-1][apart])
        self.dimension = min(len(logs) / logs.sum(), d) if logs.sum() > 0 else d

    def radius(self, k: int) -> Doubles:
        """Each query's distance to its k-th nearest point."""
        rank = clamp(round(k / self.weight), min(3, len(self.points)), len(self.points))
        shrink: float = min(k / (rank * self.weight), 1) ** (1 / self.dimension)
        return self.distances[:, rank - 1] * shrink

    def within(self, radius: Doubles) -> Doubles:
        """How many points are nearer to each query than its `radius`."""
        seen = (self.distances < radius[:, None]).sum(axis=1)
        third = self.distances[:, min(2, len(self.points) - 1)]
        ratio = np.minimum(radius / np.maximum(third, 1e-300), 1)
        return np.where(seen < 3, 3 * ratio**self.dimension, seen) * self.weight

    def survivors(self, coding: Coding, k: int) -> Doubles:
        """How many points each query's bound lets through. All, where its scores do not fit."""
        queries, points = coding.codes(self.queries), coding.codes(self.points)
        slack = 2.2 * np.sqrt(points.shape[1] / 12)  # the two vectors' rounding errors
        reach = self.radius(k) * coding.scale + slack
        seen = (_distances(queries, points) <= reach[:, None]).sum(axis=1) * self.weight
        # The sample's own count is the better guess only where the bound is loose.
        tight = self.within(reach / coding.scale)
        counts = np.where(seen > 2 * self.weight, seen, np.maximum(tight, seen / 2))
        return np.where(coding.fits(squares(queries)), counts, self.n)


def _distances(queries: Doubles, points: Doubles) -> Doubles:
    whole = len(points) // BLOCK * BLOCK
    blocks = points[:whole].reshape(-1, BLOCK, points.shape[1]) @ queries.T
    products = np.concatenate([blocks.reshape(whole, len(queries)), points[whole:] @ queries.T]).T
    squared = np.ascontiguousarray(squares(queries)[:, None] + squares(points) - 2 * products)
    return np.asarray(np.sqrt(np.maximum(squared, 0)))
