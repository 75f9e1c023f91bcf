"""All the training points on one device, in as many blocks as its memory demands."""

import logging
from dataclasses import replace

import numpy as np

from codegen.shape import Shape, ceil_div
from knn.arrays import Floats, Keys
from knn.errors import DeviceMemoryError
from knn.runtime.device import Device
from knn.search.block import Block
from knn.search.driver import Advance
from knn.search.keys import merge

log = logging.getLogger("knn")

SMALLEST_BUDGET = 1 << 20


class Worker:
    """Points that fit stay on the device. Otherwise they pass through it, block by block."""

    def __init__(self, device: Device, points: Floats, kernel: str | None) -> None:
        self.device = device
        self.points = points
        self.kernel = kernel
        self.used: str | None = None  # the kernel of the latest search
        # Bytes of points, and of queries with their keys, at a time. A driver may hold
        # copies of both, padded or in another layout.
        self._budget = min(device.max_buffer // 2, device.memory // 6)
        self._resident: Block | None = None

    def search(self, queries: Floats, shape: Shape, advance: Advance) -> Keys:
        step = max(1, self._budget // (4 * shape.d + 8 * shape.k))
        try:
            parts = [
                self._over_blocks(queries[first : first + step], shape, advance)
                for first in range(0, len(queries), step)
            ]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        except DeviceMemoryError as error:
            wanted = max(self.points.nbytes, queries.nbytes + 8 * shape.k * len(queries))
            self._budget, self._resident = min(self._budget, wanted) // 2, None
            if self._budget < SMALLEST_BUDGET:
                raise
            log.warning("%s; going on with blocks of %d MiB", error, self._budget >> 20)
        return self.search(queries, shape, advance)

    def _over_blocks(self, queries: Floats, shape: Shape, advance: Advance) -> Keys:
        n = len(self.points)
        blocks = min(ceil_div(self.points.nbytes, self._budget), n)
        if blocks == 1:
            self._resident = self._resident or Block(self.device, self.points, self.kernel)
            return self._search(self._resident, queries, shape, advance)

        best = np.empty((len(queries), 0), np.int64)
        for number in range(blocks):
            begin, end = n * number // blocks, n * (number + 1) // blocks
            block = Block(self.device, self.points[begin:end], self.kernel)
            narrowed = replace(shape, k=min(shape.k, end - begin))
            keys = self._search(block, queries, narrowed, lambda count: advance(count // blocks))
            best = merge([best, keys + begin], shape.k)
        return best

    def _search(self, block: Block, queries: Floats, shape: Shape, advance: Advance) -> Keys:
        keys = block.search(queries, shape, advance)
        self.used = block.last_plan and block.last_plan.kernel
        return keys
