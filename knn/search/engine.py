"""The second step of a search: all the points, in float32, on the devices that work."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from codegen.shape import Shape, ceil_div
from knn.arrays import Floats, Keys, RowSource, chosen
from knn.errors import DeviceError
from knn.metrics import Metric
from knn.plan.batch import Advance, Batch, Wanted
from knn.plan.budget import byte_count, largest_batch, least_bytes
from knn.plan.planner import kernel_named
from knn.runtime.devices import Selection
from knn.runtime.faults import warn_once
from knn.runtime.keys import padded, renumbered
from knn.search.shard import Shard
from knn.system import log
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.plan.subset import Subset


Limits = Callable[[slice, Floats], Keys]  # from a batch's place and queries to their keys to beat


class Engine:
    """Cuts the queries into batches, and hands those to a shard per device.

    Points and queries are float32, as the kernels take them. Threads may share an engine. `memory`
    caps what all devices together hold.
    """

    def __init__(
        self,
        points: RowSource,
        metric: Metric,
        devices: Selection,
        *,
        kernel: str | None = None,
        memory: int | str | None = None,
    ) -> None:
        self._power = metric.power
        self._kernel = kernel_named(kernel, metric.power)
        self._devices = devices.for_kernel(self._kernel)
        self._memory = None if memory is None else byte_count(memory)
        self._zero_rows = None
        if metric.name == "cosine":
            from knn.search.cosine import ZeroRows

            self._zero_rows = ZeroRows(points)
        self._points = points
        self._copies: WeakKeyDictionary[Subset, Engine] = WeakKeyDictionary()
        self._lock = new_lock()
        self._shards: list[Shard] = []
        self._open_shards()

    @property
    def used(self) -> tuple[str, str]:
        """The names of the devices and the kernels that did the latest search."""
        if not self._shards:
            return "none", "reference"
        used = {shard: shard.used[0] for shard in self._shards if shard.used}
        kernels = used.values() or filter(None, [self._kernel])
        names = " + ".join(dict.fromkeys(kernel.name for kernel in kernels))
        return " + ".join(shard.device.name for shard in used or self._shards), names or "none"

    @property
    def specialised(self) -> list[bool]:
        """For each device of the latest search, whether its kernel was built for that d and k."""
        return [shard.used[1].specialised for shard in self._shards if shard.used]

    def begin_call(self) -> None:
        """Gives another try to what failed in an earlier call."""
        if self._devices.faults.forget_if_due():
            with self._lock:
                self._open_shards()

    def among(self, points: RowSource, memory: int | None = None) -> "Engine":
        """An engine for other points, in the same places and under the same power."""
        devices = self._devices if self._shards else self._devices.without_devices()
        kernel, metric = self._kernel and self._kernel.name, Metric("minkowski", self._power)
        return Engine(points, metric, devices, kernel=kernel, memory=memory or self._memory)

    def add(self, more: Floats) -> None:
        """Appends some points. No search may be under way."""
        from knn.search.growing import grown

        self._points = grown(self._points, more)
        if self._zero_rows:
            self._zero_rows.add(more)
        for shard in self._shards:
            shard.grow(self._points)

    def batches(
        self,
        queries: RowSource,
        k: int,
        advance: Advance = float,
        later: int = 0,
        room: int = 1,
        *,
        subset: "Subset | None" = None,
        limits: Limits | None = None,
        wanted: Wanted = Wanted.NEAREST,
    ) -> Iterator[tuple[slice, Keys]]:
        """Each batch's place among the queries, and its keys. `later` more are still to come.

        Under a cap, the caller's queries take `room` times what the engine's do. With a subset or
        limits, a list may end in empty places.
        """
        searched = self._zero_rows.left_out_of(subset) if self._zero_rows else subset
        engine = self._engine_for(searched, queries, k, later) if searched else self
        allowed, first = searched.flags if searched and engine is self else None, 0
        while left := len(queries) - first:
            shape, most = engine._plan_batches(k)
            most = ceil_div(most, room) if self._memory else most
            place = slice(first, first + ceil_div(left, ceil_div(left, most)))
            rows = queries[place]
            to_beat = limits(place, rows) if limits else None
            batch = Batch(rows, shape, left + later, advance, to_beat, allowed, wanted)
            if searched and not searched.count:
                keys = np.zeros((len(rows), int(wanted is Wanted.COUNT)), np.int64)
            elif (found := engine._search(batch)) is None:
                continue
            elif searched and engine is not self and wanted is not Wanted.COUNT:
                keys = renumbered(found, searched.rows)
            else:
                keys = found
            keys = keys if wanted is Wanted.COUNT else padded(keys, k)
            yield (
                place,
                self._zero_rows.merged_into(keys, batch, subset) if self._zero_rows else keys,
            )
            first = place.stop

    def again(
        self, queries: Floats, k: int, subset: "Subset | None" = None, to_beat: Keys | None = None
    ) -> Keys | None:
        """The keys, if the one device has kept a search for such a call and it works."""
        if len(self._shards) != 1 or (self._zero_rows and self._zero_rows.concern(queries)):
            return None
        if k > len(self._points) or (subset and self._prefers_copy(subset, queries, k, 0)):
            return None
        with self._lock:
            return self._shards[0].again(queries, k, to_beat, subset.flags if subset else None)

    def _prefers_copy(self, subset: "Subset", queries: RowSource, k: int, later: int) -> bool:
        if subset in self._copies:
            return True
        shape, q = Shape(self._points.shape[1], k, self._power), len(queries)
        if not (subset.count and q) or (self._memory and self._memory // 3 < least_bytes(shape)):
            return False
        return subset.is_worth_copying(self._points, queries, shape, q + later)

    def _engine_for(self, subset: "Subset", queries: RowSource, k: int, later: int) -> "Engine":
        """This one, or one with a copy of the subset, in the third of a cap that points leave."""
        if not self._prefers_copy(subset, queries, k, later):
            return self
        if subset not in self._copies:
            points = chosen(self._points, subset.rows)
            self._copies[subset] = self.among(points, self._memory and self._memory // 3)
        return self._copies[subset]

    def _plan_batches(self, k: int) -> tuple[Shape, int]:
        """The shape, and the most queries that the host and every device have room for."""
        n, d = self._points.shape
        shape = Shape(d, min(k, n), self._power)
        sizes = (shard.budget.batch(n, shape) for shard in self._shards)
        return shape, min([largest_batch(n, shape, self._memory), *sizes])

    def _search(self, batch: Batch) -> Keys | None:
        """None after a failure that another device, or a smaller batch, may get round."""
        with self._lock:
            if not self._shards:
                return self._on_host(batch)
            try:
                if len(self._shards) == 1 or batch.wanted is Wanted.COUNT:
                    return self._shards[0].search(batch)
                if self._shards[0].holds_points:
                    return self._team.share_queries(batch)
                return self._team.share_points(batch, len(self._points))
            except (DeviceError, MemoryError):
                if not any(shard.failure for shard in self._shards):
                    raise
                self._recover(batch)
                return None

    def _on_host(self, batch: Batch) -> Keys:
        from knn.runtime import reference

        search = reference.count if batch.wanted is Wanted.COUNT else reference.search
        limits = batch.to_beat, batch.allowed
        return search(self._points, batch.queries, batch.shape, batch.advance, *limits)

    def _recover(self, batch: Batch) -> None:
        for shard in self._shards:
            error, shard.failure = shard.failure, None
            if error and not shard.shrink(error, batch):
                is_last = len(self._devices.working) <= 1
                if not isinstance(error, DeviceError) or (self._kernel and is_last):
                    raise error
                self._devices.give_up(shard.device, error)
        self._open_shards()

    def _open_shards(self) -> None:
        chosen = self._devices.working[: None if self._devices.together else 1]
        cap = self._memory and self._memory // max(len(chosen), 1)
        known = {shard.device: shard for shard in self._shards}
        self._shards = [
            known.get(device)
            or Shard(device, self._points, self._kernel, cap, self._devices.faults)
            for device in chosen
        ]
        if len(chosen) > 1:
            from knn.parallel.team import Team

            log.info("sharing the work among %d devices", len(chosen))
            self._team = Team(self._shards)
        elif not chosen:
            if self._kernel:
                raise DeviceError(
                    f"the kernel {self._kernel.name} cannot run: {self._devices.why_none}"
                )
            if not self._devices.on_host:
                warn_once(f"searching slowly with NumPy, because {self._devices.why_none}")
