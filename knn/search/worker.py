"""The training points on one device, in as many blocks as its memory demands."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from codegen.shape import ceil_div
from knn.arrays import Keys
from knn.errors import DeviceError, DeviceMemoryError
from knn.runtime.device import Device
from knn.search.block import Block
from knn.search.budget import (
    Budget,
    even_parts,
    host_memory,
    in_words,
    least_bytes,
    point_bytes,
    query_bytes,
)
from knn.search.keys import merged
from knn.search.planner import Plan
from knn.search.request import Request, Span
from knn.search.rows import Rows

log = logging.getLogger("knn")

SMALLEST_BUDGET = 1 << 20  # a device that cannot spare this much is given up
WORTH_A_PLAN = 64 << 20  # bytes; smaller blocks that pass through follow the first one's plan


class Worker:
    """Points that fit stay on the device. Otherwise they pass through it, block by block.

    Either way, a block meets all of a request's queries before the next one does, so whatever
    a driver builds from it is built once for them.
    """

    def __init__(self, device: Device, points: Rows, kernel: str | None, cap: int | None) -> None:
        self.device = device
        self.points = points
        self.kernel = kernel
        self.last_plan: Plan | None = None
        self.failure: DeviceError | None = None
        self.budget = budget_of(device, cap)
        self._kept: dict[Span, Block] = {}
        self._cut = 1, True  # what the user was last told: the blocks, and whether they stay
        self._lock = threading.Lock()

    @property
    def holds_points(self) -> bool:
        return self.budget.holds(*self.points.shape)

    def search(self, request: Request, rows: Span | None = None) -> Keys:
        """The nearest among all the points, or among `rows`, which may be fewer than k."""
        with self._lock:
            try:
                while (keys := self._attempt(request, rows)) is None:
                    pass
            except DeviceError as error:
                self.failure, self._kept = error, {}
                raise
        return keys

    def _attempt(self, request: Request, rows: Span | None) -> Keys | None:
        """None if memory ran out, and the budget is now smaller."""
        try:
            return merged(self._each_block(request, rows), request.shape.k)
        except (DeviceMemoryError, MemoryError) as error:
            with suppress(DeviceError):
                self.device.wait()  # a launch holds its buffers until it has been waited for
            self._kept = {}
            (n, d), shape = self.points.shape, request.shape
            wanted = n * point_bytes(d) + len(request.queries) * query_bytes(shape)
            total = min(self.budget.total, wanted) // 2
            if total < max(SMALLEST_BUDGET, least_bytes(shape)):
                raise
            self.budget = self.budget._replace(total=total)
            cause = error if isinstance(error, DeviceError) else "out of memory"
            log.warning("%s; going on with smaller blocks, in %s", cause, in_words(total))
            return None

    def _each_block(self, request: Request, rows: Span | None) -> Iterable[Keys]:
        (n, d), keep = self.points.shape, self.holds_points and rows is None
        at_once = 1 if keep or self.device.shares_memory else 2
        most = self.budget.block(n, d, at_once)
        step = self.budget.batch(n, request.shape, at_once)
        if rows is None:
            self._report(ceil_div(n, most), keep)

        kernel = self.kernel

        def search(span: Span) -> Keys:
            nonlocal kernel
            if (block := self._kept.get(span)) is None:
                block = Block(self.device, self.points[span[0] : span[1]], kernel)
                block.last_plan = self.last_plan  # so that only a change is logged
                if keep:
                    self._kept[span] = block
            keys = self._search(block, span[0], request if keep else request.alone(), step)
            if not keep and block.last_plan and block.points.nbytes < WORTH_A_PLAN:
                kernel = block.last_plan.kernel
            return keys

        spans = even_parts(*(rows or (0, n)), most)
        return map(search, spans) if at_once == 1 else _two_at_once(search, spans)

    def _search(self, block: Block, first_row: int, request: Request, step: int) -> Keys:
        queries, shape, size = request.queries, request.shape, len(block.points)
        if size < shape.k:
            shape = replace(shape, k=size)
        share, parts = size / len(self.points), []
        for first, last in even_parts(0, len(queries), step):
            block.expected_queries = request.expected - first
            parts.append(
                block.search(queries[first:last], shape, lambda done: request.advance(done * share))
            )
        self.last_plan = block.last_plan
        keys = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if first_row:
            keys += first_row
        return keys

    def _report(self, blocks: int, keep: bool) -> None:
        if self._cut != (blocks, keep):
            self._cut = blocks, keep
            how, total = "stay" if keep else "pass through", in_words(self.budget.total)
            log.info("the points %s %s on %s, in %d blocks", how, total, self.device.name, blocks)


def budget_of(device: Device, cap: int | None) -> Budget:
    """A quarter of the memory is left to the driver, the screen and other programs."""
    memory = min(device.memory, host_memory()) if device.shares_memory else device.memory
    return Budget(min(memory * 3 // 4, cap or memory), device.max_buffer)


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
