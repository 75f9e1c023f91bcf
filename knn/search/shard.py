"""One device's part in a search: which points stay on it, and which are streamed in blocks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from codegen.kernels import for_saved_codes
from codegen.shape import ceil_div
from knn.arrays import Keys, Span, Values, sample_rows
from knn.errors import DeviceError
from knn.packed import raw_rows
from knn.plan.batch import Batch
from knn.plan.budget import Budget, even_parts, in_words
from knn.points.segment import Segment, Segments
from knn.search import merging
from knn.search.block import Block, DeviceState, PlanTable
from knn.system import log
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.plan.quantisers import Quantisers

WORTH_A_PLAN_BYTES = 64 << 20  # smaller streamed blocks reuse the first one's plan
MOST_SWEPT = 64  # queries in a call, for which saved codes are swept where the points do not fit


class Shard:
    """A device with its budget, and the segments that stay on it. Threads may share it."""

    def __init__(self, state: DeviceState, budget: Budget) -> None:
        self.state, self.device, self.budget = state, state.device, budget
        self._held: WeakKeyDictionary[Segment, list[Block]] = WeakKeyDictionary()
        self._placing = new_lock()

    def place(self, segments: Segments) -> "Placement":
        """Makes room for some segments beside the others that stay, if there is enough."""
        n, d = sum(map(len, segments)), segments[0].points.shape[1]
        with self._placing:
            # Large groups build the layouts that their whole segment has been charged for.
            every = {*self._held, *segments}
            in_groups = sum(len(segment) for segment in every if segment.is_group)
            others = max(in_groups, sum(map(len, every)) - in_groups) - n
            budget = self.budget._replace(total=self.budget.total - others * self.budget.point)
            size, stay = budget.block(n, d), budget.holds(n)
            blocks = []
            for segment in segments:
                if not stay:
                    self._held.pop(segment, None)
                    continue
                if (own := self._held.get(segment)) is None:
                    parts = even_parts(0, len(segment), size)
                    own = [Block(segment.part(*part), self.state) for part in parts]
                blocks += self._held.setdefault(segment, own)
            if stay:
                self.state.room_per_point = self.budget.total / (n + others)
        count = sum(ceil_div(len(segment), size) for segment in segments)
        if count > len(segments) or not stay:
            where = in_words(budget.total), self.device.name
            how = "stay in" if stay else "pass through"
            log.info("the points %s %s on %s, in %d blocks", how, *where, count)
        return Placement(self, segments, budget, blocks)

    def arrays(self) -> Iterator[Values]:
        """Yields the arrays that its blocks keep in the host's memory."""
        with self._placing:
            blocks = list(chain(*self._held.values()))
        return chain.from_iterable(block.arrays() for block in blocks)

    def release(self) -> None:
        """Frees all that the device holds, after a failure."""
        with suppress(DeviceError):  # a launch holds its buffers until it is waited for
            self.device.wait()
        with self._placing:
            for block in chain(*self._held.values()):
                block.release()


class Placement:
    """Some segments on one device. It has `blocks` only if they stay there."""

    def __init__(
        self, shard: Shard, segments: Segments, budget: Budget, blocks: list[Block]
    ) -> None:
        self.shard, self.device, self.budget, self.stays = shard, shard.device, budget, bool(blocks)
        self._segments, self._n = segments, sum(map(len, segments))
        self._blocks = blocks
        self._quantisers: dict[Segment, Quantisers] = {}
        # Points that do not fit need not pass through for a few queries, if they were saved with
        # their codes. The sweep of those builds nothing, and reads only its candidates.
        self._swept: list[Block] = []
        if not blocks and self._may_sweep_in_place():
            self._swept = [Block(each, shard.state, kernel=for_saved_codes()) for each in segments]

    def searcher(self) -> Callable[[Batch], Keys]:
        """Returns a function that searches all the points, in as few steps as the blocks allow."""
        if len(self._blocks) == 1 and self._blocks[0].segment.is_plain:
            return self._blocks[0].search
        return self.search

    def search(self, batch: Batch, span: Span | None = None) -> Keys:
        """Searches the segments, or a span of their points, which may be shorter than k."""
        if span is None and self.stays:
            return merging.one_by_one(self._blocks, self._n, batch)
        if span is None and self._swept and batch.mode.is_nearest and batch.expected <= MOST_SWEPT:
            return merging.one_by_one(self._swept, self._n, batch)
        in_flight = merging.two_at_once if self.budget.in_flight > 1 else merging.one_by_one
        return in_flight(self._passing(span or (0, self._n)), self._n, batch)

    def _may_sweep_in_place(self) -> bool:
        """Whether the segments that have no saved codes fit, and the others need no copy."""
        coded = [segment for segment in self._segments if segment.saved_codes]
        if not (coded and self.device.shares_memory) or self.shard.state.kernel:
            return False
        arrays = (raw_rows(segment.points) for segment in coded)
        return self.budget.holds(self._n - sum(map(len, coded))) and all(
            isinstance(raw, np.ndarray) and raw.nbytes <= self.device.max_buffer for raw in arrays
        )

    def _passing(self, span: Span) -> Iterator[Block]:
        d, start = self._segments[0].points.shape[1], 0
        size, plans = self.budget.block(self._n, d), PlanTable()
        for segment in self._segments:
            first, last = max(span[0] - start, 0), min(span[1] - start, len(segment))
            start += len(segment)
            for part in even_parts(first, last, size) if first < last else ():
                if 4 * d * size >= WORTH_A_PLAN_BYTES:
                    plans = {}
                yield Block(
                    segment.part(*part), self.shard.state, self._quantisers_of(segment), plans
                )

    def _quantisers_of(self, segment: Segment) -> "Quantisers":
        """Returns the choice of codes that all of a segment's passing blocks share."""
        from knn.plan.components import BASIS_POINTS
        from knn.plan.quantisers import Quantisers

        new = Quantisers(lambda: segment.points[sample_rows(len(segment), BASIS_POINTS)])
        return self._quantisers.setdefault(segment, new)
