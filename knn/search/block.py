"""A range of the points on one device: its plan, its layouts, and the launches of small calls."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from codegen.family import Kernel
from codegen.kernels import brute_force
from knn.arrays import Flags, Floats, Keys
from knn.errors import DeviceError, DeviceMemoryError
from knn.plan.batch import Batch, Wanted
from knn.plan.budget import query_bytes
from knn.plan.planner import FEW_QUERIES, Plan, Planner
from knn.plan.tiers import Choice, with_stand_ins
from knn.runtime.faults import Faults, warn_once
from knn.search import launchers
from knn.search.launchers.run import Search
from knn.search.resident import Resident
from knn.system import log

KEPT_BYTES = 1 << 20  # of a small call's queries and keys
KEPT_CALLS = 1024  # after which it is planned again, and may find its specialised tier built
MOST_KEPT = 16


class Kept(NamedTuple):
    """What serves small calls of one size, until the planner has served so many queries."""

    used: Choice
    search: Search
    until: int


class Block:
    """Its rows count from 0. One thread calls at a time."""

    def __init__(self, resident: Resident, kernel: Kernel | None, faults: Faults) -> None:
        self.resident, self.size = resident, len(resident.points)
        self.used: Choice | None = None  # by the latest search
        self.is_growing = False  # and so not worth a layout for a few queries
        self._device, self._named, self._faults = resident.device, kernel, faults
        self._planner = Planner(self._device, self.size, kernel)
        self._kept: dict[tuple[int, int, Wanted], Kept] = {}  # by k, and the bits of q

    def grow(self, points: Floats, is_growing: bool) -> None:
        """Takes the same points and some more. Its plans carry on, and so does brute force."""
        self.resident.replace(points)
        self.is_growing = is_growing
        self.size = self._planner.n = len(points)
        for key, kept in list(self._kept.items()):
            if kept.used[1].recipe.layout.buffers or not (
                self.is_growing and kept.used[0].brute_force
            ):
                del self._kept[key]

    def again(
        self, queries: Floats, k: int, to_beat: Keys | None, allowed: Flags | None, wanted: Wanted
    ) -> Keys | None:
        """The keys, if a search is kept for such a call. A fault is left for `search` to meet."""
        q = len(queries)
        kept = self._kept.get((min(k, self.size), (q - 1).bit_length(), wanted))
        if kept is None or self._planner.served >= kept.until:
            return None
        self._planner.served += q
        self.used = kept.used
        try:
            return kept.search(queries, to_beat, allowed)
        except (DeviceError, MemoryError):
            self._kept = {}
            return None

    def plan(self, batch: Batch, share: float) -> Plan:
        """For a block that has this `share` of the points."""
        shape, target = batch.shape, self._device.target
        if self.is_growing and not self._named and _is_small(batch) and batch.wanted.is_nearest:
            self._planner.served += len(batch.queries)
            return Plan(brute_force(shape, target), "these few points are still being added to")
        if share < 1:  # with the best so far, or a radius, it brings fewer than k neighbours
            entering = shape.k * share * (1 - math.log(share) * batch.wanted.is_nearest)
            batch = batch._replace(shape=replace(shape, k=min(math.ceil(entering), shape.k)))
        stats = partial(self.resident.stats, batch.queries)
        return self._planner.plan(batch, stats, self.resident.holds)

    def search(self, batch: Batch, plan: Plan, searches: float, stays: bool) -> Keys:
        """By the plan, or by what stands in for it. The job has so many `searches` like this."""
        is_regular = stays and _is_small(batch) and self._planner.served > len(batch.queries)
        errors: list[DeviceError] = []
        for used in with_stand_ins(plan, batch, self._device, searches):
            if error := self._faults.programs.get((self._device, used[1].identity)):
                errors.append(error)
                continue
            self._tell(used, plan)
            try:
                keys = self._launch(used, batch, is_regular)
                break
            except DeviceMemoryError:
                raise
            except DeviceError as fault:
                self._kept = {}
                with suppress(DeviceError):  # a launch holds its buffers until it is waited for
                    self._device.wait()
                self._faults.note(self._device, fault, used[1].identity)
                errors.append(fault)
        else:
            raise errors[0]
        if errors:
            warn_once(f"{errors[0]}; going on with {used[0].name}")
        self.used = used
        # A kept search holds its layout, and must not outlive it.
        for key, kept in list(self._kept.items()):
            if (layout := kept.used[1].recipe.layout).buffers and not self.resident.holds(layout):
                del self._kept[key]
        return keys

    def _launch(self, used: Choice, batch: Batch, is_regular: bool) -> Keys:
        if batch.wanted is Wanted.COUNT and used[1].shape.k:
            from knn.search.launchers.counting import by_lists

            return by_lists(used[0], self.resident, batch)
        self._device.programs.build(used[1].programs)  # together, if they must be compiled
        if not is_regular:
            return launchers.search(used[1], self.resident, batch)
        keys = self._keep(used, batch)(batch.queries, batch.to_beat, batch.allowed)
        batch.advance(len(keys))
        return keys

    def _keep(self, used: Choice, batch: Batch) -> Search:
        """The search for about as many queries, which the next calls take without a plan."""
        q, served = len(batch.queries), self._planner.served
        bits = (q - 1).bit_length()
        old = self._kept.pop(key := (batch.shape.k, bits, batch.wanted), None)
        is_same = old and old.used == used
        search = (
            old.search if old and is_same else launchers.bind(used[1], self.resident, 1 << bits)
        )
        self._kept[key] = Kept(used, search, served + min(served, KEPT_CALLS * q))
        if len(self._kept) > MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return search

    def _tell(self, used: Choice, plan: Plan) -> None:
        if self.used is None or used[0] is not self.used[0]:
            tier = "specialised" if used[1].specialised else "general"
            log.info("%s on %s: %s (%s)", used[0].name, self._device.name, plan.reason, tier)


def _is_small(batch: Batch) -> bool:
    q = len(batch.queries)
    return max(q, batch.expected) <= FEW_QUERIES and q * query_bytes(batch.shape) <= KEPT_BYTES
