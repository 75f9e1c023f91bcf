"""One device's part in a search. It cuts the points into blocks, and merges the blocks' keys."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codegen.kernels import for_saved_codes
from codegen.shape import ceil_div
from knn.arrays import Keys, Span, sample_rows
from knn.packed import raw_rows
from knn.plan.batch import Batch, ResultMode
from knn.plan.budget import even_parts, in_words
from knn.points.segment import Segment, Segments
from knn.runtime.keys import merge_into
from knn.search.block import Block, DeviceState, PlanTable
from knn.system import log

if TYPE_CHECKING:
    from knn.plan.quantisers import Quantisers

MOST_SWEPT = 64  # queries in a call, for which saved codes are swept where the points do not fit


class Shard:
    """Some segments on one device. Threads may share it.

    They stay on the device if they fit beside the others there. Otherwise each batch streams them.
    """

    def __init__(self, state: DeviceState, segments: Segments) -> None:
        self.device, self._state, self._segments = state.device, state, segments
        self._n = n = sum(map(len, segments))
        self._quantisers: dict[Segment, Quantisers] = {}
        with state.placing:
            # Large groups build the layouts that their whole segment has been charged for.
            every, whole = {*state.blocks, *segments}, state.budget
            in_groups = sum(len(segment) for segment in every if segment.is_group)
            others = max(in_groups, sum(map(len, every)) - in_groups) - n
            self.budget = whole._replace(total=whole.total - others * whole.point)
            self.stays = self.budget.holds(n)
            self._block_size = self.budget.block(n, segments[0].points.shape[1])
            for segment in segments:
                if not self.stays:
                    state.blocks.pop(segment, None)
                elif segment not in state.blocks:
                    parts = even_parts(0, len(segment), self._block_size)
                    state.blocks[segment] = [Block(segment.part(*part), state) for part in parts]
            self._blocks = [block for each in segments for block in state.blocks.get(each, ())]
            if self.stays:
                state.room_per_point = whole.total / (n + others)
        count = sum(ceil_div(len(segment), self._block_size) for segment in segments)
        if count > len(segments) or not self.stays:
            where = in_words(self.budget.total), self.device.name
            how = "stay in" if self.stays else "pass through"
            log.info("the points %s %s on %s, in %d blocks", how, *where, count)
        # Points that do not fit need not be streamed for a few queries, if they were saved with
        # their codes. The sweep of those builds nothing, and reads only its candidates.
        if not self.stays and self._may_sweep_in_place():
            self._blocks = [Block(each, state, kernel=for_saved_codes()) for each in segments]

    def search(self, batch: Batch, span: Span | None = None) -> Keys:
        """Searches the segments, or a span of their points, which may be shorter than k."""
        blocks = self._blocks if span is None else []
        if blocks and (self.stays or (batch.mode.is_nearest and batch.expected <= MOST_SWEPT)):
            if len(blocks) == 1 and blocks[0].segment.is_plain:
                return blocks[0].search(batch)
            return _one_by_one(batch, self._n, blocks)
        in_flight = _two_at_once if self.budget.in_flight > 1 else _one_by_one
        return in_flight(batch, self._n, self._streamed(*span or (0, self._n)))

    def _may_sweep_in_place(self) -> bool:
        """Whether the segments that have no saved codes fit, and the others need no copy."""
        coded = [segment for segment in self._segments if segment.saved_codes]
        if not (coded and self.device.shares_memory) or self._state.kernel:
            return False
        arrays = (raw_rows(segment.points) for segment in coded)
        return self.budget.holds(self._n - sum(map(len, coded))) and all(
            isinstance(raw, np.ndarray) and raw.nbytes <= self.device.max_buffer for raw in arrays
        )

    def _streamed(self, first: int, last: int) -> Iterator[Block]:
        """Yields blocks of the points first..last-1. A segment's share one plan and their codes."""
        from knn.plan.components import BASIS_POINTS
        from knn.plan.quantisers import Quantisers

        for segment in self._segments:
            sample = partial(segment.points.__getitem__, sample_rows(len(segment), BASIS_POINTS))
            shared = self._quantisers.setdefault(segment, Quantisers(sample)), PlanTable()
            if max(first, 0) < min(last, len(segment)):
                for part in even_parts(max(first, 0), min(last, len(segment)), self._block_size):
                    yield Block(segment.part(*part), self._state, *shared)
            first, last = first - len(segment), last - len(segment)


