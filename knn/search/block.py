"""A block of points on a device, and the table of plans by which it is searched."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from codegen.family import Kernel
from codegen.kernels import for_groups, for_radius
from knn.arrays import Keys
from knn.errors import DeviceError
from knn.plan.batch import Batch, ResultMode
from knn.plan.budget import Budget, query_bytes
from knn.plan.planner import SAMPLING_SECONDS, SMALL_CALL_QUERIES, Plan, by_name, choose
from knn.plan.tiers import KernelChoice, for_batch
from knn.points.segment import Segment
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.runtime.keys import HIGHEST_ROW, rows_of
from knn.search import variants
from knn.search.resident import Resident
from knn.system import log
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.plan.quantisers import Quantisers

SMALL_CALL_BYTES = 1 << 20  # the most that a kept launch holds for its queries and their keys
CALLS_PER_REVIEW = 1024  # after so many small calls at most, a specialised build is looked for
USUAL_K = 10
MOST_PLANS = 32  # in a block's table


class DeviceState:
    """An executor's hold on one device: its budget, and the blocks that stay there."""

    def __init__(
        self, device: Device, budget: Budget, kernel: Kernel | None, selection: Selection
    ) -> None:
        self.device, self.budget, self.selection = device, budget, selection
        self.kernel = kernel  # that was asked for by name
        self.blocks: WeakKeyDictionary[Segment, list[Block]] = WeakKeyDictionary()
        self.placing = new_lock()  # guards `blocks`
        self.room_per_point = 0.0  # the bytes for each resident point, with layouts and queries
        self.used: KernelChoice | None = None  # by the latest search, for its first block
        self.last_logged: Kernel | None = None

    def release(self) -> None:
        """Frees all that the device holds, after a failure."""
        with suppress(DeviceError):  # a launch holds its buffers until it is waited for
            self.device.wait()
        with self.placing:
            for block in chain(*self.blocks.values()):
                block.plans, block.resident = {}, None


class PlanEntry(NamedTuple):
    """How a block searches one kind of batch."""

    plan: Plan
    choice: KernelChoice
    launch: variants.Search | None = None  # kept for small calls that come again
    review_at: float = 0  # once the block has served so many queries, plan and tier are checked


# A kind of batch is its k, its size to the next power of two, its mode, and whether it has groups.
PlanTable = dict[tuple[int, int, ResultMode, bool], PlanEntry]


