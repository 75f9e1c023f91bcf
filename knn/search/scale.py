"""The power of two that keeps squares of very large or very small data inside float32."""

import math

import numpy as np
from numpy.typing import NDArray

from codegen.power import LARGEST_PLAIN
from codegen.shape import EUCLIDEAN
from knn.arrays import LARGEST_FLOAT, Floats, Keys, LazyRows, RowSource, is_mapped
from knn.errors import InputError
from knn.metrics import Metric
from knn.runtime.keys import values_of

SAMPLE_POINTS = 255
ORDINARY_BINADES = 24  # a spread within 2^-24..2^24 is left alone
CUBES_BINADES = 6  # and for the other powers above 2 whose sums are plain floats


def exponent_for(sample: Floats, metric: Metric) -> int:
    """The exponent that brings a sample's typical spread near 1, or 0 for ordinary data.

    A row's spread is its largest deviation from the columns' medians. The typical one is the
    lower median of those that are not zero, so that outliers and duplicates have no say.
    """
    if metric.name == "cosine" and sample.any():
        sample = sample[sample.any(axis=1)]  # zero rows are not searched
    centre = np.sort(sample, axis=0)[(len(sample) - 1) // 2].astype(np.float64)
    spreads = np.abs(sample - centre).max(axis=1)
    spreads = np.sort(spreads[spreads > 0])
    # Where the points are all alike, only their size says what to expect of the queries.
    typical = spreads[(len(spreads) - 1) // 2] if len(spreads) else np.abs(centre).max()
    exponent = math.frexp(typical)[1]
    ordinary = CUBES_BINADES if EUCLIDEAN < metric.power <= LARGEST_PLAIN else ORDINARY_BINADES
    return -exponent if abs(exponent) > ordinary else 0


def scaled_points(points: RowSource, exponent: int, *, whole: bool) -> RowSource:
    """Points times 2^exponent. One that overflows stays finite, and infinitely far from queries.

    With `whole`, points that are in memory are scaled once, and not whenever they are read.
    """
    if not exponent:
        return points
    finite = -LARGEST_FLOAT, LARGEST_FLOAT
    rows = LazyRows(points.shape, lambda at: _scaled(points[at], exponent).clip(*finite))
    return rows[:] if whole and isinstance(points, np.ndarray) and not is_mapped(points) else rows


def scaled_queries(queries: Floats, exponent: int, first: int) -> Floats:
    """Queries times 2^exponent. `first` is the number of the first one, for the message."""
    if not exponent:
        return queries
    scaled = _scaled(queries, exponent)
    if exponent > 0:
        _refuse(np.abs(scaled).max(axis=1) > LARGEST_FLOAT / 2, first)
    return scaled


def check_told_apart(keys: Keys, n: int, first: int) -> None:
    """Refuses a query whose k nearest depend on the order of several infinite distances."""
    values = values_of(keys)
    if np.isinf(values[:, -1]).any():
        finite = np.isfinite(values).sum(axis=1)
        _refuse((finite < keys.shape[1]) & (n - finite > 1), first)


class DistanceOverflowError(InputError):
    """A query is too far from its neighbours for float32."""

    cause = "is so far from its nearest points that the distances overflow single precision"
    query = 0  # its row

    @classmethod
    def of(cls, query: int) -> "DistanceOverflowError":
        error = cls(f"queries: row {query} {cls.cause}")
        error.query = query
        return error


def _refuse(overflowing: NDArray[np.bool_], first: int) -> None:
    if overflowing.any():
        raise DistanceOverflowError.of(first + int(overflowing.argmax()))


def _scaled(values: Floats, exponent: int) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        scaled: Floats = np.ldexp(values, exponent)
    return scaled
