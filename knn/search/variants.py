"""Runs a kernel's variant on a block, and falls back to plainer ones where it does not answer."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from codegen.family import Family
from codegen.kernels import BASELINE, brute_force
from knn.arrays import Floats, Keys
from knn.errors import ContextLostError, DeviceError, DeviceMemoryError
from knn.plan.batch import UNCOUNTED, Batch, ResultMode, no_progress
from knn.plan.planner import Plan
from knn.plan.tiers import KernelChoice, for_batch
from knn.runtime.device import Device
from knn.runtime.faults import Faults, warn_once
from knn.runtime.keys import GAVE_UP, HIGHEST_ROW, NO_NEIGHBOUR
from knn.search import launchers
from knn.search.launchers.run import BoundSearch
from knn.search.resident import Resident

Search = Callable[[Batch], Keys]


class Ladder:
    """The fallbacks of one batch on one block. All of them give the same keys.

    - A query that defeats a variant's bound goes to the kernel that the variant names for that.
    - If a variant cannot be built or launched, the batch goes to the planned kernel's general
      tier, then to brute force, and then to the baseline. A kernel that was asked for by name
      has only the first of these.

    Where no program would help, the error is raised, and the executor goes on with smaller blocks
    or with another device.
    """

    def __init__(self, resident: Resident, plan: Plan | None, faults: Faults) -> None:
        self.stand_in: KernelChoice | None = None  # what took the place of a variant that failed
        self._resident, self._plan, self._faults = resident, plan, faults
        self._errors: list[DeviceError] = []

    def search(self, variant: Family, batch: Batch, bound: Search | None = None) -> Keys:
        """Returns the sorted keys, or the counts. `bound` is the variant's launch, set up ahead."""
        keys = self._attempt(variant, batch, bound)
        if keys is None:
            return self._after_failure(batch)
        if variant.fallback is None or not (is_left := keys[:, 0] == GAVE_UP).any():
            return keys
        rest = batch.part(np.flatnonzero(is_left))._replace(on_progress=no_progress)
        plan = Plan(variant.fallback, "some queries have defeated a bound", named=True)
        keys[is_left] = self.search(self._choice(plan, rest).variant, rest)
        return keys

    def _attempt(self, variant: Family, batch: Batch, bound: Search | None) -> Keys | None:
        """Launches one variant. It returns None if that fails, or has failed a short while ago."""
        device = self._resident.device
        error = self._faults.programs.get((device, variant.identity))
        if error is None:
            try:
                if self._plan and not bound:  # side by side, if they must be compiled
                    device.programs.build(variant.programs)
                launch = bound or partial(launchers.search, variant, self._resident)
                if batch.mode is ResultMode.COUNT and variant.shape.k > 0:
                    return _counts_from_lists(launch, batch, len(self._resident.points))
                return launch(batch)
            except (DeviceMemoryError, ContextLostError):
                raise
            except DeviceError as fault:
                with suppress(DeviceError):  # a launch holds its buffers until it is waited for
                    device.wait()
                self._faults.note(device, error := fault, variant.identity)
        self._errors.append(error)
        return None

    def _after_failure(self, batch: Batch) -> Keys:
        """Goes one rung down for each failure so far, and raises the first if none is left."""
        plan, target = self._plan, self._resident.device.target
        rungs = [plan] if plan else []
        if plan and not plan.named and plan.kernel is not BASELINE:
            plainer = brute_force(batch.shape, target), BASELINE
            rungs += [plan._replace(kernel=kernel) for kernel in plainer]
        if len(self._errors) > len(rungs):
            raise self._errors[0]
        self.stand_in = self._choice(rungs[len(self._errors) - 1], batch, general=True)
        keys = self.search(self.stand_in.variant, batch)
        warn_once(f"{self._errors[0]}; going on with {self.stand_in.kernel.name}")
        return keys

    def _choice(self, plan: Plan, batch: Batch, *, general: bool = False) -> KernelChoice:
        fit = partial(self._resident.fit, queries=batch.queries)
        return for_batch(plan, batch, self._resident.device, fit, general=general)


def search(variant: Family, resident: Resident, batch: Batch) -> Keys:
    """Searches with one given variant, and raises the error if that fails."""
    return Ladder(resident, None, Faults()).search(variant, batch)


def timed(device: Device, variant: Family, points: Floats, queries: Floats) -> tuple[Keys, float]:
    """Returns one search's keys, and the seconds of all its launches, the layout's included."""
    before = device.usage.kernel_s
    keys = search(variant, Resident(device, points), Batch(queries, variant.shape))
    return keys, device.usage.kernel_s - before


def bound(variant: Family, resident: Resident, most: int) -> Search:
    """Returns a search for up to `most` queries that keeps its buffers and its arguments.

    Threads may share it, since each gets buffers of its own.
    """
    idle: list[BoundSearch | None] = []

    def run(batch: Batch) -> Keys:
        try:
            launch = idle.pop()
        except IndexError:
            resident.device.programs.build(variant.programs)
            launch = launchers.bind(variant, resident, most)
        if launch is None:  # this variant needs more than one launch
            keys = launchers.search(variant, resident, batch)
        else:
            ranges = () if batch.ranges is None else (batch.ranges,)
            keys = launch(batch.queries, batch.upper_bounds, batch.allowed, *ranges)
            batch.on_progress(len(keys))
        idle.append(launch)
        return keys

    return run


def _counts_from_lists(launch: Search, batch: Batch, n: int) -> Keys:
    """Counts among n points with a kernel that can only list the nearest."""
    assert batch.upper_bounds is not None
    beyond = np.minimum(batch.upper_bounds, NO_NEIGHBOUR - (1 << 32)) + (1 << 32)  # by one bit
    keys = launch(batch._replace(upper_bounds=beyond))
    counts: Keys = (keys < (batch.upper_bounds | HIGHEST_ROW)[:, None]).sum(axis=1, keepdims=True)
    if keys.shape[1] < n:
        counts[counts == keys.shape[1]] = UNCOUNTED
    counts[keys[:, 0] == GAVE_UP] = GAVE_UP
    return counts
