"""As many points as a device takes at a time, and how it searches them."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codegen.family import Kernel
from knn.arrays import Keys, Longs, Values
from knn.errors import ContextLostError, DeviceError, DeviceMemoryError
from knn.plan.batch import Batch, ResultMode
from knn.plan.budget import query_bytes
from knn.plan.planner import FEW_QUERIES, Plan, Planner
from knn.plan.tiers import KernelChoice, with_fallbacks
from knn.points.segment import Segment
from knn.runtime.device import Device
from knn.runtime.faults import Faults, warn_once
from knn.runtime.keys import NO_NEIGHBOUR
from knn.search import variants
from knn.search.resident import Resident
from knn.system import log
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.plan.codings import Codings

SMALL_CALL_BYTES = 1 << 20  # of queries and keys
CALLS_PER_PLAN = 1024  # after which a small call may find its specialised tier built
MOST_STEPS = 16

Kind = tuple[int, int, ResultMode, bool]  # of batch: k, the bits of q, the mode, and if ungrouped


class Site:
    """What an executor's blocks on one device share."""

    def __init__(
        self, device: Device, kernel: Kernel | None, faults: Faults, is_only_job: bool
    ) -> None:
        self.device, self.faults = device, faults
        self.kernel = kernel  # that was asked for by name
        self.is_only_job = is_only_job  # of the process
        self.room_per_point = 0.0  # bytes, for one that stays: itself, layouts and queries
        self.used: KernelChoice | None = None  # by the latest search, for its first block
        # For the first small call on a block, by its kind and the bits of its size, where planning
        # took longer than brute force. Each `add` makes such a block.
        self.shortcuts: dict[tuple[Kind, int], KernelChoice] = {}
        self.told: Kernel | None = None  # to the user, last


class _Step(NamedTuple):
    """What serves batches of one kind, until the planner has served so many queries."""

    used: KernelChoice
    search: Callable[[Batch], Keys]
    until: int