class HostBlock(NamedTuple):
    """A segment that NumPy searches."""

    segment: Segment

    def search(self, batch: Batch) -> Keys:
        from knn.runtime import reference

        search = reference.count if batch.mode is ResultMode.COUNT else reference.search
        limits = batch.upper_bounds, batch.allowed
        keys = search(self.segment.points, batch.queries, batch.shape, batch.on_progress, *limits)
        return keys if batch.mode is ResultMode.COUNT else self.segment.shared_keys(keys)


def on_host(segments: Segments, batch: Batch) -> Keys:
    """Searches with NumPy, where no device works or there are no points."""
    if batch.groups is None:
        return _one_by_one(batch, sum(map(len, segments)), map(HostBlock, segments))
    keys = batch.nothing()
    for group in np.unique(batch.groups):
        some = np.flatnonzero(batch.groups == group)
        parts = (segment.of_group(group, is_kept=False) for segment in segments)
        found = on_host(tuple(filter(len, parts)), batch.part(some)._replace(groups=None))
        keys[some, : found.shape[1]] = found
    return keys


def _one_by_one(batch: Batch, n: int, blocks: Iterable[Block | HostBlock]) -> Keys:
    """Searches blocks that have n points between them. Each starts from the best so far."""
    best, k, was_continued = None, batch.shape.k, batch.is_continued
    for block in blocks:
        if best is not None and best.shape[1] == k and batch.mode is not ResultMode.COUNT:
            limits, bounds = batch.upper_bounds, best[:, -1]
            bounds = bounds if limits is None else np.minimum(limits, bounds)
            # A norm bucket may well have nearer points than the blocks before it.
            is_continued = was_continued or block.segment.bucket is None
            batch = batch._replace(upper_bounds=bounds, is_continued=is_continued)
        found = _in_block(batch, n, block)
        best = found if best is None else _merged(batch, best, found)
    if best is None:
        batch.on_progress(len(batch.queries))
        return batch.nothing()
    return best


def _two_at_once(batch: Batch, n: int, blocks: Iterable[Block]) -> Keys:
    """Searches one block while the next is read and copied."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(2) as threads:
        return reduce(partial(_merged, batch), threads.map(partial(_in_block, batch, n), blocks))


def _merged(batch: Batch, best: Keys, found: Keys) -> Keys:
    if batch.mode is ResultMode.COUNT:
        return best + found
    return merge_into(best, found, batch.shape.k)


def _in_block(batch: Batch, n: int, block: Block | HostBlock) -> Keys:
    """Searches one block, with the batch's k, bounds, flags and progress put in its terms."""
    segment, size = block.segment, len(block.segment)
    bounds = None if batch.upper_bounds is None else segment.own_bounds(batch.upper_bounds)
    own = batch._replace(
        shape=replace(batch.shape, k=size) if size < batch.shape.k else batch.shape,
        on_progress=lambda done: batch.on_progress(done * size / n),
        upper_bounds=bounds,
        allowed=None if batch.allowed is None else segment.own_flags(batch.allowed),
        share=size / n,
    )
    if segment.bucket is None or bounds is None or bounds.min() >= 0:
        return block.search(own)
    keys, some = own.nothing(), np.flatnonzero(bounds >= 0)  # the others cannot reach the bucket
    if len(some):
        keys[some] = block.search(own.part(some))
    own.on_progress(len(keys) - len(some))
    return keys
