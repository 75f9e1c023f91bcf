"""The first step of every search: all the points, under a metric, on the devices that work."""

import logging
import os
import threading
from collections.abc import Iterator

import numpy as np

from codegen.shape import Shape, ceil_div
from knn.arrays import Floats, Keys, RowSource, sample_rows
from knn.errors import DeviceError, InputError
from knn.limits import MAX_NEIGHBOURS, MAX_POINTS, whole_number
from knn.metrics import Metric
from knn.plan.batch import Advance, Batch
from knn.plan.budget import byte_count, largest_batch
from knn.plan.planner import kernel_named
from knn.runtime.device import check_process
from knn.runtime.devices import NONE_WORKS, Selection
from knn.runtime.keys import rows_of, values_of
from knn.search import scale
from knn.search.shard import Shard

log = logging.getLogger("knn")


class Engine:
    """Scales the points, cuts the queries into batches, and hands those to a shard per device.

    Points and queries come from `Metric.prepared`. Threads may share an engine. `memory` caps
    what all devices together hold. `exponent` is for points that are part of a larger set: they
    share its scale, and whoever merges the parts' keys checks them for overflow.
    """

    def __init__(
        self,
        points: RowSource,
        metric: Metric,
        devices: Selection,
        *,
        kernel: str | None = None,
        memory: int | str | None = None,
        exponent: int | None = None,
    ) -> None:
        if not 1 <= len(points) <= MAX_POINTS:
            raise InputError(f"there must be 1 to {MAX_POINTS:,} points, not {len(points):,}")
        self.points, self.metric = points, metric
        self._devices, self._kernel = devices, kernel_named(kernel, metric.power)
        self._memory = None if memory is None else byte_count(memory)
        self._is_whole = exponent is None
        if exponent is None:
            sample = points[sample_rows(len(points), scale.SAMPLE_POINTS)]
            exponent = scale.exponent_for(sample, metric)
        self.exponent = exponent
        self._zero_rows = None
        if metric.name == "cosine":
            from knn.search.cosine import ZeroRows

            self._zero_rows = ZeroRows(points, exponent)
        points = self._zero_rows.searched if self._zero_rows else points
        self._searched = scale.scaled_points(points, exponent, whole=memory is None)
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

    def checked_k(self, queries: RowSource | None, k: int) -> int:
        """k as an int, if such a search is possible."""
        n, d = self.points.shape
        if queries is not None and queries.shape[1] != d:
            raise InputError(f"queries have {queries.shape[1]} columns, but the points have {d}")
        return checked_k(k, n, among_others=queries is None)

    def batches(
        self, queries: RowSource | None, k: int, advance: Advance = float, later: int = 0
    ) -> Iterator[tuple[slice, Keys]]:
        """Each batch's place among the queries, and its keys. `later` more are still to come.

        Without queries, each point's k nearest among the other rows.
        """
        k, asked = self.checked_k(queries, k), self.points if queries is None else queries
        k += queries is None
        first, n = 0, len(self._searched)
        while left := len(asked) - first:
            shape, most = self._batching.get(k) or self._plan_batches(k)
            place = slice(first, first + ceil_div(left, ceil_div(left, most)))
            scaled = scale.scaled_queries(rows := asked[place], self.exponent, first)
            if (keys := self._search(Batch(scaled, shape, left + later, advance))) is None:
                continue
            if self._is_whole:
                scale.check_told_apart(keys, n, first)
            if self._zero_rows:
                keys = self._zero_rows.merged_into(keys, rows, k)
            yield place, _without_own_rows(keys, place) if queries is None else keys
            first = place.stop

    def distances(self, keys: Keys) -> Floats:
        return self.metric.distances(values_of(keys), self.exponent)

    def _plan_batches(self, k: int) -> tuple[Shape, int]:
        """The shape, and the most queries that the host and every device have room for."""
        n, d = self._searched.shape
        shape = Shape(d, min(k, n), self.metric.power)
        sizes = (shard.budget.batch(n, shape) for shard in self._shards)
        self._batching[k] = found = shape, min([largest_batch(n, shape, self._memory), *sizes])
        return found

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
        self._batching: dict[int, tuple[Shape, int]] = {}  # by k
        known = {shard.device: shard for shard in self._shards}
        self._shards = [
            known.get(device) or Shard(device, self._searched, self._kernel, cap)
            for device in chosen
        ]
        if len(chosen) > 1:
            from knn.parallel.team import Team

            log.info("sharing the work among %d devices", len(chosen))
            self._team = Team(self._shards)
        elif not chosen:
            if self._kernel:
                raise DeviceError(f"the kernel {self._kernel.name} cannot run: {NONE_WORKS}")
            if not self._devices.on_host:
                log.warning("searching slowly with NumPy, because %s", NONE_WORKS)


def checked_k(k: int, n: int, *, among_others: bool = False) -> int:
    """k as an int, if n points can give so many neighbours."""
    k, most = whole_number(k, "k"), n - among_others
    if not 1 <= k <= min(most, MAX_NEIGHBOURS):
        limit = f"the number of {'other ' * among_others}points, {most:,}"
        limit = limit if most <= MAX_NEIGHBOURS else f"{MAX_NEIGHBOURS:,}"
        raise InputError(f"k must be between 1 and {limit}, not {k}")
    return k


def _without_own_rows(keys: Keys, place: slice) -> Keys:
    """Drops each query's own row, or the last one where copies have crowded that out."""
    others = rows_of(keys) != np.arange(place.start, place.stop)[:, None]
    others[others.all(axis=1), -1] = False
    return np.reshape(keys[others], (len(keys), -1))
