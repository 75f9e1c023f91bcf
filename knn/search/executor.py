"""The one owner of an index's devices: their budget, the size of a batch, and recovery."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from codegen.kernels import for_groups, needs_work_groups
from codegen.shape import Formula, Shape
from knn.arrays import Keys
from knn.errors import DeviceError, DeviceMemoryError
from knn.plan.batch import Batch, ResultMode
from knn.plan.budget import Budget, byte_count, even_parts, in_words, largest_batch, point_bytes
from knn.plan.planner import kernel_named
from knn.points.segment import Segments
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.runtime.faults import MemberError, warn_once
from knn.search.block import DeviceState
from knn.search.shard import Shard, on_host
from knn.system import log
from knn.system.forks import new_lock

MANY_POINTS = 1 << 20  # with so many points, a layout's padding is negligible


class Used(NamedTuple):
    """The devices and kernels that did the latest search."""

    devices: list[str]
    kernels: list[str]
    specialised: list[bool]  # for each device, whether its kernel was built for that d and k


class Executor:
    """Searches any segments of d coordinates under one formula. Threads may share it.

    `memory` caps what all devices together hold.
    """

    def __init__(
        self,
        d: int,
        formula: Formula,
        devices: Selection,
        *,
        kernel: str | None = None,
        memory: int | str | None = None,
    ) -> None:
        self.d, self.shape = d, cache(partial(Shape, d, power=formula))  # the shape for each k
        self.kernel = kernel_named(kernel, formula)
        self._devices = devices.for_kernel(self.kernel)
        self.memory = None if memory is None else byte_count(memory)
        self.searching, self._mending = new_lock(), new_lock()
        self.threads: dict[Device, Any] = {}  # of a team
        self.states = self._gathered([])  # a change replaces the list

    @property
    def used(self) -> Used:
        if not self.states:
            return Used([], ["reference"], [])
        used = {state.device.name: state.used for state in self.states if state.used}
        kernels = [each.kernel for each in used.values()] or filter(None, [self.kernel])
        devices = list(used) or [state.device.name for state in self.states]
        names = list(dict.fromkeys(kernel.name for kernel in kernels))
        return Used(devices, names, [each.variant.specialised for each in used.values()])

    @property
    def may_mix_groups(self) -> bool:
        """Whether small groups may share a launch, which a kernel that was named may forbid."""
        names = (for_groups(state.device.target).name for state in self.states)
        return self.kernel is None or all(name == self.kernel.name for name in names)

    def begin_call(self) -> None:
        """Gives another try to what failed in an earlier call."""
        if self._devices.faults.forget_if_due():
            with self._mending:
                self.states = self._gathered(self.states)

    def recover(
        self, tried: list[DeviceState], error: DeviceError | MemoryError, n: int, batch: Batch
    ) -> None:
        """Answers a failure among n points: halves the device's budget, or gives the device up.

        It raises the error if neither can help.
        """
        if not tried:
            raise error
        state = tried[0]
        if isinstance(error, MemberError):
            state, error = tried[error.member], error.error
        state.release()
        with self._mending:
            if tried is not self.states:  # another thread has seen to it
                return
            half = state.budget.halved(n, len(batch.queries), batch.shape)
            is_needed = self.kernel is not None and not self._devices.has_stand_in(state.device)
            others = [each for each in tried if each is not state]
            if half and isinstance(error, DeviceMemoryError | MemoryError):
                others.append(DeviceState(state.device, half, self.kernel, self._devices))
                cause = error if isinstance(error, DeviceError) else "out of memory"
                log.warning("%s; going on with smaller blocks, in %s", cause, in_words(half.total))
            elif isinstance(error, MemoryError) or is_needed:
                raise error
            else:
                self._devices.give_up(state.device, error)
            self.states = self._gathered(others)

    def _gathered(self, earlier: list[DeviceState]) -> list[DeviceState]:
        """Lists a state for each device that is to work now. A device that had one keeps it."""
        devices = self._devices.working[: None if self._devices.together else 1]
        if len(devices) > 1:
            log.info("sharing the work among %d devices", len(devices))
        elif not devices and self.kernel:
            cause = self._devices.why_none
            raise DeviceError(f"the kernel {self.kernel.name} cannot run: {cause}")
        elif not devices and not self._devices.on_host:
            warn_once(f"searching slowly with NumPy, because {self._devices.why_none}")
        known = {state.device: state for state in earlier}
        return [known.get(device) or self._state(device, len(devices)) for device in devices]

    def _state(self, device: Device, sharers: int) -> DeviceState:
        point = point_bytes(self.d)
        if self.kernel:  # one that the planner would not choose here may need more
            recipe = self.kernel.default(Shape(self.d, 1), device.target).recipe
            size = recipe.layout.size(MANY_POINTS) + recipe.shared.size(MANY_POINTS)
            point = max(point, 4 * self.d + size // MANY_POINTS)
        cap = self.memory and self.memory // sharers
        return DeviceState(device, Budget.of(device, cap, point), self.kernel, self._devices)


class Route:
    """Sends batches to some segments, on whichever of an executor's devices work."""

    def __init__(self, executor: Executor, segments: Segments) -> None:
        self._executor, self.segments, self.n = executor, segments, sum(map(len, segments))
        self.to_groups: dict[int, Route] = {}  # to the large ones, which are searched alone
        self._place()

    def batch_size(self, k: int) -> int:
        """Returns the most queries that the host and every device have room for."""
        if (size := self._batch_sizes.get(k)) is None:
            shape, cap = self._executor.shape(k), self._executor.memory
            sizes = (shard.budget.batch(self.n, shape) for shard in self._shards)
            size = self._batch_sizes[k] = min([largest_batch(self.n, shape, cap), *sizes])
        return size

    def search(self, batch: Batch) -> Keys:
        """Returns each query's k sorted keys, or its count."""
        if 0 < self.n < (k := batch.shape.k):
            keys = self.search(batch._replace(shape=replace(batch.shape, k=self.n)))
            empty_places = batch.nothing()[:, self.n :]
            return keys if batch.mode is ResultMode.COUNT else np.hstack([keys, empty_places])
        states, search, turn = self._placed
        if states is self._executor.states:
            try:
                with turn:
                    return search(batch)
            except (DeviceError, MemoryError) as error:
                self._executor.recover(states, error, self.n, batch)
        self._place()
        spans = even_parts(0, len(batch.queries), self.batch_size(k))
        return np.concatenate([self.search(batch.part(slice(*span))) for span in spans])

    def _place(self) -> None:
        """Puts the segments on the devices that work now."""
        executor, states = self._executor, self._executor.states
        shards = [Shard(state, self.segments) for state in states if self.segments]
        search: Callable[[Batch], Keys]
        if len(shards) > 1:
            from knn.parallel.team import Team

            search = Team(shards, self.n, executor.threads).search
        else:
            search = shards[0].search if shards else partial(on_host, self.segments)
        # Batches side by side would exceed a cap, or the memory of a card, whose kernels also
        # share their buffers.
        is_for_cards = executor.kernel is not None and needs_work_groups(executor.kernel)
        is_on_a_card = is_for_cards or not all(state.device.shares_memory for state in states)
        turn = executor.searching if executor.memory or is_on_a_card else nullcontext()
        self._shards, self._batch_sizes = shards, dict[int, int]()
        self._placed = states, search, turn  # which other threads must see together
