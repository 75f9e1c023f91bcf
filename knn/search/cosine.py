"""Zero rows under the cosine metric.

One is at distance 1 from everything, which no place on the sphere is. So kernels search only the
other points, and zero rows are merged in afterwards.
"""

import numpy as np

from knn.arrays import Floats, Keys, Longs, RowSource, pieces
from knn.plan.batch import Batch, Wanted
from knn.plan.subset import Subset
from knn.runtime.keys import NO_NEIGHBOUR, merge, pack

RIGHT_ANGLE = np.full(1, 2, np.float32)  # the formula's value for one


class ZeroRows:
    def __init__(self, points: RowSource) -> None:
        self._n, self._zero = 0, np.empty(0, np.int64)
        self._others: Subset | None = None
        self.add(points)

    def add(self, points: RowSource) -> None:
        n, d = points.shape
        zero = np.concatenate([~points[piece].any(axis=1) for piece in pieces(d, 0, n)])
        self._zero = np.append(self._zero, self._n + np.flatnonzero(zero))
        self._n += n
        if len(self._zero):
            flags = np.ones(self._n, bool)
            flags[self._zero] = False
            self._others = Subset(flags)

    def concern(self, queries: Floats) -> bool:
        return bool(len(self._zero)) or not queries.any(axis=1).all()

    def left_out_of(self, subset: Subset | None) -> Subset | None:
        """The points that kernels search."""
        if subset and self._others:
            return Subset(subset.flags & self._others.flags)
        return subset or self._others

    def merged_into(self, keys: Keys, batch: Batch, subset: Subset | None) -> Keys:
        """What the batch wants among all of the subset, from what the kernels have found."""
        is_zero, k = ~batch.queries.any(axis=1), keys.shape[1]
        zero = self._zero[subset.flags[self._zero]] if subset else self._zero
        if not (len(zero) or is_zero.any()):
            return keys
        limits = np.full(len(keys), NO_NEIGHBOUR) if batch.to_beat is None else batch.to_beat
        reaches = limits[:, None] >= pack(RIGHT_ANGLE, np.zeros(1, np.int64))
        if batch.wanted is Wanted.COUNT:
            keys += len(zero) * reaches
            keys[is_zero] = (subset.count if subset else self._n) * reaches[is_zero]
            return keys

        def at_right_angles(rows: Longs) -> Keys:
            return np.where(reaches, pack(RIGHT_ANGLE, rows[:k]), NO_NEIGHBOUR)

        keys = merge([keys, at_right_angles(zero)], k)
        first = at_right_angles(subset.rows if subset else np.arange(k))[is_zero]
        keys[is_zero] = NO_NEIGHBOUR
        keys[is_zero, : first.shape[1]] = first
        return keys
