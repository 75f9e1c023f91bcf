"""One device's part in a search: which points stay on it, and which pass through in blocks."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from codegen.shape import Shape
from knn.arrays import Keys, Span, sample_rows
from knn.errors import DeviceError
from knn.plan.batch import Batch
from knn.plan.budget import Budget, even_parts, in_words
from knn.plan.tiers import KernelChoice
from knn.points.segment import Segment, Segments
from knn.runtime.device import Device
from knn.search import merging
from knn.search.block import Block, Choices
from knn.system import log
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.plan.coding import Codings

WORTH_A_PLAN_BYTES = 64 << 20  # smaller blocks that pass through follow the first one's plan


class ShardError(Exception):
    """Says which shard an error has come from."""

    def __init__(self, shard: "Shard", error: DeviceError | MemoryError) -> None:
        self.shard, self.error = shard, error


class Shard:
    """Segments that fit in the budget stay, for as long as they live. Threads may share it."""

    def __init__(self, device: Device, budget: Budget, choices: Choices) -> None:
        self.device, self.budget, self._choices = device, budget, choices
        self.used: KernelChoice | None = None  # by the latest search, for its first block
        self._held: WeakKeyDictionary[Segment, list[Block]] = WeakKeyDictionary()
        self._codings: WeakKeyDictionary[Segment, Codings] = WeakKeyDictionary()
        self._placing = new_lock()
        self._told: tuple[int, bool] | None = None  # the blocks, and whether they stay

    def holds(self, segments: Segments) -> bool:
        return self._budget_for(segments).holds(sum(map(len, segments)))

    def batch_size(self, segments: Segments, shape: Shape) -> int:
        return self._budget_for(segments).batch(sum(map(len, segments)), shape)

    def search(self, segments: Segments, batch: Batch, span: Span | None = None) -> Keys:
        """The keys among the segments, or among a span of them, which may be shorter than k."""
        n = sum(map(len, segments))
        try:
            if span is None and (blocks := self._staying(segments)):
                keys = merging.one_by_one(blocks, n, batch)
                self.used = blocks[0].used or self.used
                return keys
            passing = self._passing(segments, span or (0, n))
            if self.budget.in_flight > 1:
                return merging.two_at_once(passing, n, batch)
            return merging.one_by_one(passing, n, batch)
        except (DeviceError, MemoryError) as error:
            with suppress(DeviceError):  # a launch holds its buffers until it is waited for
                self.device.wait()
            with self._placing:
                self._held.clear()
            raise ShardError(self, error) from error

    def _staying(self, segments: Segments) -> list[Block] | None:
        """Their blocks, if the budget has room for all."""
        blocks = []
        for segment in segments:
            if (own := self._held.get(segment)) is None:
                return self._placed(segments)
            blocks += own
        return blocks

    def _placed(self, segments: Segments) -> list[Block] | None:
        budget, n = self._budget_for(segments), sum(map(len, segments))
        size = budget.block(n, segments[0].points.shape[1])
        self._tell(segments, size, stay := budget.holds(n))
        with self._placing:
            for segment in segments:
                if not stay:
                    self._held.pop(segment, None)
                elif segment not in self._held:
                    parts = even_parts(0, len(segment), size)
                    self._held[segment] = [self._block(segment.part(*part)) for part in parts]
            every = [*chain(*self._held.values())]
            points = sum(len(block.segment) for block in every)
            for block in every:
                block.room = self.budget.total * len(block.segment) // points
            return [*chain(*map(self._held.__getitem__, segments))] if stay else None

    def _passing(self, segments: Segments, span: Span) -> Iterator[Block]:
        d, start, plan = segments[0].points.shape[1], 0, None
        size = self._budget_for(segments).block(sum(map(len, segments)), d)
        for segment in segments:
            first, last = max(span[0] - start, 0), min(span[1] - start, len(segment))
            start += len(segment)
            for part in even_parts(first, last, size) if first < last else ():
                block = self._block(segment.part(*part), self._codings_of(segment))
                block.plan = plan
                yield block
                self.used = block.used or self.used
                plan = block.plan if 4 * d * size < WORTH_A_PLAN_BYTES else None

    def _block(self, part: Segment, codings: "Codings | None" = None) -> Block:
        block = Block(part, self.device, self._choices, codings)
        block.used = self.used  # so that only a change of kernel is told
        return block

    def _codings_of(self, segment: Segment) -> "Codings":
        """Blocks that pass through share one choice of codes."""
        from knn.plan.coding import BASIS_POINTS, Codings

        points = segment.points
        new = Codings(lambda: points[sample_rows(len(points), BASIS_POINTS)])
        return self._codings.setdefault(segment, new)

    def _budget_for(self, segments: Segments) -> Budget:
        """What the other segments that stay leave to these."""
        with self._placing:
            others = sum(len(segment) for segment in self._held if segment not in segments)
        return self.budget._replace(total=self.budget.total - others * self.budget.point)

    def _tell(self, segments: Segments, size: int, stay: bool) -> None:
        blocks = sum(-(-len(segment) // size) for segment in segments)
        if (blocks > len(segments) or not stay) and self._told != (blocks, stay):
            self._told, how = (blocks, stay), "stay in" if stay else "pass through"
            where = in_words(self.budget.total), self.device.name
            log.info("the points %s %s on %s, in %d blocks", how, *where, blocks)
