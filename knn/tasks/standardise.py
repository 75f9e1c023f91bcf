"""Puts every column on one scale."""

from collections.abc import Callable

import numpy as np

from knn.arrays import LARGEST_FLOAT, Doubles, Values, pieces


def standardiser(n: int, d: int, points: Callable[[slice], Values]) -> Callable[[Values], Doubles]:
    """Takes from each column the n points' mean, and divides by their deviation, in float64.

    The points are read twice, a piece at a time, so they need not fit in memory.
    """
    total = squares = np.empty((0, d))
    first, varies = points(slice(0, 1)), np.zeros(d, bool)
    for values in map(points, pieces(d, 0, n)):
        total = np.vstack([total, values]).sum(axis=0)
        varies |= (values != first).any(axis=0)
    mean = total / n
    for values in map(points, pieces(d, 0, n)):
        squares = np.vstack([squares, np.square(values - mean)]).sum(axis=0)
    spread = np.sqrt(squares / n)
    spread[~varies | (spread == 0)] = 1
    return lambda values: ((values - mean) / spread).clip(-LARGEST_FLOAT, LARGEST_FLOAT)
