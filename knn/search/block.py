"""As many points as a device takes at a time, and how it searches them."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from codegen.family import Kernel
from knn.arrays import Keys
from knn.errors import DeviceError, DeviceMemoryError
from knn.plan.batch import Batch, ResultMode
from knn.plan.budget import query_bytes
from knn.plan.planner import FEW_QUERIES, Plan, Planner
from knn.plan.tiers import KernelChoice, with_fallbacks
from knn.points.segment import Segment
from knn.runtime.device import Device
from knn.runtime.faults import Faults, warn_once
from knn.runtime.keys import without_fillers
from knn.search import variants
from knn.search.resident import Resident
from knn.system import log
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.plan.coding import Codings

SMALL_CALL_BYTES = 1 << 20  # of queries and keys
CALLS_PER_PLAN = 1024  # after which a small call may find its specialised tier built
MOST_STEPS = 16


class Choices(NamedTuple):
    """What all the blocks of an executor go by."""

    kernel: Kernel | None  # that was asked for by name
    faults: Faults
    is_only_job: bool  # of the process


class _Step(NamedTuple):
    """What serves batches of one kind, until the planner has served so many queries."""

    used: KernelChoice
    search: Callable[[Batch], Keys]
    until: int


class Block:
    """Its rows count from 0. Threads may share it."""

    def __init__(
        self, segment: Segment, device: Device, choices: Choices, codings: "Codings | None" = None
    ) -> None:
        """A block that only passes through the device is given the codings of its segment."""
        self.segment, self._device, self._choices = segment, device, choices
        self.room = 0  # bytes for its points, its layouts and its share of a batch
        self.plan: Plan | None = None  # that a passing block has made, or is given
        self.used: KernelChoice | None = None  # by the latest search
        self._codings, self._stays = codings, codings is None
        self._planner = Planner(
            device, len(segment), choices.kernel, is_only_job=choices.is_only_job
        )
        self._steps: dict[tuple[int, int, ResultMode], _Step] = {}  # by k, q's bits and the mode
        self._resident: Resident | None = None
        self._loading = new_lock()

    def search(self, batch: Batch) -> Keys:
        """The keys or the counts, for k <= n."""
        q = len(batch.queries)
        step = self._steps.get(kind := (batch.shape.k, (q - 1).bit_length(), batch.mode))
        keys = None
        if step and self._planner.served < step.until:
            self._planner.served += q
            try:
                keys = step.search(batch)
            except DeviceError:  # a new plan will meet it again, and get round it
                self._steps = {}
        if step is None or keys is None:
            step, keys = self._plan_and_search(batch, step)
            self._keep(kind, step)
        self.used = step.used
        has_fillers = batch.upper_bounds is not None and batch.mode is not ResultMode.COUNT
        return without_fillers(keys) if has_fillers and step.used.variant.keeps_fillers else keys

    def _plan_and_search(self, batch: Batch, old: _Step | None) -> tuple[_Step, Keys]:
        """By the plan, or else by ever plainer programs."""
        resident, faults, q = self._loaded(), self._choices.faults, len(batch.queries)
        resident.limit_to(self.room - int(batch.share * q * query_bytes(batch.shape)))
        plan = self.plan or self._planned(batch, resident)
        searches = max(batch.expected / q, 1) / batch.share  # like this one, in the whole job
        errors: list[DeviceError] = []
        for used in with_fallbacks(plan, batch, self._device, searches):
            if error := faults.programs.get((self._device, used.variant.identity)):
                errors.append(error)
                continue
            self._tell(used, plan)
            try:
                step = self._step(used, batch, resident, old)
                keys = step.search(batch)
            except DeviceMemoryError:
                raise
            except DeviceError as fault:
                self._steps, old = {}, None
                with suppress(DeviceError):  # a launch holds its buffers until it is waited for
                    self._device.wait()
                faults.note(self._device, fault, used.variant.identity)
                errors.append(fault)
                continue
            if errors:
                warn_once(f"{errors[0]}; going on with {used.kernel.name}")
            return step, keys
        raise errors[0]

    def _loaded(self) -> Resident:
        if self._resident is None:
            with self._loading:
                if self._resident is None:
                    self._resident = Resident(self._device, self.segment.points[:], self._codings)
        return self._resident

    def _planned(self, batch: Batch, resident: Resident) -> Plan:
        shape, share = batch.shape, batch.share
        if share < 1 and not self.segment.band:
            # With the best so far, or a radius, it brings fewer than k neighbours.
            entering = shape.k * share * (1 - math.log(share) if batch.mode.is_nearest else 1)
            batch = batch._replace(shape=replace(shape, k=min(math.ceil(entering), shape.k)))
        stats = partial(resident.stats, batch.queries)
        if self._stays:
            return self._planner.plan(batch, stats, resident.holds)
        self.plan = self._planner.plan(batch._replace(expected=0), stats, resident.holds)
        return self.plan

    def _step(
        self, used: KernelChoice, batch: Batch, resident: Resident, old: _Step | None
    ) -> _Step:
        """Small calls that come again get one that lasts."""
        q, served = len(batch.queries), self._planner.served
        is_small = max(q, batch.expected) <= FEW_QUERIES
        is_small &= q * query_bytes(batch.shape) <= SMALL_CALL_BYTES
        self._device.programs.build(used.variant.programs)  # together, if they must be compiled
        if not (self._stays and is_small and served > q):
            return _Step(used, partial(variants.search, used.variant, resident), 0)
        until = served + min(served, CALLS_PER_PLAN * q)
        if old and old.used == used:
            return old._replace(until=until)
        return _Step(used, variants.prepared(used.variant, resident, batch), until)

    def _keep(self, kind: tuple[int, int, ResultMode], new: _Step) -> None:
        """A step holds its layout, and must not outlive it."""
        steps = [(other, step) for other, step in self._steps.copy().items() if other != kind]
        if new.until:
            steps.append((kind, new))
        self._steps = {
            other: step
            for other, step in steps[-MOST_STEPS:]
            if not (layout := step.used.variant.recipe.layout).buffers
            or self._loaded().holds(layout)
        }

    def _tell(self, used: KernelChoice, plan: Plan) -> None:
        if self.used is None or used.kernel is not self.used.kernel:
            tier = "specialised" if used.variant.specialised else "general"
            log.info("%s on %s: %s (%s)", used.kernel.name, self._device.name, plan.reason, tier)


class HostBlock(NamedTuple):
    """A segment that NumPy searches, where no device works."""

    segment: Segment

    def search(self, batch: Batch) -> Keys:
        from knn.runtime import reference

        search = reference.count if batch.mode is ResultMode.COUNT else reference.search
        limits = batch.upper_bounds, batch.allowed
        return search(self.segment.points, batch.queries, batch.shape, batch.on_progress, *limits)
