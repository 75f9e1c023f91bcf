"""The second step of a search: the points on one device, in as many blocks as its memory needs."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from codegen.family import Kernel
from codegen.shape import Shape, ceil_div
from knn.arrays import Keys, RowSource
from knn.errors import DeviceError, DeviceMemoryError
from knn.plan.batch import Batch, Span
from knn.plan.budget import Budget, even_parts, in_words, least_bytes, point_bytes, query_bytes
from knn.plan.planner import Plan, Planner
from knn.plan.tuned import preferred
from knn.runtime.device import Device
from knn.runtime.keys import merged
from knn.search import launchers
from knn.search.resident import Resident

log = logging.getLogger("knn")

LEAST_BUDGET_BYTES = 1 << 20  # a device that cannot spare this much is given up
WORTH_A_PLAN_BYTES = 64 << 20  # smaller blocks that pass through follow the first one's plan
MANY_POINTS = 1 << 20  # beside which a layout's padding does not count


class Shard:
    """Points that fit stay on the device. Otherwise they pass through it for every batch."""

    def __init__(
        self, device: Device, points: RowSource, kernel: Kernel | None, cap: int | None
    ) -> None:
        self.device, self.points, self.kernel = device, points, kernel
        self.plan: Plan | None = None  # of the latest search
        self._given: Plan | None = None  # for the rest of this batch's blocks
        self.failure: Exception | None = None
        point = point_bytes(d := points.shape[1])
        if kernel:  # one that the planner would not choose here may need more
            layout = kernel.default(Shape(d, 1), device.target).recipe.layout
            point = max(point, 4 * d + layout.size(MANY_POINTS) // MANY_POINTS)
        self.budget = Budget.of(device, cap, point)
        self._blocks: dict[Span, tuple[Resident, Planner]] = {}  # those that stay
        self._cut = 1, True  # what the user was last told: the blocks, and whether they stay
        self._lock = threading.Lock()

    @property
    def holds_points(self) -> bool:
        return self.budget.holds(len(self.points))

    def search(self, batch: Batch, rows: Span | None = None) -> Keys:
        """The nearest among all the points, or among `rows`, which may be fewer than k."""
        with self._lock:
            try:
                return merged(self._each_block(batch, rows), batch.shape.k)
            except (DeviceError, MemoryError) as error:
                with suppress(DeviceError):
                    self.device.wait()  # a launch holds its buffers until it has been waited for
                self.failure, self._blocks = error, {}
                raise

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

    def _each_block(self, batch: Batch, rows: Span | None) -> Iterable[Keys]:
        (n, d), stay = self.points.shape, self.holds_points and rows is None
        most = self.budget.block(n, d)
        if rows is None and self._cut != (cut := (ceil_div(n, most), stay)):
            self._cut, how = cut, "stay in" if stay else "pass through"
            where = in_words(self.budget.total), self.device.name
            log.info("the points %s %s on %s, in %d blocks", how, *where, cut[0])
        self._given = Plan(self.kernel, "asked for by name") if self.kernel else None
        search, spans = partial(self._search_block, batch, stay), even_parts(*rows or (0, n), most)
        one_by_one = self.holds_points or self.budget.in_flight == 1
        return map(search, spans) if one_by_one else _two_at_once(search, spans)

    def _search_block(self, batch: Batch, stay: bool, span: Span) -> Keys:
        size, shape, advance = span[1] - span[0], batch.shape, batch.advance
        share = size / len(self.points)
        batch = batch._replace(
            shape=replace(shape, k=size) if size < shape.k else shape,
            expected=batch.expected if stay else 0,
            advance=lambda done: advance(done * share),
        )
        if (block := self._blocks.get(span)) is None:
            block = Resident(self.device, self.points[slice(*span)]), Planner(self.device, size)
            if stay:
                self._blocks[span] = block
        resident, planner = block
        spare = self.budget.total - len(batch.queries) * query_bytes(shape)
        resident.limit_to(int(share * spare))

        stats = partial(resident.stats, batch.queries)
        plan = self._given or planner.plan(batch, stats, resident.holds)
        if self.plan is None or plan.kernel is not self.plan.kernel:
            log.info("%s on %s: %s", plan.kernel.name, self.device.name, plan.reason)
        if not stay and resident.points.nbytes < WORTH_A_PLAN_BYTES:
            self._given = plan
        keys = launchers.search(preferred(plan.kernel, batch.shape, self.device), resident, batch)
        self.plan = plan
        return keys + span[0] if span[0] else keys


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
