"""The first step of every search: the user's values in, and their true neighbours out.

Kernels work in float32, which may round a coordinate or lose a square. For nearly every query that
provably changes nothing, and their keys are the answer. The rest go to knn.search.doubts.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from codegen.shape import EUCLIDEAN
from knn.arrays import (
    LARGEST_FLOAT,
    Choice,
    Floats,
    Integers,
    Keys,
    LazyRows,
    Longs,
    RowSource,
    Values,
    chosen,
    is_mapped,
    is_single,
    pieces,
    sample_rows,
)
from knn.errors import InputError
from knn.limits import MAX_POINTS
from knn.metrics import Metric
from knn.plan.batch import Advance, Wanted
from knn.plan.planner import FEW_QUERIES
from knn.runtime.devices import Selection
from knn.runtime.keys import rows_of, values_of
from knn.search.engine import Engine
from knn.search.frame import ROUNDING, SAMPLE_POINTS, SINGLE, Convert, Frame
from knn.search.neighbours import EVERYTHING, Neighbours, Scope, checked_k, without

if TYPE_CHECKING:
    from knn.search.edges import Edges

# In so few dimensions, points often lie as close together as rounding can blur. One neighbour
# more then shows a gap after the k-th, and spares a second search.
CROWDED_DIMENSIONS = 4
UNDERFLOW_LENGTH = 2.0**-50  # more than a length in float32 can lose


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
        self.metric, self._devices, self._choices = metric, devices, choices
        self.frame = frame or Frame.of(points[sample_rows(n, SAMPLE_POINTS)], metric, convert)
        self._hold(points)
        self._row = (d,)
        self._most_sure = float(metric.as_distances(0.9999 * self.frame.ceiling))
        self._reach = self.frame.d ** (1 / metric.power)  # a row's length, over its largest value
        self._products = None
        if metric.name == "inner_product":
            from knn.search.products import Products

            self._products = Products(points, self.frame, devices, **choices)

    @cached_property
    def engine(self) -> Engine:
        """Points that are in memory are placed once, unless the memory is capped."""
        if self._products:
            return self._products.engine
        placed, points = self.frame.placed_lazily(self.points), self.points
        if isinstance(points, np.ndarray) and not (
            self._choices.get("memory") or is_mapped(points)
        ):
            placed = placed[:]
        return Engine(placed, self.metric, self._devices, **self._choices)

    def add(self, more: Values) -> None:
        """Appends some points, in a type that holds all. No search may be under way."""
        from knn.search.growing import grown

        points = grown(self.points, more)
        if self._products:
            self._products.add(points)
        else:
            self.engine.add(self.frame.placed(more))
        if "has_tiny_values" in vars(self):
            self.has_tiny_values |= _has_tiny(more, self.frame.tiny)
        self._hold(points)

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
        self,
        queries: RowSource | None,
        k: int,
        advance: Advance = float,
        later: int = 0,
        scope: Scope = EVERYTHING,
    ) -> Iterator[tuple[slice, Neighbours]]:
        """Each batch's place among the queries, and its neighbours. `later` more are to come.

        Without queries, each point's k nearest among the other rows.
        """
        k, selves = self.checked_k(queries, k) + (queries is None), scope.selves
        asked = self.points if selves is None else chosen(self.points, selves)
        asked = asked if queries is None else queries

        def own(place: slice) -> Longs | None:
            if queries is not None:
                return None
            rows = np.arange(place.start, place.stop) if selves is None else selves[place]
            return rows[:, None]

        if self._products:
            found = self._products.batches(asked, k, advance, later, scope.subset)
            for place, products, best in found:
                yield place, without(own(place), Neighbours(products, best))
            return
        self.engine.begin_call()
        latest: dict[int, tuple[Values, Floats]] = {}

        def read(choice: Choice) -> Floats:
            latest[0] = (given := asked[choice]), self.frame.placed(given)
            return latest[0][1]

        def limits(place: slice, placed: Floats) -> Keys:
            return self.edges(latest[0][0], placed, scope.radii, place).outer_keys

        width = self.width(k) if scope.wanted.is_nearest else k
        for place, keys in self.engine.batches(
            LazyRows((len(asked), self.frame.d), read), width, advance, later,
            3 if self.is_rounded else 1, subset=scope.subset,
            limits=None if scope.radii is None else limits, wanted=scope.wanted,
        ):  # fmt: skip
            rows = own(place)
            yield place, without(rows, self.settled(*latest[0], keys, k, rows, scope))

    def again(self, queries: object, k: object, scope: Scope = EVERYTHING) -> Neighbours | None:
        """The answer to a small call like an earlier one, which needs no new checks and no plan."""
        if self._products or not (
            type(queries) is np.ndarray and queries.shape[1:] == self._row
            and queries.dtype.char in "fd" and 0 < len(queries) <= FEW_QUERIES
            and type(k) is int and 0 < k <= len(self.points)
            and np.vdot(queries, queries) < 1e38  # so all are finite
        ):  # fmt: skip
            return None
        self.metric.check(queries, "queries")
        placed, radii = self.frame.placed(queries), scope.radii
        to_beat = None if radii is None else self.edges(queries, placed, radii).outer_keys
        keys = self.engine.again(placed, k + self.spare, scope.subset, to_beat)
        return None if keys is None else self.settled(queries, placed, keys, k, None, scope)

    def edges(
        self, queries: Values, placed: Floats, radii: Any, place: slice = slice(None)
    ) -> "Edges":
        """Where the kernels' values cross the radii, of which these queries' are at `place`."""
        from knn.search.edges import Edges

        roundings = self._roundings(queries)
        is_sized = roundings or self.frame.exponent > 0
        sizes = np.abs(placed).max(axis=1).astype(np.float64) * self._reach if is_sized else 0.0
        radii = radii if len(radii) == 1 else radii[place]
        return Edges(self.frame, len(placed), radii, sizes, roundings, self._least_sure)

    def settled(
        self,
        queries: Values,
        placed: Floats,
        keys: Keys,
        k: int,
        own: Integers | None = None,
        scope: Scope = EVERYTHING,
    ) -> Neighbours:
        """The true k nearest, from the kernels' keys. It may change those.

        `own` has the row that each query is, which needs no check.
        """
        distances = self.metric.distances(values_of(keys), self.frame.exponent)
        roundings = self._roundings(queries)
        size = float(abs(placed).max()) * self._reach if roundings or self.frame.exponent > 0 else 0
        if scope.subset or scope.radii is not None:  # an empty place has NaN
            nearest, farthest = np.fmin.reduce(distances[:, 0]), np.fmax.reduce(distances, None)
            nearest, farthest = float(nearest), float(farthest)
        elif len(keys) == 1:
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
            if scope.wanted is Wanted.ALL and k < len(self.points):  # a full list is of no use
                doubtful &= rows_of(keys)[:, -1:] < 0
            if nearest == 0 and doubtful.any() and self._zero_is_zero(queries):
                doubtful &= values_of(keys) > 0
            if len(suspects := np.flatnonzero(np.einsum("ij->i", doubtful))):
                from knn.search.doubts import settle

                distances = settle(self, queries, keys, suspects, distances, k, scope.subset)
        if keys.shape[1] > k:
            distances, keys = distances[:, :k], keys[:, :k]
        return Neighbours(distances, rows_of(keys))

    @cached_property
    def has_tiny_values(self) -> bool:
        n, d = self.points.shape
        return any(_has_tiny(self.points[piece], self.frame.tiny) for piece in pieces(d, 0, n))

    def _hold(self, points: RowSource) -> None:
        self.points, self.is_single = points, points[:0].dtype == SINGLE
        self.is_rounded = self.frame.rounds or not self.is_single
        self.spare = int(self.is_rounded and self.frame.d <= CROWDED_DIMENSIONS)

    def _roundings(self, queries: Values) -> int:
        """How many of a point and a query float32 may not hold."""
        return self.is_rounded + (self.frame.rounds or queries.dtype != SINGLE)

    def _least_sure(self, size: Any, roundings: int) -> Any:
        """A distance from which on the kernels are right, for placed queries up to that length.

        It is a little above what `Frame.slack` gives, and so passes nothing that is doubted there.
        """
        frame = self.frame
        blur = math.ldexp(ROUNDING * roundings / frame.tolerance, -frame.exponent) * size
        return self.metric.as_distances(1.1 * (blur + frame.floor) + (size > 2.0**125) * 1e300)

    def _zero_is_zero(self, queries: Values) -> bool:
        """Whether the kernels find no distance of 0 but between equal rows."""
        if self.is_rounded or self.frame.exponent > 0 or not is_single(queries):
            return False
        return not (_has_tiny(queries, self.frame.tiny) or self.has_tiny_values)


def _has_tiny(values: Values, limit: float) -> bool:
    """Whether any is below the limit in size, and yet not 0."""
    small = np.abs(values) <= min(limit, float(LARGEST_FLOAT))
    return bool(np.count_nonzero(small) > np.count_nonzero(values == 0))
