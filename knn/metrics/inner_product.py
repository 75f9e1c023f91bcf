"""Finds the largest inner products by Euclidean searches.

Take points y no longer than M. Lifted to the unit sphere as (y / M, sqrt(1 - |y / M|^2)), their
squared distance from (t x / |x|, 0) is 1 + t^2 - 2t x.y / (|x| M), which falls as the product
grows. So every kernel can find the largest products, and the filters' bounds apply.

The points are cut into buckets by norm, each with its own M. That keeps the lift small, and a
bucket whose M is below what a query has found so far is not searched at all.

Distances lose the digits of a small product, so they only bound it. A score is a lower bound on
-x.y / |x|: the upper half of that double's bits, in an order that is the same as the numbers'.
"""

import math
from typing import Any

import numpy as np

from knn.arrays import (
    ROUNDING,
    Doubles,
    Floats,
    Longs,
    RowSource,
    Values,
    each_piece,
    pieces,
    to_24_bits,
)
from knn.metrics.base import Metric, NormBucket, Part, is_ordinary, norms
from knn.metrics.sphere import ZeroRows, unit_rows

QUERY_LENGTH = 0.75  # t; this makes the queries' coordinates as wide as the points'
NARROW, WIDE = 2**0.5, 8  # the ratio of a bucket's norms: usually, and at most
FEWEST_POINTS = 2048  # that are worth a bucket
LONGEST_VALUE = 9.0  # above any value that the formula gives


class InnerProduct(Metric):
    name = "inner_product"
    is_distance = False
    is_scaled = False
    has_terms = True
    bookkeeping_bytes = 64
    zero_score = 0
    screen = "product"

    def columns(self, d: int) -> int:
        return d + 1

    def convert(self, rows: Values) -> Doubles:
        """Converts queries. The points are converted by their buckets."""
        return _turned(QUERY_LENGTH * unit_rows(rows), 0)

    def measures(self, points: RowSource) -> Doubles:
        """Takes each point's length, and the sum of its coordinates."""
        measures = np.empty((len(points), 2))

        def measure(piece: slice) -> None:
            rows = points[piece].astype(np.float64, copy=False)
            measures[piece, 0], measures[piece, 1] = norms(rows), np.einsum("ij->i", rows)

        each_piece(measure, *points.shape)
        return measures

    def parts(self, points: RowSource, measures: Doubles) -> list[Part]:
        (n, d), (lengths, sums) = points.shape, measures.T
        falling, first, parts = np.sort(-lengths), 0, []
        while first < n:
            longest = -float(falling[first])
            narrow, wide = falling.searchsorted([-longest / NARROW, -longest / WIDE], "right")
            shortest = -falling[max(narrow, min(first + max(FEWEST_POINTS, n // 16), wide)) - 1]
            rows = np.flatnonzero((shortest <= lengths) & (lengths <= longest))
            last = first + len(rows)
            bucket = Lifted(longest, d) if longest else ZeroRows(self)
            terms = bucket.terms(lengths, sums, rows) if isinstance(bucket, Lifted) else None
            parts.append(Part(None if last - first == n else rows, bucket, terms))
            first = last
        return parts

    def width(self, d: int, k: int, is_rounded: bool) -> int:
        return k + k // 8 + 2

    def exact(self, points: Values, queries: Values) -> Doubles:
        """The negated product of each point and the query beside it, rounded to 24 bits."""
        with np.errstate(under="ignore"):
            terms = points.astype(np.float64)
            terms *= queries
            return 0.0 - to_24_bits(terms.sum(axis=1))  # in the same order on every processor


class Lifted(NormBucket):
    """A bucket of points no longer than `longest`, lifted to the unit sphere."""

    def __init__(self, longest: float, d: int) -> None:
        ceiling = longest * (1 + 4 * ROUNDING)
        if is_ordinary(ceiling):  # kernels multiply by its reciprocal, which must then be exact
            ceiling = 1 / float(np.float32(1 / ceiling))
        self.rank, self._ceiling, self._d = -ceiling, ceiling, d
        # A bound on a product's error from the formula, from rounding both vectors and from its own
        # rounding. A point's rounding includes that of its terms, which is below 3 ROUNDING.
        self._error = (2.2 * d + 30) * ROUNDING * ceiling + 4 * d * math.ulp(0)

    def terms(self, lengths: Doubles, sums: Doubles, rows: Longs) -> Floats | None:
        """Returns the terms with which kernels `convert` some rows, from all the rows' measures."""
        if not is_ordinary(self._ceiling):
            return None
        terms = np.full((len(rows), 3), 1 / self._ceiling, np.float32)
        for piece in pieces(terms.shape[1], 0, len(rows)):  # so the temporaries stay small
            lifts = np.sqrt(1 - (lengths[rows[piece]] / self._ceiling) ** 2)
            mirrored = _mirror(sums[rows[piece]] / self._ceiling, lifts, self._d)
            terms[piece, 1], terms[piece, 2] = mirrored
        return terms

    def convert(self, rows: Values) -> Doubles:
        with np.errstate(under="ignore"):
            inside = np.divide(rows, self._ceiling, dtype=np.float64, casting="unsafe")
            return _turned(inside, np.sqrt((1 - np.einsum("ij,ij->i", inside, inside)).clip(0)))

    def scores(self, values: Floats) -> Longs:
        shares = (values.astype(np.float64) - (1 + QUERY_LENGTH**2)) / (2 * QUERY_LENGTH)
        with np.errstate(under="ignore"):
            return scores_of(shares * self._ceiling - self._error)

    def limits(self, scores: Longs) -> Floats:
        with np.errstate(all="ignore"):
            shares = (bounds_of(scores) + self._error) / self._ceiling
            values = np.fmin(1 + QUERY_LENGTH**2 + 2 * QUERY_LENGTH * shares, LONGEST_VALUE)
        return np.where(shares < -1, -1, values * (1 + 4 * ROUNDING)).astype(np.float32)


def scores_of(bounds: Doubles) -> Longs:
    """Rounds numbers down to scores."""
    return _in_order(bounds.view(np.int64)) >> 32


def bounds_of(scores: Longs) -> Doubles:
    """Returns the numbers that scores stand for, and NaN for an empty place."""
    return _in_order(scores << 32).view(np.float64)


def _in_order(bits: Longs) -> Longs:
    """Turns a double's bits into an integer that sorts as it does, and back."""
    return bits ^ (bits >> 63 & np.int64(2**63 - 1))


def _turned(rows: Doubles, last: Any) -> Doubles:
    """Appends a coordinate to rows, and reflects them so that it is spread over all axes.

    Alone it would be far wider than the others, and a filter's codes would clamp it.
    """
    offsets, lasts = _mirror(np.einsum("ij->i", rows), last, rows.shape[1])
    turned = np.empty((len(rows), rows.shape[1] + 1))
    np.add(rows, offsets[:, None], out=turned[:, :-1])
    turned[:, -1] = lasts
    return turned


def _mirror(sums: Doubles, last: Any, d: int) -> tuple[Doubles, Doubles]:
    """Returns the reflection's offset for the d coordinates of each row, and its new last one."""
    root = math.sqrt(d + 1)
    step = (last - (sums + last) / root) / (1 - 1 / root)
    return step / root, last + step / root - step
