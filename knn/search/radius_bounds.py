"""A radius as the kernels see it: limits on the formula's value.

A point is within a radius if the distance that a search returns for it is. That is the kernel's
own, unless rounding may matter and the point is measured on the user's values. So each query has an
inner limit, up to which a point is surely within, and an outer one, beyond which it surely is not.
"""

import math
from typing import Any

import numpy as np

from codegen.power import INFINITY
from knn.arrays import ROUNDING, Doubles, Keys, Longs, RowSource, pieces
from knn.metrics.base import values_for
from knn.points.snapshot import Snapshot
from knn.runtime.keys import NO_NEIGHBOUR

NEARBY_BITS = 5  # values_for is off by less than 2^5 floats


class RadiusBounds:
    """The limits for some queries, which have one radius or one each.

    `outer_keys` are the limits for lists, which are cut afterwards. A kernel may drop a point as
    far. A query `is_blurred` if that limit may hold far more points than its radius does.
    """

    def __init__(self, snapshot: Snapshot, queries: RowSource, radii: Doubles) -> None:
        self._transform = transform = snapshot.transform
        (q, d), self._radii, roundings = queries.shape, radii, snapshot.roundings(queries[:0])
        sizes: Any = 0.0  # their lengths, at most
        if roundings or transform.exponent > 0:
            parts = (abs(transform.apply(queries[piece])).max(axis=1) for piece in pieces(d, 0, q))
            sizes = np.concatenate([np.empty(0), *parts]) * transform.reach
        self._lengths = lengths = transform.metric.as_lengths(radii)
        slack = math.ldexp(1.01 * transform.rounding * roundings, -transform.exponent) * sizes
        error = 2 * transform.tolerance + (transform.d + 3) * ROUNDING
        with np.errstate(over="ignore"):
            moved = np.minimum(lengths, transform.ceiling) * error + slack
            self._margin = moved + 2 * transform.floor
            is_limited = (lengths + self._margin < transform.ceiling) & (sizes <= 2.0**125)
        self._is_exact = is_limited & (radii > 1.01 * transform.least_sure(sizes, roundings))
        self.is_blurred = np.broadcast_to(~is_limited | (4 * slack > lengths), q)
        bits = (self._bits(lengths + self._margin) + (1 << NEARBY_BITS)).clip(max=INFINITY)
        self.outer_keys = np.broadcast_to(np.where(is_limited, bits << 32, NO_NEIGHBOUR), q)

    def for_counts(self) -> tuple[Keys, Keys]:
        """Returns the inner and the outer limits, as close as can be. Mostly they are equal."""
        transform, edge = self._transform, self._bits(self._lengths) - (1 << NEARBY_BITS)
        for bit in reversed(range(NEARBY_BITS + 1)):  # to the last value that is within
            values = (edge + (1 << bit)).clip(0, INFINITY).astype(np.int32).view(np.float32)
            edge += (transform.distances(values) <= self._radii) << bit
        sure = np.minimum(self._lengths, transform.ceiling) - self._margin
        inner = np.where(sure > 0, self._bits(sure.clip(0)) - (1 << NEARBY_BITS), -1).clip(-1)
        is_exact = np.broadcast_to(self._is_exact, len(self.outer_keys))
        outer = np.where(is_exact, edge << 32, self.outer_keys)
        return np.where(is_exact, edge, inner) << 32, outer

    def _bits(self, lengths: Doubles) -> Longs:
        values = values_for(lengths, self._transform.metric.formula, self._transform.exponent)
        return values.view(np.int32).astype(np.int64)