class Block:
    """A slice of the points that fits on one device, with the plans that search it.

    Its batches have their flags and bounds in its own terms. Threads may share it.
    """

    def __init__(
        self,
        segment: Segment,
        state: DeviceState,
        quantisers: "Quantisers | None" = None,
        plans: PlanTable | None = None,
        kernel: Kernel | None = None,
    ) -> None:
        """Streamed blocks, which do not stay on the device, share `quantisers` and `plans`.

        A `kernel` is used as if the user had named it.
        """
        self.segment, self._state, self._quantisers = segment, state, quantisers
        self._stays, self._kernel = plans is None, kernel or state.kernel
        self.plans: PlanTable = {} if plans is None else plans
        self._answers: dict[object, Any] = {}  # the planner's answers from a sample of the data
        self._served = 0  # queries
        self.resident: Resident | None = None
        self._loading = new_lock()

    def search(self, batch: Batch) -> Keys:
        """Returns the counts, or else keys that hold slots and scores. k must be at most n."""
        q, resident = len(batch.queries), self.resident or self._load()
        if batch.groups is not None:
            batch = batch._replace(ranges=self.segment.ranges(batch.groups))
        kind = batch.shape.k, (q - 1).bit_length(), batch.mode, batch.groups is not None
        entry = old = self.plans.get(kind)
        if entry is None or self._served >= entry.review_at:
            entry = self.plans[kind] = self._reviewed(old, batch, resident)
        self._served += q

        ladder = variants.Ladder(resident, entry.plan, self._state.selection.faults)
        keys = ladder.search(entry.choice.variant, batch, entry.launch)
        if entry is not old and self._stays:
            self._forget_stale_plans(resident, batch)
        if not batch.is_continued:
            self._state.used = ladder.stand_in or entry.choice
        if batch.mode is ResultMode.COUNT:
            return keys
        has_sentinels = batch.upper_bounds is not None and HIGHEST_ROW in rows_of(keys)[:, -1]
        is_ready = self.segment.is_plain and not has_sentinels
        return keys if is_ready else self.segment.shared_keys(keys)

    def _load(self) -> Resident:
        with self._loading:
            if (resident := self.resident) is None:
                resident = Resident(self._state.device, self.segment.points, self._quantisers)
                if (saved := self.segment.saved_codes) and resident.device.shares_memory:
                    resident.adopt(saved)
                self.resident = resident
        return resident

    def _reviewed(self, old: PlanEntry | None, batch: Batch, resident: Resident) -> PlanEntry:
        """Makes room for a batch, plans it unless the old plan still holds, and picks the tier."""
        q, served, size = len(batch.queries), self._served, query_bytes(batch.shape)
        expected = max(q, batch.expected)
        room = self._state.room_per_point * len(self.segment) if self._stays else 0
        resident.limit_to(int(room - batch.share * q * size))
        if old and (served + expected < old.plan.horizon or not self._stays):
            plan = old.plan
        else:
            if expected > SMALL_CALL_QUERIES or (old and old.plan.seconds > SAMPLING_SECONDS):
                self._answers = {}  # these queries may be of another sort
            plan = self._plan(batch, resident, has_returned=old is not None)
        fit = partial(resident.fit, queries=batch.queries)
        choice = for_batch(plan, batch, resident.device, fit)
        if (kernel := choice.kernel) is not self._state.last_logged:
            self._state.last_logged = kernel
            tier = "specialised" if choice.variant.specialised else "general"
            log.info("%s on %s: %s (%s)", kernel.name, resident.device.name, plan.reason, tier)

        is_small = expected <= SMALL_CALL_QUERIES and q * size <= SMALL_CALL_BYTES
        if not (old and is_small and self._stays):
            return PlanEntry(plan, choice)
        launch = old.launch if old.choice == choice else None
        launch = launch or variants.bound(choice.variant, resident, 1 << (q - 1).bit_length())
        if choice.variant.specialised:
            return PlanEntry(plan, choice, launch, plan.horizon)
        return PlanEntry(plan, choice, launch, served + q + min(served + q, CALLS_PER_REVIEW * q))

    def _plan(self, batch: Batch, resident: Resident, *, has_returned: bool) -> Plan:
        state, shape, share = self._state, batch.shape, batch.share
        device, n, q = state.device, len(self.segment), len(batch.queries)
        if batch.groups is not None:
            return Plan(for_groups(device.target), "each query has a small group", named=True)
        if self._kernel:
            named = self._kernel if batch.mode.is_nearest else for_radius(self._kernel)
            return by_name(named, device, shape, n, q)
        if share < 1 and not self.segment.bucket:
            # Only the neighbours that beat the best so far, or are within a radius, come from here.
            entering = shape.k * share * (1 - math.log(share) if batch.mode.is_nearest else 1)
            shape = replace(shape, k=min(math.ceil(entering), shape.k))
        elif batch.is_continued:  # however long its lists are, few points are within the bounds
            shape = replace(shape, k=min(USUAL_K, shape.k))
        return choose(
            device, shape, n, q, data=partial(resident.stats, batch.queries), answers=self._answers,
            resident=resident.kernels(shape, batch.mode),
            expected=batch.expected if self._stays else q, served=self._served,
            has_returned=has_returned, mode=batch.mode,
            is_only_job=state.selection.is_for_one_job,
        )  # fmt: skip

    def _forget_stale_plans(self, resident: Resident, batch: Batch) -> None:
        """Drops the oldest plans, and those whose layouts have had to make room for others.

        A large batch also drops those of the small calls with another k that have come only once.
        So the few queries that each large batch refines do not count as a call that returns.
        """
        kept = list(self.plans.copy().items())[-MOST_PLANS:]
        if len(batch.queries) > SMALL_CALL_QUERIES:
            k = batch.shape.k
            kept = [(kind, each) for kind, each in kept if each.plan.horizon or kind[0] == k]
        self.plans = {kind: each for kind, each in kept if resident.runs(each.choice.variant)}
