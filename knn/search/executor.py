"""The one owner of an index's devices: their budget, the size of a batch, and recovery."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codegen.shape import Shape
from knn.arrays import Keys
from knn.errors import DeviceError, DeviceMemoryError
from knn.plan.batch import Batch, ResultMode
from knn.plan.budget import (
    Budget,
    byte_count,
    even_parts,
    in_words,
    largest_batch,
    least_bytes,
    point_bytes,
    query_bytes,
)
from knn.plan.planner import kernel_named
from knn.points.segment import Segments
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.runtime.faults import warn_once
from knn.search import merging
from knn.search.block import Choices, HostBlock
from knn.search.shard import Shard, ShardError
from knn.system import log
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.parallel.team import Team

LEAST_BUDGET_BYTES = 1 << 20  # a device that cannot spare this much is given up
MANY_POINTS = 1 << 20  # beside which a layout's padding does not count


class Used(NamedTuple):
    """What did the latest search."""

    devices: list[str]
    kernels: list[str]
    specialised: list[bool]  # for each device, whether its kernel was built for that d and k


class _Crew(NamedTuple):
    """The devices that are at work. It is replaced whole."""

    shards: list[Shard]
    team: "Team | None"
    turn: AbstractContextManager[object]  # of a batch


class Executor:
    """Searches any segments of d coordinates under one formula. Threads may share it.

    `memory` caps what all devices together hold.
    """

    def __init__(
        self,
        d: int,
        power: float,
        devices: Selection,
        *,
        kernel: str | None = None,
        memory: int | str | None = None,
    ) -> None:
        self.d, self.power = d, power
        self._kernel = kernel_named(kernel, power)
        self._devices = devices.for_kernel(self._kernel)
        self.memory = None if memory is None else byte_count(memory)
        self._choices = Choices(self._kernel, self._devices.faults, devices.is_for_one_job)
        self._searching, self._mending = new_lock(), new_lock()
        self._crew = self._gathered([])

    @property
    def used(self) -> Used:
        if not (shards := self._crew.shards):
            return Used([], ["reference"], [])
        used = {shard.device.name: shard.used for shard in shards if shard.used}
        kernels = [each.kernel for each in used.values()] or filter(None, [self._kernel])
        return Used(
            list(used) or [shard.device.name for shard in shards],
            list(dict.fromkeys(kernel.name for kernel in kernels)),
            [each.variant.specialised for each in used.values()],
        )

    def begin_call(self) -> None:
        """Gives another try to what failed in an earlier call."""
        if self._devices.faults.forget_if_due():
            with self._mending:
                self._crew = self._gathered(self._crew.shards)

    def batch_size(self, segments: Segments, shape: Shape) -> int:
        """The most queries that the host and every device have room for."""
        sizes = (shard.batch_size(segments, shape) for shard in self._crew.shards)
        return min([largest_batch(sum(map(len, segments)), shape, self.memory), *sizes])

    def search(self, segments: Segments, batch: Batch) -> Keys:
        """Each query's sorted keys or its count, among at least k points."""
        shards, team, turn = self._crew
        try:
            with turn:
                if not shards:
                    n = sum(map(len, segments))
                    return merging.one_by_one(map(HostBlock, segments), n, batch)
                if team is None or batch.mode is ResultMode.COUNT:
                    return shards[0].search(segments, batch)
                if shards[0].holds(segments):
                    return team.share_queries(segments, batch)
                return team.share_points(segments, batch)
        except ShardError as failure:
            self._recover(failure, segments, batch)
        spans = even_parts(0, len(batch.queries), self.batch_size(segments, batch.shape))
        return np.concatenate([self.search(segments, batch.part(slice(*span))) for span in spans])

    def _recover(self, failure: ShardError, segments: Segments, batch: Batch) -> None:
        """Halves the shard's budget if that may help, or else gives up its device."""
        shard, error = failure.shard, failure.error
        with self._mending:
            if shard not in self._crew.shards:  # another thread has seen to it
                return
            shards = [each for each in self._crew.shards if each is not shard]
            needed = sum(map(len, segments)) * shard.budget.point
            needed += len(batch.queries) * query_bytes(batch.shape)
            half = min(shard.budget.total, needed) // 2
            is_enough = half >= max(LEAST_BUDGET_BYTES, least_bytes(batch.shape))
            if is_enough and isinstance(error, DeviceMemoryError | MemoryError):
                shards.append(Shard(shard.device, shard.budget._replace(total=half), self._choices))
                cause = error if isinstance(error, DeviceError) else "out of memory"
                log.warning("%s; going on with smaller blocks, in %s", cause, in_words(half))
            elif isinstance(error, MemoryError) or (
                self._kernel and len(self._devices.working) < 2
            ):
                raise error from error.__cause__
            else:
                self._devices.give_up(shard.device, error)
            self._crew = self._gathered(shards)

    def _gathered(self, earlier: list[Shard]) -> _Crew:
        """The devices that work now. One that had a shard keeps it."""
        devices = self._devices.working[: None if self._devices.together else 1]
        known = {shard.device: shard for shard in earlier}
        shards = [known.get(device) or self._shard(device, len(devices)) for device in devices]
        team = None
        if len(devices) > 1:
            from knn.parallel.team import Team

            log.info("sharing the work among %d devices", len(devices))
            team = Team(shards)
        elif not devices and self._kernel:
            raise DeviceError(
                f"the kernel {self._kernel.name} cannot run: {self._devices.why_none}"
            )
        elif not devices and not self._devices.on_host:
            warn_once(f"searching slowly with NumPy, because {self._devices.why_none}")
        # Batches side by side would exceed a cap, or the memory of a card.
        are_free = not (self.memory or team) and all(device.shares_memory for device in devices)
        return _Crew(shards, team, nullcontext() if are_free else self._searching)

    def _shard(self, device: Device, sharers: int) -> Shard:
        point = point_bytes(self.d)
        if self._kernel:  # one that the planner would not choose here may need more
            layout = self._kernel.default(Shape(self.d, 1), device.target).recipe.layout
            point = max(point, 4 * self.d + layout.size(MANY_POINTS) // MANY_POINTS)
        cap = self.memory and self.memory // sharers
        return Shard(device, Budget.of(device, cap, point), self._choices)
