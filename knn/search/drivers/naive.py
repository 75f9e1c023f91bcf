"""Launches the baseline."""

from functools import cached_property

import numpy as np

from codegen.naive import Naive
from knn.arrays import Floats, Keys, aligned_empty
from knn.runtime.device import Buffer
from knn.search.driver import Advance, Driver

# A work-item is slow on its own, so a launch gives it only so many coordinates and keys to read.
READS_PER_LAUNCH = {"cpu": 1 << 22, "gpu": 1 << 19}
GROUPS_PER_CORE = 8


class NaiveDriver(Driver[Naive]):
    @cached_property
    def _points(self) -> Buffer:
        return self.device.upload(self.points)

    def search(self, kernel: Naive, queries: Floats, advance: Advance) -> Keys:
        device, (n, d), k = self.device, self.points.shape, kernel.shape.k
        keys = aligned_empty((len(queries), k), np.int64)
        source, result = device.upload(queries), device.output(keys)
        span = max(1, READS_PER_LAUNCH[device.target.kind] // (d + k))
        quantum = kernel.group * GROUPS_PER_CORE * device.cores
        for first, last in self.paced(len(queries), quantum, advance):
            for begin in range(0, n, span):
                device.launch(
                    kernel, "search", (last - first,), (kernel.group,),
                    self._points, begin, min(begin + span, n), source, first, last, d, k, result,
                )  # fmt: skip
                device.wait()
        device.download(keys, result)
        return keys
