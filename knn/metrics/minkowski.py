"""The metrics that are one of the kernels' formulas, on the values as they are."""

import math
from numbers import Real

import numpy as np

from codegen.power import LARGEST_FINITE
from codegen.shape import EUCLIDEAN
from knn.arrays import Distances, Floats
from knn.errors import InputError
from knn.metrics.base import Metric


class Plain(Metric):
    takes_box = True

    def distances(self, values: Floats, exponent: int) -> Distances:
        if exponent or self.power not in (1, EUCLIDEAN, math.inf):
            return super().distances(values, exponent)
        return np.sqrt(values) if self.power == EUCLIDEAN else values


class Euclidean(Plain):
    name = "euclidean"
    aliases = ("l2",)
    screen = "square"


class Manhattan(Plain):
    name = "manhattan"
    aliases = "l1", "cityblock"
    power = 1.0
    screen = "formula"


class Chebyshev(Plain):
    name = "chebyshev"
    aliases = ("infinity",)
    power = math.inf
    screen = "formula"


class Minkowski(Plain):
    name = "minkowski"
    aliases = ("p",)

    def __init__(self, p: float | None = None) -> None:
        if p is None:
            return
        if not isinstance(p, Real) or not (1 <= float(p) <= LARGEST_FINITE or p == math.inf):
            raise InputError(f"p must be between 1 and {LARGEST_FINITE:,}, or inf, not {p!r}")
        self.p, self.power = p, float(p)

    def simplest(self) -> Metric:
        """Returns this metric as Manhattan, Euclidean or Chebyshev, if it is one of those."""
        named = (each() for each in (Manhattan, Euclidean, Chebyshev) if each.power == self.power)
        return next(named, Minkowski(self.power))
