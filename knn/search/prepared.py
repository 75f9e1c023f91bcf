"""A snapshot on an executor: from queries as kernels see them to their keys."""

from collections.abc import Iterable, Iterator

import numpy as np

from codegen.shape import Shape, ceil_div
from knn.arrays import Choice, Floats, Keys, Longs
from knn.plan.batch import Batch, OnProgress, ResultMode, no_progress
from knn.points.numbering import Subset
from knn.points.snapshot import Snapshot
from knn.search import merging
from knn.search.executor import Executor, Route

HOST_COPIES = 3  # of a batch that is converted or restricted, as a share of what kernels need


class PreparedSearch:
    """Searches a snapshot's points, or a subset of them. Threads may share it.

    It keeps what one call has worked out for the next, so an Index holds on to it.
    """

    is_grouped = False  # whether its queries meet only the points of their own groups

    def __init__(
        self, executor: Executor, snapshot: Snapshot, subset: Subset | None = None
    ) -> None:
        self.executor, self.snapshot = executor, snapshot
        self.subset = subset or snapshot.numbering.live
        self.without_copies: dict[int, PreparedSearch | None] = {}  # by k; see knn.search.ties
        self._route: Route | None = None  # to all the points
        self._copy: Route | None = None  # to a copy of the subset, once that has been worth it
        self._shapes: dict[int, Shape] = {}  # by k
        self.group_routes: dict[int, Route] = {}  # to the large groups; see knn.search.grouped
        self._batch_sizes: dict[int, int] = {}  # by k, when they were last asked for

    def among(self, subset: Subset | None) -> "PreparedSearch":
        if subset is self.subset:
            return self
        other = PreparedSearch(self.executor, self.snapshot, subset)
        other._route, other._shapes = self._whole(), self._shapes
        other.group_routes = self.group_routes
        return other

    def part(self, queries: Choice) -> "PreparedSearch":
        """The search for some of the queries that this one is for."""
        return self

    def by_group(self, q: int) -> Iterator[tuple[Longs, "PreparedSearch"]]:
        """Divides its q queries into those that search the same points, each with a search."""
        yield np.arange(q), self

    def slots(self) -> Longs:
        """Those of the points that it searches."""
        return self.subset.slots if self.subset else np.arange(self.snapshot.numbering.slots)

    def batches(self, q: int, k: int) -> Iterable[slice]:
        """Cuts q queries into batches that have room for k keys each."""
        if 0 < q <= self._batch_sizes.get(k, 0):
            return [slice(0, q)]
        return self._cut(q, k)

    def keys(
        self,
        queries: Floats,
        k: int,
        upper_bounds: Keys | None = None,
        mode: ResultMode = ResultMode.NEAREST,
        later: int = 0,
        on_progress: OnProgress = no_progress,
    ) -> Keys:
        """A batch's lists of k sorted keys, which may end in empty places, or else its counts.

        `later` more queries are still to come.
        """
        shape = self._shapes.get(k) or self._shapes.setdefault(k, self._shape(k))
        batch = Batch(queries, shape, len(queries) + later, on_progress, upper_bounds, None, mode)
        if self.snapshot.metric.zero_score is None or queries.any(axis=1).all():
            return self._search(batch)
        keys, is_zero = merging.nothing(batch), ~queries.any(axis=1)
        zeros, others = np.flatnonzero(is_zero), np.flatnonzero(~is_zero)
        for members, search in self.part(zeros).by_group(len(zeros)):
            keys[zeros[members]] = search._of_zero_rows(batch.part(zeros[members]))
        if len(others):
            keys[others] = self.part(others)._search(batch.part(others))
        on_progress(len(zeros))
        return keys

    def _search(self, batch: Batch) -> Keys:
        return self._among_subset(batch) if self.subset else self._whole().search(batch)

    def _whole(self) -> Route:
        if self._route is None:
            self._route = Route(self.executor, self.snapshot.segments)
        return self._route

    def _among_subset(self, batch: Batch) -> Keys:
        """With the other points masked, or in a copy if that is quicker."""
        from knn.plan.subset import is_worth_copying

        whole, subset = self._whole(), self.subset
        assert subset is not None
        if self._copy is None:
            if subset.count and whole.n and not is_worth_copying(subset, whole.segments[0], batch):
                return whole.search(batch._replace(allowed=subset.flags))
            segments = (segment.among(subset.flags) for segment in whole.segments)
            self._copy = Route(self.executor, tuple(filter(len, segments)))
        return self._copy.search(batch)

    def _of_zero_rows(self, batch: Batch) -> Keys:
        """What queries of zeros find. They have the same score with every point."""
        score, slots = self.snapshot.metric.zero_score, self.slots()
        assert score is not None
        keys, bounds, k = merging.nothing(batch), batch.upper_bounds, batch.shape.k
        reaching = slice(None) if bounds is None else bounds >> 32 >= score
        if batch.mode is ResultMode.COUNT:
            keys[reaching] = len(slots)
        else:
            keys[reaching, : len(slots)] = slots[:k] + (score << 32)
        return keys

    def _shape(self, k: int) -> Shape:
        return Shape(self.executor.d, k, self.executor.power)

    def _cut(self, q: int, k: int) -> Iterator[slice]:
        """A failure may make the later batches smaller."""
        first = 0
        while left := q - first:
            most = self._whole().batch_size(self._shape(k))
            if self.executor.memory and (self.snapshot.is_rounded or self.subset):
                most = ceil_div(most, HOST_COPIES)
            self._batch_sizes[k], last = most, first + ceil_div(left, ceil_div(left, most))
            yield slice(first, last)
            first = last
