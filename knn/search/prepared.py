"""A snapshot on an executor: from queries as kernels see them to their keys."""

from collections.abc import Iterator

import numpy as np

from codegen.shape import Shape, ceil_div
from knn.arrays import Floats, Keys, Longs
from knn.plan.batch import Batch, OnProgress, ResultMode, no_progress
from knn.points.numbering import Subset
from knn.points.segment import Segments
from knn.points.snapshot import Snapshot
from knn.runtime.keys import padded
from knn.search import merging
from knn.search.executor import Executor

HOST_COPIES = 3  # of a batch that is converted or restricted, as a share of what kernels need


class PreparedSearch:
    """Searches a snapshot's points, or a subset of them. Threads may share it.

    It keeps what one call has worked out for the next, so an Index holds on to it.
    """

    def __init__(
        self, executor: Executor, snapshot: Snapshot, subset: Subset | None = None
    ) -> None:
        self.executor, self.snapshot = executor, snapshot
        self.subset = subset or snapshot.numbering.live
        self._copy: Segments | None = None  # of the subset, once that has been worth it
        self.without_copies: dict[int, PreparedSearch | None] = {}  # by k; see knn.search.ties
        self._shapes: dict[int, Shape] = {}  # by k
        self._batch_sizes: dict[int, int] = {}  # by k, when they were last asked for

    def among(self, subset: Subset | None) -> "PreparedSearch":
        is_same = subset is self.subset
        return self if is_same else PreparedSearch(self.executor, self.snapshot, subset)

    def slots(self) -> Longs:
        """Those of the points that it searches."""
        return self.subset.slots if self.subset else np.arange(self.snapshot.numbering.slots)

    def batches(self, q: int, k: int) -> Iterator[slice]:
        """Cuts q queries into batches that have room for k keys each."""
        first = 0
        while left := q - first:
            if left > self._batch_sizes.get(k, 0):
                self._batch_sizes[k] = self._batch_size(k)
            last = first + ceil_div(left, ceil_div(left, self._batch_sizes[k]))
            yield slice(first, last)
            first = last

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
            return self._searched(batch)
        is_zero = ~queries.any(axis=1)
        keys, others = self._of_zero_rows(batch), np.flatnonzero(~is_zero)
        if len(others):
            keys[others] = self._searched(batch.part(others))
        on_progress(len(queries) - len(others))
        return keys

    def _searched(self, batch: Batch) -> Keys:
        segments, subset, k = self.snapshot.segments, self.subset, batch.shape.k
        n = subset.count if subset else self.snapshot.numbering.slots
        if not n:
            batch.on_progress(len(batch.queries))
            return merging.nothing(batch)
        if subset and (copy := self._copied(subset, batch)):
            segments = copy
        elif subset:
            batch, n = batch._replace(allowed=subset.flags), len(subset.flags)
        if k <= n:
            return self.executor.search(segments, batch)
        keys = self.executor.search(segments, batch._replace(shape=self._shape(n)))
        return keys if batch.mode is ResultMode.COUNT else padded(keys, k)

    def _copied(self, subset: Subset, batch: Batch) -> Segments | None:
        """The subset's points as segments of their own, if those are quicker to search."""
        from knn.plan.subset import is_worth_copying

        segments = self.snapshot.segments
        if not self._copy and is_worth_copying(subset, segments[0], batch):
            self._copy = tuple(filter(len, (segment.among(subset.flags) for segment in segments)))
        return self._copy

    def _of_zero_rows(self, batch: Batch) -> Keys:
        """What queries of zeros find. They have the same score with every point."""
        score, n, subset = (
            self.snapshot.metric.zero_score,
            self.snapshot.numbering.slots,
            self.subset,
        )
        assert score is not None
        keys, bounds, k = merging.nothing(batch), batch.upper_bounds, batch.shape.k
        reaching = slice(None) if bounds is None else bounds >> 32 >= score
        if batch.mode is ResultMode.COUNT:
            keys[reaching] = subset.count if subset else n
        else:
            first = subset.slots[:k] if subset else np.arange(min(k, n))
            keys[reaching, : len(first)] = first + (score << 32)
        return keys

    def _shape(self, k: int) -> Shape:
        return Shape(self.executor.d, k, self.executor.power)

    def _batch_size(self, k: int) -> int:
        most = self.executor.batch_size(self.snapshot.segments, self._shape(k))
        needs_room = self.executor.memory and (self.snapshot.is_rounded or self.subset)
        return ceil_div(most, HOST_COPIES) if needs_room else most
