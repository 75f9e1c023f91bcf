"""Checks labels in float64, with NumPy alone. It shares no code with the search that it checks.

Points tie if rounding could swap them, and any choice among those that tie with the k-th is right.
"""

import math
from typing import NamedTuple

import numpy as np

from knn.arrays import Doubles, Flags, Floats, Labels, Longs

BATCH_PAIRS = 1 << 25  # of a query and a point; each takes a byte
MOST_BATCH_QUERIES = 128
BLOCK_POINTS = 2048  # their bounds for a batch of queries stay in cache
UNIT = 2.0**-24  # float32's rounding
MOST_READING_ERROR = 1e-4  # the share of a distance that rounding the file's decimals may excuse


class Wrong(NamedTuple):
    query: int
    right: int  # the label that float64 gives
    has_ties: bool  # whether another choice of neighbours was allowed


class Judge:
    """Checks a job's labels by brute force. It is thread-safe."""

    def __init__(self, points: Floats, labels: Labels, k: int) -> None:
        self._points, self._labels, self._k = points, labels, k
        n, d = points.shape
        self.batch = min(BATCH_PAIRS // n + 1, MOST_BATCH_QUERIES)
        self._sample = points[:: math.isqrt(n // k)]  # at least k points
        self._centre = points.mean(axis=0, dtype=np.float64)
        # The expansion |x|² - 2x·y + |y|² is a lower bound once its norms are shrunk by this.
        self._shrink = 1 - (4 * d + 16) * 2.0**-52
        centred = points - self._centre
        self._expanded = np.column_stack([centred, self._shrink * _squares(centred)])

    def wrong(self, queries: Floats, given: Longs) -> list[Wrong]:
        """Lists the queries whose `given` label is wrong. It takes at most `batch` queries."""
        exact, k, found = queries.astype(np.float64), self._k, []
        for place, is_candidate in enumerate(self._candidates(exact)):
            rows = np.flatnonzero(is_candidate)
            squares, labels = _squares(exact[place] - self._points[rows]), self._labels[rows]
            lowest, highest = _ties(squares, exact[place], k)
            sure, tied = (
                labels[squares < lowest],
                labels[(lowest <= squares) & (squares <= highest)],
            )
            if not may_win(int(given[place]), sure, tied, k):
                nearest = labels[squares.argsort(kind="stable")[:k]]
                names, votes = np.unique(nearest, return_counts=True)
                found.append(Wrong(place, int(names[votes.argmax()]), len(sure) + len(tied) > k))
        return found

    def _candidates(self, queries: Doubles) -> Flags:
        """Flags for each query the points that may be among its k nearest, or tie with them.

        The k-th nearest point of a sample gives a limit. A matrix product rules out those beyond.
        """
        limits = [_ties(_squares(query - self._sample), query, self._k)[1] for query in queries]
        centred = queries - self._centre
        expanded = np.column_stack([-2 * centred, np.ones(len(queries))])
        most = (limits - self._shrink * _squares(centred))[:, None]
        is_candidate = np.empty((len(queries), len(self._points)), bool)
        for first in range(0, len(self._points), BLOCK_POINTS):
            block = slice(first, first + BLOCK_POINTS)
            np.less_equal(expanded @ self._expanded[block].T, most, out=is_candidate[:, block])
        return is_candidate


def may_win(label: int, sure: Labels, tied: Labels, k: int) -> bool:
    """Whether the label can win, if the `sure` votes are filled up to k from the `tied` ones."""
    names, which = np.unique(np.concatenate([sure, tied]), return_inverse=True)
    have, spare = (np.bincount(part, minlength=len(names)) for part in np.split(which, [len(sure)]))
    is_own, free = names == label, k - len(sure)
    taken = min(int(spare[is_own].sum()), free)
    # The others may draw level, except that a smaller label would then win.
    room = (have[is_own].sum() + taken - (names < label) - have)[~is_own]
    can_fill = np.minimum(room, spare[~is_own]).sum() >= free - taken
    return bool(is_own.any() and (room >= 0).all() and can_fill)


def _ties(squares: Doubles, query: Doubles, k: int) -> tuple[float, float]:
    """Returns the range of squared distances that tie with the k-th smallest of a query's.

    A float32 sum may be off by d + 3 UNITs. Reading decimals moves a row by a UNIT of its norm.
    """
    distance = math.sqrt(np.partition(squares, k - 1)[k - 1])
    reading = 2 * UNIT * (2 * math.sqrt(query @ query) + distance)
    margin = (len(query) + 3) * UNIT * distance + min(reading, MOST_READING_ERROR * distance)
    return (distance - margin) ** 2, (distance + margin) ** 2


def _squares(rows: Doubles) -> Doubles:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
