"""How the user's values become the kernels' floats, and how far that can move a distance."""

import math
from typing import Any

import numpy as np

from codegen.power import LARGEST_PLAIN
from codegen.shape import EUCLIDEAN
from knn.arrays import (
    LARGEST_FLOAT,
    ROUNDING,
    SINGLE,
    VALUES_IN_A_PIECE,
    Distances,
    Doubles,
    Floats,
    LazyRows,
    RowSource,
    Values,
    chosen,
    converted,
    converted_lazily,
    sample_rows,
)
from knn.metrics.base import Metric, Part, lengths_of, norms
from knn.packed import PackedRows

SAMPLE_POINTS = 255
ORDINARY_BINADES = 24  # a spread within 2^-24..2^24 is left alone
CUBES_BINADES = 6  # the same for powers above 2 whose sums are plain floats
FEWEST_VIEWED_COLUMNS = 32  # with fewer, copying reordered rows is faster than indexing them
FAR_SPREADS = 16  # a column is centred if its median is more spreads than this from 0
# The relative error that a kernel's distance may have. Twice this is below the promised 0.01%.
TOLERANCE = 4e-5


class Transform:
    """Kernels see `(metric.convert(values) - centre) * 2^exponent`, in float32 and kept finite.

    `columns` counts the user's values in a row, and `d` the kernels' coordinates.
    """

    def __init__(
        self, metric: Metric, columns: int, exponent: int = 0, centre: Values | None = None
    ) -> None:
        self.metric, self.exponent, self.centre = metric, exponent, centre
        self.d = d = metric.columns(columns)
        self.rounds = metric.converts or centre is not None  # whether it rounds even float32 values
        self.is_plain = not (self.rounds or exponent)
        self.rounding = ROUNDING * metric.roundings
        self.tolerance = TOLERANCE / metric.sensitivity
        # Between these lengths, underflow takes less than 2^-16 of a sum, and nothing overflows.
        root = 1 / metric.power if metric.power <= LARGEST_PLAIN else 1
        self.floor = math.ldexp((d * 2.0**-108) ** root, -exponent)
        self.ceiling = min(math.ldexp(2.0 ** (120 * root), -exponent), metric.longest)
        # Two float32 values that are this large, or 0, differ by enough to show in a sum.
        self.tiny = math.ldexp(2.0 ** (25 - 125 * root), -exponent)
        # the most that a norm exceeds the largest coordinate by
        self.reach = d ** (1 / metric.power)
        self.most_sure = float(metric.as_distances(0.9999 * self.ceiling))

    @classmethod
    def of(cls, points: RowSource, metric: Metric) -> "Transform":
        """Chooses a transform that brings a sample's spread near 1. Ordinary data is left alone.

        A row's spread is its largest deviation from the columns' medians. The typical one is the
        lower median of those that are not zero, so that outliers and duplicates have no say.
        """
        sample = points[sample_rows(len(points), SAMPLE_POINTS)]
        if metric.takes_bits:
            return Words(metric, sample.shape[1])
        if not (metric.is_scaled and len(sample)):
            return cls(metric, sample.shape[1])
        precise = metric.convert(sample)
        middle = np.sort(precise, axis=0)[(len(sample) - 1) // 2]
        spreads = np.abs(precise - middle).max(axis=1)
        spreads = np.sort(spreads[spreads > 0])
        # Where the points are all alike, only their size says what to expect of the queries.
        typical = float(spreads[(len(spreads) - 1) // 2] if len(spreads) else np.abs(middle).max())
        exponent = math.frexp(typical)[1]
        ordinary = CUBES_BINADES if EUCLIDEAN < metric.power <= LARGEST_PLAIN else ORDINARY_BINADES
        centre = None
        if metric.converts or sample.dtype != SINGLE:
            is_far = np.abs(middle) > FAR_SPREADS * typical
            centre = middle * is_far if is_far.any() else None
        return cls(metric, sample.shape[1], -exponent if abs(exponent) > ordinary else 0, centre)

    def may_round(self, values: Values) -> bool:
        """Whether such values may be rounded on their way to the kernels."""
        return self.rounds or values.dtype != SINGLE

    def apply(self, values: Values) -> Floats:
        if self.is_plain and values.dtype == SINGLE:
            return values
        if values.size <= VALUES_IN_A_PIECE:
            return self._moved(values).astype(SINGLE)
        return converted(values, self._moved, self.d)

    def points(self, values: RowSource, part: Part) -> RowSource:
        """Returns a part of the points as kernels see it. It is converted as it is read."""
        own = values if part.rows is None else chosen(values, part.rows)
        if values[:0].dtype == SINGLE and self.centre is None:
            if self.is_plain and (part.rows is None or self.d < FEWEST_VIEWED_COLUMNS):
                return own
            if (terms := self._terms(part, len(own))) is not None:
                rows = np.arange(len(values)) if part.rows is None else part.rows
                return PackedRows.with_terms(values, rows, terms)
        return converted_lazily(own, part.bucket.convert if part.bucket else self._moved, self.d)

    def lengths(self, values: Floats) -> Doubles:
        """Converts the formula's values to lengths."""
        return lengths_of(values, self.metric.power, self.exponent)

    def distances(self, values: Floats) -> Distances:
        return self.metric.distances(values, self.exponent)

    def slack(self, queries: Values, roundings: Values | int) -> Doubles:
        """Bounds the error that the transform causes in each converted query's length to a point.

        With u the unit of rounding, a query x moves by at most u |x - centre|, and a point y by u
        |y - centre|, which is at most u |x - centre| + u |x - y|. The last term is far below the
        tolerance. `roundings` counts how many of x and y are rounded. Clipping only shortens a
        distance, and leaves it above the ceiling, unless the query is that far out as well.
        """
        offsets = queries if self.centre is None else queries - self.centre
        sizes = norms(offsets.astype(np.float64, copy=False), self.metric.power)
        slack = sizes * (self.rounding * 1.001) * roundings
        return np.where(sizes < math.ldexp(2.0**126, -self.exponent), slack, np.inf)

    def least_sure(self, size: Any, roundings: int) -> Any:
        """Returns the least distance that needs no refining, for a query of norm `size`.

        That is its norm after the transform. The test is quicker than `slack`, and a bit stricter.
        """
        blur = math.ldexp(self.rounding * roundings / self.tolerance, -self.exponent) * size
        return self.metric.as_distances(1.1 * (blur + self.floor) + (size > 2.0**125) * 1e300)

    def _terms(self, part: Part, count: int) -> Values | None:
        """Returns the terms with which kernels can apply this whole transform, if there are any."""
        if not (self.exponent or self.is_plain):
            return part.terms
        if self.metric.converts or not -126 <= self.exponent <= 0:  # a value might overflow
            return None
        return np.full((count, 1), 2.0**self.exponent)

    def _moved(self, values: Values) -> Values:
        if self.is_plain:
            return values
        if self.centre is None:
            moved = self.metric.convert_roughly(values)
        else:
            moved = self.metric.convert(values) - self.centre
        if self.exponent:
            with np.errstate(over="ignore", under="ignore"):
                moved = np.ldexp(moved, self.exponent)
        may_overflow = self.exponent > 0 or self.centre is not None
        return moved.clip(-LARGEST_FLOAT, LARGEST_FLOAT) if may_overflow else moved


class Words(Transform):
    """The transform for bits. Kernels see the words as they are, so nothing needs refining."""

    def may_round(self, values: Values) -> bool:
        return False

    def apply(self, values: Values) -> Floats:
        return values.view(SINGLE)

    def points(self, values: RowSource, part: Part) -> RowSource:
        own = values if part.rows is None else chosen(values, part.rows)
        return LazyRows(own.shape, lambda choice: self.apply(own[choice]))

    def least_sure(self, size: Any, roundings: int) -> Any:
        return -1.0