class Block:
    """It takes batches with its own flags and bounds. Threads may share it."""

    def __init__(self, segment: Segment, site: Site, codings: "Codings | None" = None) -> None:
        """A block that only passes through the device is given the codings of its segment."""
        self.segment, self._site, self._device = segment, site, site.device
        self.plan: Plan | None = None  # that a passing block has made, or is given
        self._codings, self._stays = codings, codings is None
        self._planner = Planner(
            site.device, len(segment), site.kernel, is_only_job=site.is_only_job
        )
        self._steps: dict[Kind, _Step] = {}
        self._resident: Resident | None = None
        self._loading = new_lock()

    def search(self, batch: Batch) -> Keys:
        """The counts, or else the keys as all segments share them, for k <= n."""
        q = len(batch.queries)
        kind = batch.shape.k, (q - 1).bit_length(), batch.mode, batch.groups is None
        if batch.groups is not None:
            batch = batch._replace(ranges=self.segment.ranges(batch.groups))
        step, keys = self._steps.get(kind) or self._shortcut(kind, batch), None
        if step and self._planner.served < step.until:
            self._planner.served += q
            try:
                keys = step.search(batch)
            except ContextLostError:
                raise
            except DeviceError:  # a new plan will meet it again, and get round it
                self._steps = {}
        if step is None or keys is None:
            step, keys = self._plan_and_search(batch, kind)
            self._keep(kind, step)
        if not batch.is_continued:
            self._site.used = step.used
        if batch.mode is ResultMode.COUNT:
            return keys
        has_fillers = batch.upper_bounds is not None and step.used.variant.keeps_fillers
        return self.segment.shared_keys(keys) if has_fillers or not self.segment.is_plain else keys

    def arrays(self) -> Iterable[Values]:
        return () if (resident := self._resident) is None else resident.arrays()

    def release(self) -> None:
        self._steps, self._resident = {}, None

    def _shortcut(self, kind: Kind, batch: Batch) -> _Step | None:
        used = self._site.shortcuts.get((kind, len(self.segment).bit_length()))
        if used is None or self._planner.served or not _is_small(batch):
            return None
        if used.variant.shape.storage != self._loaded().storage:
            return None
        return _Step(used, partial(variants.search, used.variant, self._loaded()), 1)

    def _plan_and_search(self, batch: Batch, kind: Kind) -> tuple[_Step, Keys]:
        """By the plan, or else by ever plainer programs."""
        resident, faults, q = self._loaded(), self._site.faults, len(batch.queries)
        room = self._site.room_per_point * len(self.segment) if self._stays else 0
        resident.limit_to(int(room - batch.share * q * query_bytes(batch.shape)))
        plan = self.plan or self._planned(batch, resident)
        searches = max(batch.expected / q, 1) / batch.share  # like this one, in the whole job
        errors: list[DeviceError] = []
        fit = partial(resident.fit, queries=batch.queries)
        for used in with_fallbacks(plan, batch, self._device, searches, fit):
            if error := faults.programs.get((self._device, used.variant.identity)):
                errors.append(error)
                continue
            self._tell(used, plan)
            try:
                step = self._step(used, plan, batch, kind)
                keys = step.search(batch)
            except (DeviceMemoryError, ContextLostError):  # no other program would help
                raise
            except DeviceError as fault:
                self._steps = {}
                with suppress(DeviceError):  # a launch holds its buffers until it is waited for
                    self._device.wait()
                faults.note(self._device, fault, used.variant.identity)
                errors.append(fault)
                continue
            if errors:
                warn_once(f"{errors[0]}; going on with {used.kernel.name}")
            elif plan.is_unweighed and _is_small(batch):
                self._site.shortcuts[kind, len(self.segment).bit_length()] = used
            return step, keys
        raise errors[0]

    def _loaded(self) -> Resident:
        if (resident := self._resident) is None:
            with self._loading:
                points = self.segment.points
                resident = self._resident or Resident(self._device, points, self._codings)
                self._resident = resident
        return resident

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

    def _step(self, used: KernelChoice, plan: Plan, batch: Batch, kind: Kind) -> _Step:
        """Small calls that come again get one that lasts."""
        q, served, resident = len(batch.queries), self._planner.served, self._loaded()
        self._device.programs.build(used.variant.programs)  # together, if they must be compiled
        if plan.is_provisional or not (self._stays and _is_small(batch) and served > q):
            return _Step(used, partial(variants.search, used.variant, resident), 0)
        until = served + min(served, CALLS_PER_PLAN * q)
        if (old := self._steps.get(kind)) and old.used == used:
            return old._replace(until=until)
        return _Step(used, variants.prepared(used.variant, resident, batch), until)

    def _keep(self, kind: Kind, new: _Step) -> None:
        """A step holds its layout, and must not outlive it."""
        steps = [(other, step) for other, step in self._steps.copy().items() if other != kind]
        if new.until:
            steps.append((kind, new))
        self._steps = {
            other: step
            for other, step in steps[-MOST_STEPS:]
            if self._loaded().holds_all(step.used.variant.recipe)
        }

    def _tell(self, used: KernelChoice, plan: Plan) -> None:
        if used.kernel is not self._site.told:
            self._site.told = used.kernel
            tier = "specialised" if used.variant.specialised else "general"
            log.info("%s on %s: %s (%s)", used.kernel.name, self._device.name, plan.reason, tier)


class HostBlock(NamedTuple):
    """A segment that NumPy searches, where no device works."""

    segment: Segment

    def search(self, batch: Batch) -> Keys:
        from knn.runtime import reference

        if batch.groups is not None:
            return self._one_by_one(batch, self.segment.ranges(batch.groups))
        search = reference.count if batch.mode is ResultMode.COUNT else reference.search
        limits = batch.upper_bounds, batch.allowed
        keys = search(self.segment.points, batch.queries, batch.shape, batch.on_progress, *limits)
        return keys if batch.mode is ResultMode.COUNT else self.segment.shared_keys(keys)

    def _one_by_one(self, batch: Batch, ranges: Longs) -> Keys:
        """Each query among its own range of the points."""
        is_count, k = batch.mode is ResultMode.COUNT, batch.shape.k
        keys = np.full((len(ranges), 1 if is_count else k), 0 if is_count else NO_NEIGHBOUR)
        for query in np.flatnonzero(ranges[:, 0] < ranges[:, 1]):
            first, last = ranges[query].tolist()
            own = batch.part(slice(query, query + 1))._replace(
                shape=replace(batch.shape, k=min(k, last - first)),
                allowed=None if batch.allowed is None else batch.allowed[first:last],
                groups=None,
            )
            found = HostBlock(self.segment.part(first, last)).search(own)[0]
            keys[query, : len(found)] = found
        return keys


def _is_small(batch: Batch) -> bool:
    q = len(batch.queries)
    return (
        max(q, batch.expected) <= FEW_QUERIES and q * query_bytes(batch.shape) <= SMALL_CALL_BYTES
    )
