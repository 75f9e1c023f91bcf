"""How the GPU's drivers overlap transfers with kernels, and keep what is queued short."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from codegen.panels import Panelled
from codegen.shape import ceil_div, round_up
from knn.arrays import Floats, Keys, aligned_empty
from knn.runtime.device import Buffer, Device, Event
from knn.search.driver import SAFE_WORK_PER_CORE, Advance, Driver

P = TypeVar("P", bound=Panelled)

WIDEST_LOAD = 16  # bytes


class Batch(NamedTuple):
    """Some queries on the device."""

    size: int
    keys: Buffer
    rows: Buffer  # the queries as they came
    prepared: tuple[Buffer, ...]  # and as the kernel reads them


class Step(NamedTuple):
    """Some launches that have been queued."""

    last: Event
    work: int  # in coordinates compared


class BatchDriver(Driver[P]):
    """While a batch of queries is searched, the next goes up and the last one's keys come down."""

    def __init__(self, device: Device, points: Floats) -> None:
        super().__init__(device, _aligned(device, points))
        self.longest_launch = SAFE_WORK_PER_CORE * device.cores  # in coordinates compared

    @abstractmethod
    def largest_batch(self, kernel: P) -> int:
        """Queries that are searched together, at most."""

    @abstractmethod
    def scratch_bytes(self, kernel: P, size: int) -> int:
        """What `launches` needs for a batch of up to `size` queries, a whole number of panels."""

    @abstractmethod
    def bring(self, kernel: P, queries: Floats, keys: Buffer) -> Batch:
        """Uploads and prepares some queries."""

    @abstractmethod
    def launches(self, kernel: P, batch: Batch, scratch: Buffer) -> Iterator[Step]:
        """Queues what fills a batch's keys, a step at a time."""

    def search(self, kernel: P, queries: Floats, advance: Advance) -> Keys:
        device, q, queries = self.device, len(queries), _aligned(self.device, queries)
        size = round_up(ceil_div(q, ceil_div(q, self.largest_batch(kernel))), kernel.query_panel)
        keys = aligned_empty((q, kernel.shape.k), np.int64)
        scratch = device.empty(self.scratch_bytes(kernel, size))
        batches: list[Batch] = []  # all are kept, because freeing a buffer may stall the device

        def upload(first: int) -> None:
            part = slice(first, first + size)
            batches.append(self.bring(kernel, queries[part], device.output(keys[part])))

        upload(0)
        transfers: list[Callable[[], None]] = []
        for first in range(0, q, size):
            batch = batches[-1]
            if first + size < q:
                transfers.append(partial(upload, first + size))
            ended = self._run(self.launches(kernel, batch, scratch), transfers)
            advance(batch.size)
            transfers = [partial(device.download, keys[first : first + size], batch.keys, ended)]
        transfers[0]()
        return keys

    def _run(self, steps: Iterator[Step], transfers: list[Callable[[], None]]) -> Event:
        """Queues a fraction of a second's work at a time, and makes the transfers meanwhile."""

        def drain() -> None:
            while transfers:
                transfers.pop(0)()
            self.device.wait()

        queued = 0
        for step in steps:
            queued += step.work
            if queued >= self.longest_launch:
                drain()
                queued = 0
        drain()
        return step.last


def _aligned(device: Device, rows: Floats) -> Floats:
    """Rows that `merge` may read as vectors, even where the device reads them in place."""
    if device.shares_memory and rows.ctypes.data % WIDEST_LOAD and not rows.shape[1] % 2:
        original, rows = rows, aligned_empty(rows.shape, np.float32)
        rows[:] = original
    return rows
