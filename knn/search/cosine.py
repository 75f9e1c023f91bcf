"""Zero rows under the cosine metric.

One is at distance 1 from everything, which no place on the sphere is. So kernels search only the
other points, and zero rows are merged in afterwards.
"""

import numpy as np

from knn.arrays import Floats, Keys, LazyRows, RowSource, pieces
from knn.runtime.keys import merge, pack, rows_of, values_of

RIGHT_ANGLE = np.full(1, 2, np.float32)  # the formula's value for one


class ZeroRows:
    def __init__(self, points: RowSource) -> None:
        n, d = points.shape
        zero = np.concatenate([~points[piece].any(axis=1) for piece in pieces(d, 0, n)])
        self._zero = np.flatnonzero(zero)
        self.searched = points
        if len(self._zero):
            self._others = others = np.flatnonzero(~zero)
            some = LazyRows((len(others), d), lambda choice: points[others[choice]])
            self.searched = some if len(others) else points[:1]

    def concern(self, queries: Floats) -> bool:
        return bool(len(self._zero)) or not queries.any(axis=1).all()

    def merged_into(self, keys: Keys, queries: Floats, k: int) -> Keys:
        """The k nearest among all the points, from the nearest among `searched`."""
        if len(zero_keys := pack(RIGHT_ANGLE, self._zero[:k])):
            parts = [np.broadcast_to(zero_keys, (len(keys), len(zero_keys)))]
            if len(self._others):
                parts.append(pack(values_of(keys), self._others[rows_of(keys)]))
            keys = merge(parts, k)
        keys[~queries.any(axis=1)] = pack(RIGHT_ANGLE, np.arange(k))
        return keys
