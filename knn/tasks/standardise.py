"""Puts every column on one scale."""

from collections.abc import Callable

import numpy as np

from knn.arrays import Doubles, pieces
from knn.tasks.dataset import Dataset, Values

LARGEST = np.finfo(np.float32).max


def standardiser(dataset: Dataset) -> Callable[[Values], Doubles]:
    """Takes from each column the points' mean, and divides by their deviation, in float64.

    The points are read twice, a piece at a time, so they need not fit in memory.
    """
    first = dataset.points(0, 1)[0]
    total = squares = np.empty((0, dataset.d))
    varies = np.zeros(dataset.d, bool)
    for piece in pieces(dataset.d, 0, dataset.n):
        values = dataset.points(piece.start, piece.stop)[0]
        total = np.vstack([total, values]).sum(axis=0)
        varies |= (values != first).any(axis=0)
    mean = total / dataset.n
    for piece in pieces(dataset.d, 0, dataset.n):
        values = dataset.points(piece.start, piece.stop)[0]
        squares = np.vstack([squares, np.square(values - mean)]).sum(axis=0)
    spread = np.sqrt(squares / dataset.n)
    spread[~varies | (spread == 0)] = 1
    return lambda values: ((values - mean) / spread).clip(-LARGEST, LARGEST)
