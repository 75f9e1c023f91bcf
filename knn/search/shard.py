"""The third step of a search: the points on one device, in as many blocks as its memory needs."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from codegen.family import Kernel
from codegen.shape import Shape, ceil_div
from knn.arrays import Floats, Keys, RowSource, sample_rows
from knn.errors import DeviceError, DeviceMemoryError
from knn.plan.batch import Batch, Span
from knn.plan.budget import Budget, even_parts, in_words, least_bytes, point_bytes, query_bytes
from knn.plan.planner import FEW_QUERIES, Plan, Planner
from knn.plan.tiers import Choice, with_stand_ins
from knn.runtime.device import Device
from knn.runtime.faults import Faults, warn_once
from knn.runtime.keys import merge_into, merged
from knn.search import launchers
from knn.search.launchers.run import Search
from knn.search.resident import Resident

if TYPE_CHECKING:
    from knn.plan.coding import Codings

log = logging.getLogger("knn")

LEAST_BUDGET_BYTES = 1 << 20  # a device that cannot spare this much is given up
WORTH_A_PLAN_BYTES = 64 << 20  # smaller blocks that pass through follow the first one's plan
MANY_POINTS = 1 << 20  # beside which a layout's padding does not count
KEPT_BYTES = 1 << 20  # of a small call's queries and keys
KEPT_CALLS = 1024  # after which it is planned again, and may find its specialised tier built
MOST_KEPT = 16


class Kept(NamedTuple):
    """What serves small calls of one size, until the planner has served so many queries."""

    used: Choice
    search: Search
    planner: Planner
    until: int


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
        self.used: Choice | None = None  # by the latest search
        self._given: Plan | None = None  # for the rest of this batch's blocks
        self.failure: Exception | None = None
        point = point_bytes(d := points.shape[1])
        if kernel:  # one that the planner would not choose here may need more
            layout = kernel.default(Shape(d, 1), device.target).recipe.layout
            point = max(point, 4 * d + layout.size(MANY_POINTS) // MANY_POINTS)
        self.budget = Budget.of(device, cap, point)
        self._blocks: dict[Span, tuple[Resident, Planner]] = {}  # those that stay
        self._kept: dict[tuple[int, int], Kept] = {}  # by k, and the bits of the queries' number
        self._cut = 1, True  # what the user was last told: the blocks, and whether they stay
        self._lock = threading.Lock()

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
                if rows is None and (keys := self.again(batch.queries, batch.shape.k)) is not None:
                    batch.advance(len(keys))
                    return keys
                return self._all_blocks(batch, rows)
            except (DeviceError, MemoryError) as error:
                self._settle_down()
                self.failure, self._blocks = error, {}
                raise

    def again(self, queries: Floats, k: int) -> Keys | None:
        """The keys, if a search is kept for such a call. A fault is left for `search` to meet."""
        q = len(queries)
        kept = self._kept.get((k, (q - 1).bit_length()))
        if kept is None or kept.planner.served >= kept.until:
            return None
        kept.planner.served += q
        self.used = kept.used
        try:
            return kept.search(queries)
        except (DeviceError, MemoryError):
            self._kept = {}
            return None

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

    def _all_blocks(self, batch: Batch, rows: Span | None) -> Keys:
        (n, d), stay = self.points.shape, self.holds_points and rows is None
        most = self.budget.block(n, d)
        if rows is None and self._cut != (cut := (ceil_div(n, most), stay)):
            self._cut, how = cut, "stay in" if stay else "pass through"
            where = in_words(self.budget.total), self.device.name
            log.info("the points %s %s on %s, in %d blocks", how, *where, cut[0])
        self._given = None
        k, spans = batch.shape.k, even_parts(*rows or (0, n), most)
        if not self.holds_points and self.budget.in_flight > 1:
            return merged(_two_at_once(partial(self._search_block, batch, stay), spans), k)
        best = self._search_block(batch, stay, next(spans))
        for span in spans:  # each starts from the best so far
            batch = batch._replace(to_beat=best[:, -1] if best.shape[1] == k else None)
            best = merge_into(best, self._search_block(batch, stay, span), k)
        return best

    def _search_block(self, batch: Batch, stay: bool, span: Span) -> Keys:
        size, shape, advance = span[1] - span[0], batch.shape, batch.advance
        q, share = len(batch.queries), size / len(self.points)
        searches = max(batch.expected / q, 1) / share  # like this one, in the whole job
        batch = batch._replace(
            shape=replace(shape, k=size) if size < shape.k else shape,
            expected=batch.expected if stay else 0,
            advance=lambda done: advance(done * share),
        )
        if (block := self._blocks.get(span)) is None:
            block = (
                Resident(self.device, self.points[slice(*span)], None if stay else self._codings),
                Planner(self.device, size, self.kernel),
            )
            if stay:
                self._blocks[span] = block
        resident, planner = block
        spare = self.budget.total - q * query_bytes(shape)
        resident.limit_to(int(share * spare))

        is_small = max(q, batch.expected) <= FEW_QUERIES and q * query_bytes(shape) <= KEPT_BYTES
        is_regular = is_small and planner.served > 0 and stay and share == 1
        plan = self._given or planner.plan(
            self._as_planned(batch, share), partial(resident.stats, batch.queries), resident.holds
        )
        if not stay and resident.points.nbytes < WORTH_A_PLAN_BYTES:
            self._given = plan
        errors: list[DeviceError] = []
        for used in with_stand_ins(plan, batch.shape, self.device, searches):
            if error := self._faults.programs.get((self.device, used[1].identity)):
                errors.append(error)
                continue
            self._tell(used, plan)
            try:
                if is_regular:
                    keys = self._keep(used, resident, planner, q)(batch.queries)
                    batch.advance(q)
                else:
                    keys = launchers.search(used[1], resident, batch)
                break
            except DeviceMemoryError:
                raise
            except DeviceError as fault:
                self._settle_down()
                self._faults.note(self.device, fault, used[1].identity)
                errors.append(fault)
        else:
            raise errors[0]
        if errors:
            warn_once(f"{errors[0]}; going on with {used[0].name}")
        self.used = used
        # A kept search holds its layout, and must not outlive it.
        for key, kept in list(self._kept.items()):
            if (layout := kept.used[1].recipe.layout).buffers and not resident.holds(layout):
                del self._kept[key]
        return keys + span[0] if span[0] else keys

    def _as_planned(self, batch: Batch, share: float) -> Batch:
        """A CPU's kernels start from the best so far, so a block brings fewer than k neighbours."""
        if share == 1 or self.device.target.kind != "cpu":
            return batch
        entering = math.ceil(batch.shape.k * share * (1 - math.log(share)))
        return batch._replace(shape=replace(batch.shape, k=entering))

    def _tell(self, used: Choice, plan: Plan) -> None:
        if self.used is None or used[0] is not self.used[0]:
            tier = "specialised" if used[1].specialised else "general"
            log.info("%s on %s: %s (%s)", used[0].name, self.device.name, plan.reason, tier)

    def _settle_down(self) -> None:
        """After a failure. A launch holds its buffers until it has been waited for."""
        self._kept = {}
        with suppress(DeviceError):
            self.device.wait()

    def _keep(self, used: Choice, resident: Resident, planner: Planner, q: int) -> Search:
        """The search for about q queries, which the next calls take without a plan of their own."""
        bits = (q - 1).bit_length()
        old = self._kept.pop(key := (used[1].shape.k, bits), None)
        search = (
            old.search if old and old.used == used else launchers.bind(used[1], resident, 1 << bits)
        )
        until = planner.served + min(planner.served, KEPT_CALLS * q)
        self._kept[key] = Kept(used, search, planner, until)
        if len(self._kept) > MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return search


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
