"""What the drivers of the panelled GPU kernels share: the layout, and batches that overlap."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from codegen.panels import Panelled
from codegen.shape import ceil_div, round_up
from knn.arrays import Floats, Keys, aligned_empty
from knn.runtime.device import Buffer, Device
from knn.search.driver import SAFE_WORK_PER_CORE, Advance, Driver
from knn.search.scale import SAMPLE, sample_rows

P = TypeVar("P", bound=Panelled)

WIDEST_LOAD = 16  # bytes


class Batch(NamedTuple):
    """Some queries on the device."""

    size: int
    rows: Buffer
    panels: Buffer
    keys: Buffer


class PanelDriver(Driver[P]):
    """While a batch of queries is searched, the next goes up and the last one's keys come down."""

    def __init__(self, device: Device, points: Floats) -> None:
        super().__init__(device, points)
        self.longest_launch = SAFE_WORK_PER_CORE * device.cores  # in coordinates compared
        self._arranged: tuple[P, Buffer] | None = None

    @abstractmethod
    def largest_batch(self, kernel: P) -> int:
        """Queries that are searched together, at most."""

    @abstractmethod
    def scratch_bytes(self, kernel: P, size: int) -> int:
        """What `launches` needs for a batch of up to `size` queries, a whole number of panels."""

    @abstractmethod
    def launches(self, kernel: P, points: Buffer, batch: Batch, scratch: Buffer) -> Iterator[int]:
        """Queues what fills a batch's keys, and yields the work of each step as it goes."""

    @property
    def stride(self) -> int:
        """The step between the rows at successive places in the points' panels."""
        return 1

    @cached_property
    def rows(self) -> Buffer:
        """The points as they came."""
        return self._upload(self.points)

    def search(self, kernel: P, queries: Floats, advance: Advance) -> Keys:
        device, q = self.device, len(queries)
        size = round_up(ceil_div(q, ceil_div(q, self.largest_batch(kernel))), kernel.query_panel)
        keys = aligned_empty((q, kernel.shape.k), np.int64)
        points = self._point_panels(kernel)
        panels = device.empty(4 * kernel.height * size)
        scratch = device.empty(self.scratch_bytes(kernel, size))
        batches: list[Batch] = []

        def bring(first: int) -> None:
            part = slice(first, first + size)
            rows, result = self._upload(queries[part]), device.output(keys[part])
            batches.append(Batch(len(keys[part]), rows, panels, result))

        bring(0)
        transfers: list[Callable[[], None]] = []
        for first in range(0, q, size):
            batch = batches[-1]
            if first + size < q:
                transfers.append(partial(bring, first + size))
            arranged = self._arrange(kernel, batch.rows, batch.size, 1, kernel.query_panel, panels)
            self._run(self.launches(kernel, points, batch, scratch), transfers)
            advance(batch.size)
            # Naming a launch that has ended keeps the copy from waiting for the next batch's.
            transfers = [partial(device.download, keys[first : first + size], batch.keys, arranged)]
        transfers[0]()
        return keys

    def _run(self, steps: Iterator[int], transfers: list[Callable[[], None]]) -> None:
        """Keeps a fraction of a second's work queued, and makes the transfers behind the first."""
        queued = 1
        while queued:
            queued = 0
            for work in steps:
                queued += work
                if queued >= self.longest_launch:
                    break
            while transfers:
                transfers.pop()()
            self.device.wait()

    def _point_panels(self, kernel: P) -> Buffer:
        if self._arranged is None or self._arranged[0] != kernel:
            self._arranged = None  # frees the old layout first
            n, width = len(self.points), kernel.point_panel
            panels = self.device.empty(4 * kernel.height * round_up(n, width))
            self._arrange(kernel, self.rows, n, self.stride, width, panels)
            self._arranged = kernel, panels
        return self._arranged[1]

    def _arrange(
        self, kernel: P, rows: Buffer, count: int, stride: int, width: int, panels: Buffer
    ) -> Any:
        return self.device.launch(
            kernel, "arrange", (round_up(count, width),), (kernel.group,),
            rows, count, stride, self._centre if kernel.centred else width, panels,
        )  # fmt: skip

    @cached_property
    def _centre(self) -> Buffer:
        """The columns' medians in a sample. Any centre is correct; outliers leave this alone."""
        sample = self.points[sample_rows(len(self.points), SAMPLE)]
        return self.device.upload(np.sort(sample, axis=0)[len(sample) // 2].copy())

    def _upload(self, rows: Floats) -> Buffer:
        if self.device.shares_memory and rows.ctypes.data % WIDEST_LOAD and not rows.shape[1] % 2:
            original, rows = rows, aligned_empty(rows.shape, np.float32)
            rows[:] = original
        return self.device.upload(rows)
