"""The third step of a search: the points on one device, in as many blocks as its memory needs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from codegen.family import Kernel
from codegen.shape import Shape
from knn.arrays import Flags, Floats, Keys, RowSource, sample_rows
from knn.errors import DeviceError, DeviceMemoryError
from knn.plan.batch import Batch, Span, Wanted
from knn.plan.budget import Budget, even_parts, in_words, least_bytes, point_bytes, query_bytes
from knn.plan.planner import Plan
from knn.plan.tiers import Choice
from knn.runtime.device import Device
from knn.runtime.faults import Faults
from knn.runtime.keys import joined, merge_into, merged, placed_at
from knn.search.block import Block
from knn.search.resident import Resident
from knn.system import log
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.plan.coding import Codings


LEAST_BUDGET_BYTES = 1 << 20  # a device that cannot spare this much is given up
WORTH_A_PLAN_BYTES = 64 << 20  # smaller blocks that pass through follow the first one's plan
MANY_POINTS = 1 << 20  # beside which a layout's padding does not count
# Points that were added form a block for each digit of their number. So there are few blocks, and
# a small change rebuilds only a small one.
ADDED_UNITS = 1 << 25, 1 << 21, 1 << 17, 1 << 13, 1


class Shard:
    """Points that fit stay on the device. Otherwise they pass through it for every batch."""

    def __init__(
        self,
        device: Device,
        points: RowSource,
        kernel: Kernel | None,
        cap: int | None,
        faults: Faults | None = None,
    ) -> None:
        self.device, self.points, self.kernel = device, points, kernel
        self._faults = faults or Faults()
        self.used: Choice | None = None  # by the latest search, for its first block
        self._given: Plan | None = None  # for the rest of this batch's blocks
        self.failure: Exception | None = None
        point = point_bytes(d := points.shape[1])
        if kernel:  # one that the planner would not choose here may need more
            layout = kernel.default(Shape(d, 1), device.target).recipe.layout
            point = max(point, 4 * d + layout.size(MANY_POINTS) // MANY_POINTS)
        self.budget = Budget.of(device, cap, point)
        self._original = len(points)  # any others were added
        self._blocks: dict[int, Block] = {}  # those that stay, by their first rows
        self._is_complete = False  # whether those are all the points, in order
        self._cut = 1, True  # what the user was last told: the blocks, and whether they stay
        self._lock = new_lock()

    @property
    def holds_points(self) -> bool:
        return self.budget.holds(len(self.points))

    @cached_property
    def _codings(self) -> "Codings":
        """Blocks that pass through share one choice of codes."""
        from knn.plan.coding import BASIS_POINTS, Codings

        return Codings(lambda: self.points[sample_rows(len(self.points), BASIS_POINTS)])

    def search(self, batch: Batch, rows: Span | None = None) -> Keys:
        """The nearest among all the points, or among `rows`, which may be fewer than k."""
        with self._lock:
            try:
                return self._all_blocks(batch, rows)
            except (DeviceError, MemoryError) as error:
                with suppress(DeviceError):  # a launch holds its buffers until it is waited for
                    self.device.wait()
                self.failure, self._blocks, self._is_complete = error, {}, False
                raise

    def again(
        self, queries: Floats, k: int, to_beat: Keys | None, allowed: Flags | None
    ) -> Keys | None:
        """The keys, if every block has kept a search for such a call."""
        parts: dict[int, Keys] = {}
        limits = to_beat
        for first, block in self._blocks.items() if self._is_complete else ():
            flags = None if allowed is None else allowed[first : first + block.size]
            if (keys := block.again(queries, k, limits, flags, Wanted.NEAREST)) is None:
                return None
            if not parts:
                self.used = block.used
                limits = _tightened(to_beat, keys, k) if len(self._blocks) > 1 else None
            parts[first] = keys
        if not parts or parts[0].shape[1] < k:
            return None
        return placed_at(joined(parts, k), 0, has_fillers=to_beat is not None)

    def grow(self, points: RowSource) -> None:
        """Takes the same points and some more."""
        with self._lock:
            self.points, blocks = points, {}
            spans = self._spans() if self.holds_points else []
            for first, last in spans:
                if block := self._blocks.get(first):
                    if block.size < last - first and first >= self._original:
                        block.grow(points[first:last], last - first < ADDED_UNITS[-2])
                    if block.size == last - first:
                        blocks[first] = block
            self._blocks, self._is_complete = blocks, len(blocks) == len(spans) > 0

    def shrink(self, error: Exception, batch: Batch) -> bool:
        """Halves the budget, if that may get round an error."""
        queries = len(batch.queries) * query_bytes(batch.shape)
        total = min(self.budget.total, len(self.points) * self.budget.point + queries) // 2
        too_small = total < max(LEAST_BUDGET_BYTES, least_bytes(batch.shape))
        if too_small or not isinstance(error, DeviceMemoryError | MemoryError):
            return False
        self.budget = self.budget._replace(total=total)
        cause = error if isinstance(error, DeviceError) else "out of memory"
        log.warning("%s; going on with smaller blocks, in %s", cause, in_words(total))
        return True

    def _spans(self) -> list[Span]:
        n, d = self.points.shape
        added, most = (n - self._original) * self.holds_points, self.budget.block(n, d)
        edges = dict.fromkeys([0, *(n - added % unit for unit in (1 << 31, *ADDED_UNITS))])
        return [span for part in pairwise(edges) for span in even_parts(*part, most)]

    def _all_blocks(self, batch: Batch, rows: Span | None) -> Keys:
        stay, k = self.holds_points and rows is None, batch.shape.k
        spans = (
            [*even_parts(*rows, self.budget.block(*self.points.shape))] if rows else self._spans()
        )
        if rows is None and self._cut != (cut := (len(spans), stay)):
            self._cut, how = cut, "stay in" if stay else "pass through"
            where = in_words(self.budget.total), self.device.name
            log.info("the points %s %s on %s, in %d blocks", how, *where, cut[0])
        self._given, search = None, partial(self._search_block, stay, spans[0][0])
        if batch.wanted is Wanted.COUNT:
            return reduce(np.add, map(partial(search, batch), spans))
        if not self.holds_points and self.budget.in_flight > 1:
            return merged(_two_at_once(partial(search, batch), spans), k)
        best = search(batch, spans[0])
        for span in spans[1:]:  # each starts from the best so far
            batch = batch._replace(to_beat=_tightened(batch.to_beat, best, k), is_continued=True)
            best = merge_into(best, search(batch, span), k)
        if stay and not self._is_complete:
            self._blocks, self._is_complete = dict(sorted(self._blocks.items())), True
        return best

    def _search_block(self, stay: bool, start: int, batch: Batch, span: Span) -> Keys:
        (first, last), shape, advance = span, batch.shape, batch.advance
        q, share = len(batch.queries), (last - first) / len(self.points)
        searches = max(batch.expected / q, 1) / share  # like this one, in the whole job
        batch = batch._replace(
            shape=replace(shape, k=last - first) if last - first < shape.k else shape,
            expected=batch.expected if stay else 0,
            advance=lambda done: advance(done * share),
            allowed=None if batch.allowed is None else batch.allowed[first:last],
        )
        block = self._block(span, stay)
        keys = block.again(batch.queries, shape.k, batch.to_beat, batch.allowed, batch.wanted)
        if keys is None:
            block.resident.limit_to(int(share * (self.budget.total - q * query_bytes(shape))))
            plan = self._given or block.plan(batch, share)
            if not stay and block.resident.points.nbytes < WORTH_A_PLAN_BYTES:
                self._given = plan
            keys = block.search(batch, plan, searches, stay)
        else:
            batch.advance(q)
        if first == start:
            self.used = block.used
        if batch.wanted is Wanted.COUNT:
            return keys
        keeps_fillers = block.used is None or block.used[1].keeps_fillers
        return placed_at(keys, first, has_fillers=keeps_fillers and batch.to_beat is not None)

    def _block(self, span: Span, stay: bool) -> Block:
        if stay and span[0] in self._blocks:
            return self._blocks[span[0]]
        resident = Resident(self.device, self.points[slice(*span)], None if stay else self._codings)
        block = Block(resident, self.kernel, self._faults)
        block.used = self.used  # so that only a change of kernel is told
        if stay:
            is_last = span[0] >= self._original and span[1] == len(self.points)
            block.is_growing = is_last and block.size < ADDED_UNITS[-2]
            self._blocks[span[0]] = block
        return block


def _tightened(to_beat: Keys | None, best: Keys, k: int) -> Keys | None:
    """The lower of each query's limit and its k-th best so far."""
    if best.shape[1] < k:
        return to_beat
    return best[:, -1] if to_beat is None else np.minimum(to_beat, best[:, -1])


def _two_at_once(search: Callable[[Span], Keys], spans: Iterable[Span]) -> Iterator[Keys]:
    """Keeps two blocks in flight, so that one is read and copied while the other is searched."""
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(2) as threads:
        running: deque[Future[Keys]] = deque()
        for span in spans:
            running.append(threads.submit(search, span))
            if len(running) > 2:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
