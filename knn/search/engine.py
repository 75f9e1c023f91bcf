"""The second step of a search: all the points, in float32, on the devices that work."""

import logging
import os
import threading
from collections.abc import Iterator

from codegen.shape import Shape, ceil_div
from knn.arrays import Floats, Keys, RowSource
from knn.errors import DeviceError
from knn.metrics import Metric
from knn.plan.batch import Advance, Batch
from knn.plan.budget import byte_count, largest_batch
from knn.plan.planner import kernel_named
from knn.runtime.device import check_process
from knn.runtime.devices import Selection
from knn.runtime.faults import warn_once
from knn.search.shard import Shard

log = logging.getLogger("knn")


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
        self._devices, self._kernel = devices, kernel_named(kernel, metric.power)
        self._memory = None if memory is None else byte_count(memory)
        self._zero_rows = None
        if metric.name == "cosine":
            from knn.search.cosine import ZeroRows

            self._zero_rows = ZeroRows(points)
        self._searched = self._zero_rows.searched if self._zero_rows else points
        self._lock, self._process = threading.Lock(), os.getpid()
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

    def among(self, points: RowSource) -> "Engine":
        """An engine for other points, in the same places and under the same power."""
        devices = self._devices if self._shards else self._devices.without_devices()
        kernel, metric = self._kernel and self._kernel.name, Metric("minkowski", self._power)
        return Engine(points, metric, devices, kernel=kernel, memory=self._memory)

    def batches(
        self, queries: RowSource, k: int, advance: Advance = float, later: int = 0, room: int = 1
    ) -> Iterator[tuple[slice, Keys]]:
        """Each batch's place among the queries, and its keys. `later` more are still to come.

        Under a cap, the caller's queries take `room` times what the engine's do.
        """
        first = 0
        while left := len(queries) - first:
            shape, most = self._plan_batches(k)
            most = ceil_div(most, room) if self._memory else most
            place = slice(first, first + ceil_div(left, ceil_div(left, most)))
            rows = queries[place]
            if (keys := self._search(Batch(rows, shape, left + later, advance))) is not None:
                yield place, self._zero_rows.merged_into(keys, rows, k) if self._zero_rows else keys
                first = place.stop

    def again(self, queries: Floats, k: int) -> Keys | None:
        """The keys, if the one device has kept a search for such a call and it works."""
        if len(self._shards) != 1 or (self._zero_rows and self._zero_rows.concern(queries)):
            return None
        check_process(self._process)
        with self._lock:
            return self._shards[0].again(queries, k)

    def _plan_batches(self, k: int) -> tuple[Shape, int]:
        """The shape, and the most queries that the host and every device have room for."""
        n, d = self._searched.shape
        shape = Shape(d, min(k, n), self._power)
        sizes = (shard.budget.batch(n, shape) for shard in self._shards)
        return shape, min([largest_batch(n, shape, self._memory), *sizes])

    def _search(self, batch: Batch) -> Keys | None:
        """None after a failure that another device, or a smaller batch, may get round."""
        if self._shards:
            check_process(self._process)  # a forked child may have inherited the lock as held
        with self._lock:
            if not self._shards:
                from knn.runtime import reference

                return reference.search(self._searched, batch.queries, batch.shape, batch.advance)
            try:
                if len(self._shards) == 1:
                    return self._shards[0].search(batch)
                if self._shards[0].holds_points:
                    return self._team.share_queries(batch)
                return self._team.share_points(batch, len(self._searched))
            except (DeviceError, MemoryError):
                if not any(shard.failure for shard in self._shards):
                    raise
                self._recover(batch)
                return None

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
            or Shard(device, self._searched, self._kernel, cap, self._devices.faults)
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
