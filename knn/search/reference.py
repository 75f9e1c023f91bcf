"""The contract in plain NumPy: the judge of every kernel, and the last resort without a device."""

import numpy as np

from codegen.shape import Shape
from knn.arrays import Floats, Keys
from knn.search.keys import merge, pack

PAIRS_AT_ONCE = 1 << 16


def add_square(s: Floats, t: Floats) -> Floats:
    """fma(t, t, s) in float32.

    The square is exact in float64. The sum is rounded to odd there, which keeps enough of
    it for the second rounding, to float32, to give what a single rounding would.
    """
    square, addend = np.square(t, dtype=np.float64), s.astype(np.float64)
    total = square + addend
    error = np.minimum(square, addend) - (total - np.maximum(square, addend))  # exact
    bits = total.view(np.int64)
    bits -= error < 0  # towards zero, and then to odd
    bits |= np.abs(error) > 0
    return total.astype(np.float32)


def formula(queries: Floats, points: Floats, shape: Shape) -> Floats:
    """The contract's value for every pair of a query and a point."""
    s = np.zeros((len(queries), len(points)), np.float32)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        for j in range(shape.d):
            s = add_square(s, queries[:, j, None] - points[:, j])
    return s


def search(points: Floats, queries: Floats, shape: Shape) -> Keys:
    """Each query's k nearest points."""
    keys = np.empty((len(queries), shape.k), np.int64)
    span = min(len(points), max(PAIRS_AT_ONCE, shape.k))
    step = max(1, PAIRS_AT_ONCE // span)
    for first in range(0, len(queries), step):
        batch = queries[first : first + step]
        best = np.empty((len(batch), 0), np.int64)
        for begin in range(0, len(points), span):
            values = formula(batch, points[begin : begin + span], shape)
            best = merge([best, pack(values, begin + np.arange(values.shape[1]))], shape.k)
        keys[first : first + step] = best
    return keys
