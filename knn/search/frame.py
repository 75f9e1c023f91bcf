"""How the user's values become the kernels' floats, and how far that can move a distance."""

import math
from collections.abc import Callable

import numpy as np

from codegen.power import LARGEST_PLAIN
from codegen.shape import EUCLIDEAN
from knn.arrays import (
    LARGEST_FLOAT,
    VALUES_PER_THREAD,
    Doubles,
    Floats,
    LazyRows,
    RowSource,
    Values,
    converted,
)
from knn.metrics import Metric

Convert = Callable[[Values], Doubles]  # to the coordinates that the metric measures

SINGLE = np.dtype(np.float32)  # compares faster than the type does
SAMPLE_POINTS = 255
ORDINARY_BINADES = 24  # a spread within 2^-24..2^24 is left alone
CUBES_BINADES = 6  # and for the other powers above 2 whose sums are plain floats
FAR_SPREADS = 16  # a column whose middle is farther from 0 is centred, unless float32 holds it
ROUNDING = 2.0**-24  # the most by which float32 moves a number, as a share of it
# The share of a kernel's distance that may be wrong. Twice this stays below the promised 0.01%.
TOLERANCE = 4e-5
LONGEST_CHORD = 1.9995  # nearer to the antipode, a chord's last bits matter too much to the angle


class Frame:
    """Kernels see `(convert(values) - centre) * 2^exponent`, rounded to float32 and kept finite."""

    def __init__(
        self, metric: Metric, convert: Convert | None, d: int, exponent: int, centre: Values | None
    ) -> None:
        self.metric, self.convert, self.exponent, self.centre = metric, convert, exponent, centre
        self.d = d = metric.columns(d)  # of the placed rows
        self.rounds = convert is not None or centre is not None  # even float32 values
        self.is_plain = not (self.rounds or exponent)
        self.tolerance = TOLERANCE / (2 if metric.name == "cosine" else 1)  # which squares it
        # Between these lengths, underflow takes less than 2^-16 of a sum, and nothing overflows.
        root = 1 / metric.power if metric.power <= LARGEST_PLAIN else 1
        self.floor = math.ldexp((d * 2.0**-108) ** root, -exponent)
        self.ceiling = math.ldexp(2.0 ** (120 * root), -exponent)
        if metric.name == "haversine":
            self.ceiling = min(self.ceiling, LONGEST_CHORD)
        # Two float32 values that are this large, or 0, differ by enough to show in a sum.
        self.tiny = math.ldexp(2.0 ** (25 - 125 * root), -exponent)

    @classmethod
    def of(cls, sample: Values, metric: Metric, convert: Convert | None) -> "Frame":
        """The frame that brings a sample's typical spread near 1. Ordinary data is left alone.

        A row's spread is its largest deviation from the columns' medians. The typical one is the
        lower median of those that are not zero, so that outliers and duplicates have no say.
        """
        d = sample.shape[1]
        if metric.name in ("cosine", "inner_product"):
            return cls(metric, convert, d, 0, None)
        precise = convert(sample) if convert else _wide(sample)
        middle = np.sort(precise, axis=0)[(len(sample) - 1) // 2]
        spreads = np.abs(precise - middle).max(axis=1)
        spreads = np.sort(spreads[spreads > 0])
        # Where the points are all alike, only their size says what to expect of the queries.
        typical = float(spreads[(len(spreads) - 1) // 2] if len(spreads) else np.abs(middle).max())
        exponent = math.frexp(typical)[1]
        ordinary = CUBES_BINADES if EUCLIDEAN < metric.power <= LARGEST_PLAIN else ORDINARY_BINADES
        far = (np.abs(middle) > FAR_SPREADS * typical) & (
            convert is not None or sample.dtype != SINGLE
        )
        centre = middle * far if far.any() else None
        return cls(metric, convert, d, -exponent if abs(exponent) > ordinary else 0, centre)

    def precise(self, values: Values) -> Values:
        """The coordinates that the metric measures, with every digit."""
        return self.convert(values) if self.convert else _wide(values)

    def placed(self, values: Values) -> Floats:
        if not self.is_plain:
            return converted(values, self._moved, self.d)
        if values.dtype == SINGLE:
            return values
        if values.size < VALUES_PER_THREAD:
            return values.astype(SINGLE)
        return converted(values, np.asarray)

    def placed_lazily(self, points: RowSource) -> RowSource:
        if self.is_plain and points[:0].dtype == np.float32:
            return points
        return LazyRows((len(points), self.d), lambda rows: self.placed(points[rows]))

    def slack(self, queries: Values, roundings: Values | int) -> Doubles:
        """The most by which placing changes each precise query's distance to a point.

        Rounding moves a query x by at most u |x - centre|, and a point y by u |y - centre|, which
        is at most u |x - centre| + u |x - y|. The last term is far below the tolerance.
        `roundings` counts those of the two that float32 does not hold. Clipping only shortens a
        distance, and leaves it above the ceiling, unless the query is that far out as well.
        """
        offsets = queries if self.centre is None else queries - self.centre
        sizes = self.metric.norms(offsets.astype(np.float64, copy=False))
        slack = sizes * (ROUNDING * 1.001) * roundings
        return np.where(sizes < math.ldexp(2.0**126, -self.exponent), slack, np.inf)

    def _moved(self, values: Values) -> Values:
        moved = self.precise(values)
        moved = moved if self.centre is None else moved - self.centre
        with np.errstate(over="ignore", under="ignore"):
            moved = np.ldexp(moved, self.exponent) if self.exponent else moved
        may_overflow = self.exponent > 0 or self.centre is not None
        return moved.clip(-LARGEST_FLOAT, LARGEST_FLOAT) if may_overflow else moved


def _wide(values: Values) -> Values:
    """In a type that holds them. Where a long double is wider, it holds every 64-bit integer."""
    if (
        values.dtype.kind in "iu"
        and values.size
        and not -(2**53) <= int(values.min()) <= int(values.max()) <= 2**53
    ):
        return values.astype(np.longdouble)
    return values if values.dtype == np.longdouble else values.astype(np.float64, copy=False)
