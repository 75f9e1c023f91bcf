"""A radius as the kernels see it: limits on the formula's value.

A point is within a radius if the distance that a search returns for it is. That is the kernel's
own, unless rounding may matter and the point is measured on the user's values. So each query has an
inner limit, up to which a point is surely within, and an outer one, beyond which it surely is not.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codegen.power import INFINITY
from knn.arrays import Doubles, Flags, Keys, Longs
from knn.errors import InputError
from knn.formats.arrays import refuse_masked
from knn.metrics import Metric, to_24_bits
from knn.runtime.keys import NO_NEIGHBOUR
from knn.search.frame import ROUNDING, Frame

NEARBY_BITS = 5  # Metric.values is off by less than 2^5 floats


def checked_radii(radius: ArrayLike, count: int, metric: Metric, name: str = "radius") -> Doubles:
    """One radius, or one for each query, rounded as the distances are."""
    if metric.name == "inner_product":
        raise InputError(f"a {name} needs a distance, and inner_product is none")
    refuse_masked(radius, f"a {name}")
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or not (radii >= 0).all():
        raise InputError(f"a {name} must be a number that is not negative")
    if radii.shape not in ((), (count,)):
        raise InputError(f"there must be one {name}, or one for each of the {count:,} queries")
    return to_24_bits(radii.astype(np.float64).reshape(-1))


class Edges:
    """For q queries, whose placed lengths are at most `sizes`. `least_sure` is an ExactSearch's."""

    def __init__(
        self,
        frame: Frame,
        q: int,
        radii: Doubles,
        sizes: Any,
        roundings: int,
        least_sure: Callable[[Any, int], Any],
    ) -> None:
        self._frame, self._q, self._radii = frame, q, radii
        self._is_sure = radii > 1.01 * least_sure(sizes, roundings)
        self._lengths = frame.metric.as_lengths(radii)
        self._slack = math.ldexp(1.01 * ROUNDING * roundings, -frame.exponent) * sizes
        error = 2 * frame.tolerance + (frame.d + 3) * ROUNDING
        with np.errstate(over="ignore"):
            self._margin = (
                np.minimum(self._lengths, frame.ceiling) * error + self._slack + 2 * frame.floor
            )
            self._is_limited = (self._lengths + self._margin < frame.ceiling) & (sizes <= 2.0**125)

    @property
    def is_blurred(self) -> Flags:
        """Whether the outer limit may hold far more points than the radius does."""
        return np.broadcast_to(~self._is_limited | (4 * self._slack > self._lengths), self._q)

    @cached_property
    def outer_keys(self) -> Keys:
        """For lists, which are cut afterwards. A kernel may leave out a point that is as far."""
        bits = self._bits(self._lengths + self._margin) + (1 << NEARBY_BITS)
        keys = np.where(self._is_limited, bits.clip(max=INFINITY) << 32, NO_NEIGHBOUR)
        return np.broadcast_to(keys, self._q)

    def for_counts(self) -> tuple[Keys, Keys]:
        """The inner limits and the outer ones, as close as can be. Mostly the two are equal."""
        frame, edge = self._frame, self._bits(self._lengths) - (1 << NEARBY_BITS)
        for bit in reversed(range(NEARBY_BITS + 1)):  # to the last value that is within
            values = (edge + (1 << bit)).clip(0, INFINITY).astype(np.int32).view(np.float32)
            edge += (frame.metric.distances(values, frame.exponent) <= self._radii) << bit
        sure = np.minimum(self._lengths, frame.ceiling) - self._margin
        inner = np.where(sure > 0, self._bits(sure.clip(0)) - (1 << NEARBY_BITS), -1).clip(-1)
        is_exact = np.broadcast_to(self._is_sure & self._is_limited, self._q)
        return np.where(is_exact, edge, inner) << 32, np.where(
            is_exact, edge << 32, self.outer_keys
        )

    def _bits(self, lengths: Doubles) -> Longs:
        values = self._frame.metric.values(lengths, self._frame.exponent)
        return values.view(np.int32).astype(np.int64)
