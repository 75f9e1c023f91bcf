"""Checks labels in float64, with NumPy alone. It shares no code with the search that it checks.

Points tie if rounding could swap them, and any choice among those that tie with the k-th is right.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knn.arrays import Doubles, Floats, Labels, Longs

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
    """Checks a job's labels by brute force. It is thread-safe.

    The points are sorted along their widest `axis`, and only the slab of them that is within reach
    is measured. So it is quickest if the queries of a batch lie close together on that axis.
    """

    def __init__(self, points: Floats, labels: Labels, k: int) -> None:
        self._points, self._labels, self._k = points, labels, k
        n, d = points.shape
        self.batch = min(BATCH_PAIRS // n + 1, MOST_BATCH_QUERIES)
        self.axis = int(points.std(axis=0, dtype=np.float64).argmax())
        self._order = points[:, self.axis].argsort()
        self._along = points[self._order, self.axis].astype(np.float64)
        self._centre = points.mean(axis=0, dtype=np.float64)
        # The expansion |x|² - 2x·y + |y|² is a lower bound once its norms are shrunk by this.
        self._shrink = 1 - (4 * d + 16) * 2.0**-52
        centred = points[self._order] - self._centre
        self._expanded = np.column_stack([centred, self._shrink * _squares(centred)])

    def wrong(self, queries: Floats, given: Longs) -> list[Wrong]:
        """Lists the queries whose `given` label is wrong. It takes at most `batch` queries."""
        exact, k, found = queries.astype(np.float64), self._k, []
        for place, rows in enumerate(self._candidates(exact)):
            squares, labels = _squares(exact[place] - self._points[rows]), self._labels[rows]
            names, votes = np.unique(labels[squares.argsort(kind="stable")[:k]], return_counts=True)
            if (right := int(names[votes.argmax()])) == given[place]:
                continue
            lowest, highest = _ties(squares, exact[place], k)
            is_sure, is_near = squares < lowest, squares <= highest
            if not may_win(int(given[place]), labels[is_sure], labels[is_near & ~is_sure], k):
                found.append(Wrong(place, right, bool(is_near.sum() > k)))
        return found

    def _candidates(self, queries: Doubles) -> Iterator[Longs]:
        """Yields for each query the points that may be among its k nearest, or tie with them."""
        centred, along = queries - self._centre, queries[:, self.axis]
        expanded = np.column_stack([-2 * centred, np.ones(len(queries))])
        limits = np.array(list(map(self._limit, queries, expanded)))
        start = self._along.searchsorted((along - np.sqrt(limits)).min())
        stop = self._along.searchsorted((along + np.sqrt(limits)).max(), "right")
        slab, most = self._expanded[start:stop], limits - self._shrink * _squares(centred)
        is_candidate = np.empty((len(queries), len(slab)), bool)
        for first in range(0, len(slab), BLOCK_POINTS):
            block = slice(first, first + BLOCK_POINTS)
            np.less_equal(expanded @ slab[block].T, most[:, None], out=is_candidate[:, block])
        return (np.sort(self._order[start + np.flatnonzero(flags)]) for flags in is_candidate)

    def _limit(self, query: Doubles, expanded: Doubles) -> float:
        """Bounds the squares that tie with the k-th. Any k points do, so it takes likely ones."""
        k, half = self._k, math.isqrt(len(self._points) * self._k)  # which is at least k
        first = max(int(self._along.searchsorted(query[self.axis])) - half, 0)
        likely = (self._expanded[first : first + 2 * half] @ expanded).argpartition(k - 1)[:k]
        return _ties(_squares(query - self._points[self._order[first + likely]]), query, k)[1]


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
