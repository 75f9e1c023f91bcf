"""The one path from points and queries to neighbours, for the programs and the library alike."""

import logging
import operator
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from codegen.kernels import KERNELS
from codegen.shape import EUCLIDEAN, Shape, clamp
from knn.arrays import Keys
from knn.errors import DeviceError, InputError
from knn.limits import MAX_NEIGHBOURS, MAX_POINTS
from knn.runtime import devices
from knn.runtime.device import check_process
from knn.search import scale
from knn.search.budget import Budget, byte_count, even_parts, in_words, least_bytes
from knn.search.driver import Advance
from knn.search.keys import merged
from knn.search.request import Progress, Request
from knn.search.rows import Converted, Rows, in_memory
from knn.search.worker import Worker

log = logging.getLogger("knn")

BATCH_BYTES = 32 << 20  # of queries and their keys
POINTS_PER_BATCH = 64 << 20  # bytes; more points, which cost more to pass over, get larger batches
REFERENCE_ROWS = 1 << 16  # points that NumPy gets at a time


class Engine:
    """Scales the points, finds the devices that work, and searches in batches.

    It takes checked rows (see knn.arrays.as_matrix). Threads may share one. `memory` caps what
    is held of the points, the queries and their keys, on all devices together. `exponent` is
    for points that are a shard of a larger set, whose scale they must share.
    """

    def __init__(
        self,
        points: Rows,
        *,
        power: float = EUCLIDEAN,
        device: str | None = None,
        kernel: str | None = None,
        memory: int | str | None = None,
        exponent: int | None = None,
    ) -> None:
        if not 1 <= len(points) <= MAX_POINTS:
            raise InputError(f"there must be 1 to {MAX_POINTS:,} points, not {len(points):,}")
        check_kernel(kernel, Shape(points.shape[1], 1, power))
        self._memory = None if memory is None else byte_count(memory)
        if exponent is None:
            sample = points[scale.sample_rows(len(points), scale.SAMPLE)]
            exponent = scale.exponent_for(sample, power)
        if exponent:
            scaled = Converted(points, partial(scale.scaled_points, exponent=exponent))
            points = scaled[:] if in_memory(points) and memory is None else scaled
        self.power = power
        self.exponent = exponent
        self.points = points
        self._spec = device
        self._kernel = kernel
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._workers: list[Worker] = []
        self._search = self._engage()

    @property
    def used(self) -> tuple[str, str]:
        """The names of the devices and the kernels that did the latest search."""
        if not self._workers:
            return "none", "reference"
        plans = {worker: worker.last_plan for worker in self._workers if worker.last_plan}
        names = " + ".join(worker.device.name for worker in plans or self._workers)
        kernels = " + ".join(dict.fromkeys(plan.kernel for plan in plans.values()))
        return names, kernels or self._kernel or "none"

    def batches(
        self, queries: Rows, k: int, advance: Advance = lambda count: None
    ) -> Iterator[tuple[slice, Keys]]:
        """Each batch's place among the queries, and its keys, with values as scaled."""
        shape, n = self.shape(queries, k), len(self.points)
        for first, last in even_parts(0, len(queries), batch_size(n, shape, self._memory)):
            keys = self.search(queries[first:last], shape, first, len(queries) - first, advance)
            scale.check_told_apart(keys, n, first)
            yield slice(first, last), keys

    def search(
        self, batch: Rows, shape: Shape, first: int, expected: int, advance: Advance
    ) -> Keys:
        """The keys of one batch, before the check for overflow.

        It begins with query number `first`. `expected` counts it and the queries to come.
        """
        progress = Progress(advance, len(batch))
        queries = scale.scaled_queries(batch[:], self.exponent, first)
        request = Request(queries, shape, expected, progress)
        if self._workers:
            check_process(self._process)
        with self._lock:
            while True:
                try:
                    keys = self._search(request)
                    break
                except DeviceError:
                    if not any(worker.failure for worker in self._workers):
                        raise
                    self._search = self._engage()
        progress.finish()
        return keys

    def shape(self, queries: Rows, k: int) -> Shape:
        """The shape of a search, if it is a possible one."""
        n, d = self.points.shape
        if queries.shape[1] != d:
            raise InputError(f"queries have {queries.shape[1]} columns, but the points have {d}")
        k = whole_k(k)
        if not 1 <= k <= min(n, MAX_NEIGHBOURS):
            most = f"the number of points, {n:,}" if n <= MAX_NEIGHBOURS else f"{MAX_NEIGHBOURS:,}"
            raise InputError(f"k must be between 1 and {most}, not {k}")
        return Shape(d, k, self.power)

    def _engage(self) -> Callable[[Request], Keys]:
        """Gives up the devices that have failed, and returns the search of those that are left."""
        for worker in self._workers:
            if error := worker.failure:
                worker.failure = None
                if self._kernel and len(devices.choices(self._spec)) <= 1:
                    raise error
                devices.give_up(worker.device, error, self._spec)

        chosen = devices.choices(self._spec)[: None if devices.several(self._spec) else 1]
        cap = self._memory and self._memory // max(len(chosen), 1)
        known = {worker.device: worker for worker in self._workers}
        self._workers = [
            known.get(device) or Worker(device, self.points, self._kernel, cap) for device in chosen
        ]
        if len(chosen) > 1:
            from knn.search.team import Team

            log.info("sharing the work among %d devices", len(chosen))
            return Team(self._workers).search
        if chosen:
            return self._workers[0].search
        problem = f"no OpenCL device works; {devices.HOW_TO_GET_A_RUNTIME}"
        if self._kernel:
            raise DeviceError(f"the kernel {self._kernel} cannot run: {problem}")
        log.warning("searching slowly with NumPy, because %s", problem)
        return partial(_search_without_a_device, self.points)


def whole_k(k: int) -> int:
    """k as an int. A bool or a float is refused."""
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise InputError(f"k must be a whole number, not {k!r}")
    return operator.index(k)


def batch_size(n: int, shape: Shape, memory: int | None) -> int:
    """The most queries that the host holds at a time, with their keys."""
    size = BATCH_BYTES * clamp(4 * n * shape.d // POINTS_PER_BATCH, 1, 16)
    most = max(1, size // (4 * shape.d + 8 * shape.k))
    if memory is None:
        return most
    if memory < (least := least_bytes(shape)):
        raise InputError(
            f"the memory cap is {in_words(memory)}; this search needs {in_words(least)}"
        )
    return min(most, Budget(memory, memory).batch(n, shape))


def _search_without_a_device(points: Rows, request: Request) -> Keys:
    from knn.search import reference

    def search(first: int, last: int) -> Keys:
        shape = replace(request.shape, k=min(request.shape.k, last - first))
        keys = reference.search(points[first:last], request.queries, shape) + first
        request.advance(len(keys) * (last - first) / len(points))
        return keys

    spans = even_parts(0, len(points), REFERENCE_ROWS)
    return merged((search(*span) for span in spans), request.shape.k)


def check_kernel(name: str | None, shape: Shape) -> None:
    """Refuses a kernel that does not exist, or does not serve the shape's metric."""
    if name is None:
        return
    if name not in KERNELS:
        raise InputError(f"there is no kernel {name!r}; choose from {', '.join(KERNELS)}")
    if not KERNELS[name].serves(shape):
        raise InputError(f"the kernel {name} serves only the Euclidean and cosine metrics")
