"""What a few queries and a sample of the points tell about the data."""

from functools import cached_property

import numpy as np

from codegen.dots import Dot
from codegen.shape import clamp
from knn.arrays import Doubles, Floats, sample_rows
from knn.plan.blas import one_thread
from knn.plan.coding import Codings, quantile, squares

QUERIES = 24
MOST_POINTS = 2048
MOST_VALUES = 1 << 18
SPAN_POINTS = 52
SAMPLE_CELLS = 48
NEAREST_POINTS = 12  # of the sample, whose distances give the local dimension


class SampleStats:
    """Estimates how many points lie within a distance of a query.

    Nearer than the sample can resolve, the count is taken to grow as radius^dimension, with
    the local dimension fitted to the nearest sampled points (Hill's estimator).
    """

    def __init__(self, points: Floats, queries: Floats, codings: Codings) -> None:
        self._codings = codings
        self.n, d = points.shape
        size = min(clamp(MOST_VALUES // d, 512, MOST_POINTS), self.n)
        self.points = points[sample_rows(self.n, size)]
        self.queries = queries[sample_rows(len(queries), QUERIES)]
        self.weight = self.n / size  # points that one of the sample stands for
        origin = np.sort(self.points[:: size // 9 + 1], axis=0)[min(4, (size - 1) // 2)]
        self._centred = np.subtract(self.points, origin, dtype=np.float64)
        self._queries = np.subtract(self.queries, origin, dtype=np.float64)
        self.distances = distances(self._queries, self._centred)
        self.distances.sort(axis=1)

        near = self.distances[:, :NEAREST_POINTS]
        # Copies of the query, itself among them, say nothing about the dimension.
        apart = near[:, :-1] > 1e-6 * near[:, -1:]
        ratios = np.divide(near[:, -1:], near[:, :-1], out=np.ones(apart.shape), where=apart)
        logs, counts = np.log(ratios).sum(axis=1), apart.sum(axis=1)
        pooled = max(logs.sum() / max(counts.sum(), 1), 1 / d)
        self.dimension = 1 / pooled
        self._dimensions = (counts + 3) / (logs + 3 * pooled)  # each query's, drawn to the mean
        # At the sample's scale the edges of the data hide some of its dimension.
        self._finer = np.maximum(self._dimensions, np.minimum(1.2 * self._dimensions, d))

    def radius(self, k: int) -> Doubles:
        """Each query's distance to its k-th nearest point."""
        rank = clamp(round(k / self.weight), min(3, len(self.points)), len(self.points))
        shrink: Doubles = min(k / (rank * self.weight), 1) ** (1 / self._finer)
        return self.distances[:, rank - 1] * shrink

    def within(self, radius: Doubles) -> Doubles:
        """How many points are nearer to each query than its `radius`."""
        seen = (self.distances < radius[:, None]).sum(axis=1)
        third = self.distances[:, min(2, len(self.points) - 1)]
        ratio = np.minimum(radius, third) / np.maximum(third, 1e-300)
        return np.asarray(np.where(seen < 3, 3 * ratio**self._dimensions, seen) * self.weight)

    def near(self, k: int, leaf: int) -> float:
        """The points within a leaf's reach of the ball that holds a query's k nearest."""
        return float(self.within(self.radius(k) + self.radius(leaf)).mean())

    @cached_property
    @one_thread()
    def unexplained(self) -> float:
        """The share of a typical vector's square that lies outside the span of some others."""
        rows = self.points[sample_rows(len(self.points), SPAN_POINTS + QUERIES)].astype(np.float64)
        rows -= rows.mean(axis=0)
        rows /= np.sqrt(squares(rows))[:, None] + 1e-300
        # Cholesky's diagonal holds what each row adds to the span of those before it.
        added = np.linalg.cholesky(rows @ rows.T + 1e-9 * np.eye(len(rows))).diagonal()
        return quantile(added[-QUERIES:] ** 2, 0.5)

    @one_thread()
    def scanned(self, k: int, cells: int) -> float:
        """The share of the points that a query cannot rule out by the bounds of so many cells."""
        centres = self._centred[:: len(self.points) // SAMPLE_CELLS or 1][:SAMPLE_CELLS]
        for is_moved in (False, True):  # one round of k-means
            homes = (squares(centres) / 2 - self._centred @ centres.T).argmin(axis=1)
            members = homes == np.arange(len(centres))[:, None]
            if not is_moved:
                centres = members @ self._centred / np.maximum(members.sum(axis=1), 1)[:, None]
        apart = distances(self._queries, centres)
        gaps = distances(centres[apart.argmin(axis=1)], centres)
        planes = (apart**2 - apart.min(axis=1, keepdims=True) ** 2) / (2 * gaps + 1e-200)
        shells = np.abs(apart[:, homes] - np.sqrt(squares(self._centred - centres[homes])))
        left = (np.maximum(planes[:, homes], shells) <= self.radius(k)[:, None]).mean(axis=1)
        # More cells than the sample's lower the odds that a point is left, as on uniform data.
        lowered = left * min(SAMPLE_CELLS / cells, 1) ** 0.75
        return float((lowered / (lowered + 1 - left)).mean())

    def coded(self, dot: Dot) -> float:
        columns = self._codings.get(dot, 0).columns
        return 1 if columns is None else len(columns) / self.points.shape[1]

    @one_thread()
    def survivors(self, dot: Dot, components: int, k: int, most: int) -> tuple[float, float]:
        """How many points a query's bound lets through, and the share of queries that it fails.

        It fails those with over `most`, those whose scores do not fit, and those that clamping
        moves too far. The last are rare, so they are counted among the sampled points.
        """
        coding = self._codings.get(dot, components)
        limit, radius = dot.reach, self.radius(k) * coding.scale
        features = [coding.features(rows) * coding.scale for rows in (self.queries, self.points)]
        queries, points = (np.clip(rows, -limit, limit) for rows in features)
        reach = radius + 2.2 * np.sqrt(points.shape[1] / 12)  # both vectors' rounding errors
        seen = (distances(queries, points) <= reach[:, None]).sum(axis=1) * self.weight
        counts = np.maximum(seen, self.within(reach / coding.scale))
        failed = (counts > most) | ~coding.fits(squares(queries))
        moved = squares(features[1] - points) > quantile(radius, 0.5) ** 2
        lost = float(max(failed.mean(), moved.mean()))
        return float(np.minimum(counts, most).mean() + most * moved.mean()), lost


@one_thread()
def distances(queries: Doubles, points: Doubles) -> Doubles:
    result: Doubles = (-2 * queries) @ points.T
    result += squares(queries)[:, None]
    result += squares(points)
    return np.sqrt(np.maximum(result, 0, out=result), out=result)
