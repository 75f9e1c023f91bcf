"""Some of the points, and whether to search all with the others masked, or a copy of these."""

from functools import cached_property

import numpy as np

from codegen.shape import Shape
from knn.arrays import Flags, Longs, RowSource, sample_rows

# Nanoseconds of two cores, fitted to both ways at shares from 1% to 90%, for d = 3 to 128.
ENGINE_NANOSECONDS = 1.5e6  # to open one, and to plan
SAMPLE_QUERIES, SAMPLE_POINTS, SAMPLE_VALUES = 16, 1024, 1 << 16
PRUNED_DIMENSIONS = 10  # in more, a search is taken to scan every point


class Subset:
    """The points whose flag is set. The flags must not change while it is in use."""

    def __init__(self, flags: Flags, count: int | None = None) -> None:
        self.flags, self.count = flags, int(np.count_nonzero(flags)) if count is None else count

    @cached_property
    def rows(self) -> Longs:
        return np.flatnonzero(self.flags)

    def is_worth_copying(self, points: RowSource, queries: RowSource, shape: Shape, q: int) -> bool:
        """Whether q queries like these would lose more to the other points than a copy takes."""
        n, d, count = len(self.flags), shape.d, max(self.count, 1)
        copying = ENGINE_NANOSECONDS + count * (25 + 1.5 * d)
        # A masked point is met if it is nearer than the k-th that is allowed.
        met = min(shape.k * (n / count - 1), n)
        losing = met * 1.4 * min(d, 8) ** 2 + (n - count) * d / 300 * (d > PRUNED_DIMENSIONS)
        if q * losing > copying:
            return True
        passing = q * (0.5 + min(d, 16) / 4)
        return passing * (n - count) > 2 * copying < 2 * passing * self._in_the_way(points, queries)

    def _in_the_way(self, points: RowSource, queries: RowSource) -> float:
        """The masked points nearer than any that is allowed, where those lie in other places."""
        from knn.plan.sample import distances

        size = min(SAMPLE_POINTS, max(SAMPLE_VALUES // points.shape[1], 128))
        rows = sample_rows(len(points), size)
        sample, flags = points[rows].astype(np.float64), self.flags[rows]
        asked = queries[sample_rows(len(queries), SAMPLE_QUERIES)]
        apart = distances(asked - sample[0], sample - sample[0])
        nearest = apart.min(axis=1, keepdims=True, where=flags, initial=np.inf)
        by_chance = 4 * len(points) / max(self.count, 1)
        return float(
            ((apart < nearest).sum(axis=1) - by_chance).clip(0).mean() * len(points) / size
        )
