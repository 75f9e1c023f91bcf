"""The first step of every search: the user's values in, and their true neighbours out.

Kernels work in float32, which may round a coordinate or lose a square. For nearly every query that
provably changes nothing, and their keys are the answer. The rest go to knn.search.doubts.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from codegen.shape import EUCLIDEAN
from knn.arrays import (
    LARGEST_FLOAT,
    Distances,
    Floats,
    Integers,
    Keys,
    LazyRows,
    RowSource,
    Values,
    is_mapped,
    is_single,
    pieces,
    sample_rows,
)
from knn.errors import InputError
from knn.limits import MAX_NEIGHBOURS, MAX_POINTS, whole_number
from knn.metrics import Metric
from knn.plan.batch import Advance
from knn.plan.planner import FEW_QUERIES
from knn.runtime.devices import Selection
from knn.runtime.keys import rows_of, values_of
from knn.search.engine import Engine
from knn.search.frame import ROUNDING, SAMPLE_POINTS, SINGLE, Convert, Frame

# In so few dimensions, points often lie as close together as rounding can blur. One neighbour
# more then shows a gap after the k-th, and spares a second search.
CROWDED_DIMENSIONS = 4
UNDERFLOW_LENGTH = 2.0**-50  # more than a length in float32 can lose


class Neighbours(NamedTuple):
    """A row for each query, nearest first."""

    distances: Distances
    rows: Integers

    @property
    def single_distances(self) -> Floats:
        """As users get them: one that is beyond float32 becomes infinite, or 0."""
        if self.distances.dtype == SINGLE:
            return np.ascontiguousarray(self.distances)
        with np.errstate(over="ignore", under="ignore"):
            return self.distances.astype(np.float32)


class ExactSearch:
    """Points as they were given, under a metric. Threads may share it.

    The points are float32 if that holds them. `convert` gives the coordinates that are measured,
    where those are not the values themselves. `choices` are the engine's.
    """

    def __init__(
        self,
        points: RowSource,
        metric: Metric,
        devices: Selection,
        convert: Convert | None = None,
        frame: Frame | None = None,
        **choices: Any,
    ) -> None:
        n, d = points.shape
        if not 1 <= n <= MAX_POINTS:
            raise InputError(f"there must be 1 to {MAX_POINTS:,} points, not {n:,}")
        self.points, self.metric = points, metric
        self.frame = frame or Frame.of(points[sample_rows(n, SAMPLE_POINTS)], metric, convert)
        self.is_single = points[:0].dtype == SINGLE
        self.is_rounded = self.frame.rounds or not self.is_single
        self.spare = int(self.is_rounded and d <= CROWDED_DIMENSIONS)
        self._devices, self._choices = devices, choices
        self._row = points.shape[1:]
        self._most_sure = 0.99 * self.frame.ceiling
        self._reach = d ** (1 / metric.power)  # a row's length, over its largest coordinate

    @cached_property
    def engine(self) -> Engine:
        """Points that are in memory are placed once, unless the memory is capped."""
        placed, points = self.frame.placed_lazily(self.points), self.points
        if isinstance(points, np.ndarray) and not (
            self._choices.get("memory") or is_mapped(points)
        ):
            placed = placed[:]
        return Engine(placed, self.metric, self._devices, **self._choices)

    def checked_k(self, queries: RowSource | None, k: int) -> int:
        """k as an int, if such a search is possible."""
        n, d = self.points.shape
        if queries is not None and queries.shape[1] != d:
            raise InputError(f"queries have {queries.shape[1]} columns, but the points have {d}")
        return checked_k(k, n, among_others=queries is None)

    def width(self, k: int) -> int:
        """The keys that the kernels are asked for."""
        return min(k + self.spare, len(self.points))

    def batches(
        self, queries: RowSource | None, k: int, advance: Advance = float, later: int = 0
    ) -> Iterator[tuple[slice, Neighbours]]:
        """Each batch's place among the queries, and its neighbours. `later` more are to come.

        Without queries, each point's k nearest among the other rows.
        """
        k, asked = self.checked_k(queries, k), self.points if queries is None else queries
        k += queries is None
        self.engine.begin_call()
        latest: list[Values] = []

        def read(place: slice) -> Floats:
            latest[:] = (given := asked[place]), self.frame.placed(given)
            return latest[1]

        for place, keys in self.engine.batches(
            LazyRows(asked.shape, read), self.width(k), advance, later, 3 if self.is_rounded else 1
        ):
            own = np.arange(place.start, place.stop)[:, None] if queries is None else None
            found = self.settled(latest[0], latest[1], keys, k, own)
            yield place, found if own is None else _without(own, found)

    def again(self, queries: object, k: object) -> Neighbours | None:
        """The answer to a small call like an earlier one, which needs no new checks and no plan."""
        if not (
            type(queries) is np.ndarray and queries.shape[1:] == self._row
            and queries.dtype.char in "fd" and 0 < len(queries) <= FEW_QUERIES
            and type(k) is int and k > 0
            and np.vdot(queries, queries) < 1e38  # so all are finite
        ):  # fmt: skip
            return None
        placed = self.frame.placed(queries)
        keys = self.engine.again(placed, k + self.spare)
        return None if keys is None else self.settled(queries, placed, keys, k)

    def settled(
        self, queries: Values, placed: Floats, keys: Keys, k: int, own: Integers | None = None
    ) -> Neighbours:
        """The true k nearest, from the kernels' keys. It may change those.

        `own` has the row that each query is, which needs no check.
        """
        distances = self.metric.distances(values_of(keys), self.frame.exponent)
        roundings = self.is_rounded + (self.frame.rounds or queries.dtype != SINGLE)
        size = float(abs(placed).max()) * self._reach if roundings or self.frame.exponent > 0 else 0
        if len(keys) == 1:
            nearest, farthest = distances.item(0), distances.item(-1)
        else:
            nearest, farthest = float(distances[:, 0].min()), float(distances[:, -1].max())
        if nearest < (lowest := self._least_sure(size, roundings)) or farthest >= self._most_sure:
            if roundings and self.metric.power >= EUCLIDEAN:  # each query's own length is closer
                sizes = np.sqrt(np.einsum("ij,ij->i", placed, placed), dtype=np.float64)
                lowest = self._least_sure(sizes[:, None] + UNDERFLOW_LENGTH, roundings)
            doubtful = distances < np.atleast_2d(lowest)
            doubtful |= distances >= np.atleast_2d(self._most_sure)
            if own is not None:
                doubtful &= rows_of(keys) != own
            if nearest == 0 and doubtful.any() and self._zero_is_zero(queries):
                doubtful &= values_of(keys) > 0
            if len(suspects := np.flatnonzero(np.einsum("ij->i", doubtful))):
                from knn.search.doubts import settle

                distances = settle(self, queries, keys, suspects, distances, k)
        if self.spare:
            distances, keys = distances[:, :k], keys[:, :k]
        return Neighbours(distances, rows_of(keys))

    @cached_property
    def has_tiny_values(self) -> bool:
        n, d = self.points.shape
        return any(_has_tiny(self.points[piece], self.frame.tiny) for piece in pieces(d, 0, n))

    def _least_sure(self, size: Any, roundings: int) -> Any:
        """A distance from which on the kernels are right, for placed queries up to that length.

        It is a little above what `Frame.slack` gives, and so passes nothing that is doubted there.
        """
        frame = self.frame
        blur = math.ldexp(ROUNDING * roundings / frame.tolerance, -frame.exponent) * size
        least = 1.1 * (blur + frame.floor) + (size > 2.0**125) * 1e300
        return least * least / 2 if self.metric.name == "cosine" else least

    def _zero_is_zero(self, queries: Values) -> bool:
        """Whether the kernels find no distance of 0 but between equal rows."""
        if self.is_rounded or self.frame.exponent > 0 or not is_single(queries):
            return False
        return not (_has_tiny(queries, self.frame.tiny) or self.has_tiny_values)


def checked_k(k: int, n: int, *, among_others: bool = False) -> int:
    """k as an int, if n points can give so many neighbours."""
    k, most = whole_number(k, "k"), n - among_others
    if not 1 <= k <= min(most, MAX_NEIGHBOURS):
        limit = f"the number of {'other ' * among_others}points, {most:,}"
        limit = limit if most <= MAX_NEIGHBOURS else f"{MAX_NEIGHBOURS:,}"
        raise InputError(f"k must be between 1 and {limit}, not {k}")
    return k


def _has_tiny(values: Values, limit: float) -> bool:
    """Whether any is below the limit in size, and yet not 0."""
    small = np.abs(values) <= min(limit, float(LARGEST_FLOAT))
    return bool(np.count_nonzero(small) > np.count_nonzero(values == 0))


def _without(own: Integers, found: Neighbours) -> Neighbours:
    """Drops each query's own row, or the last one where copies have crowded that out."""
    others = found.rows != own
    others[others.all(axis=1), -1] = False
    return Neighbours(*(np.reshape(part[others], (len(own), -1)) for part in found))
