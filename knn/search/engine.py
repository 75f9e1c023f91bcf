"""The one path from points and queries to neighbours, for the programs and the library alike."""

import logging
import operator
import os
import threading
from collections.abc import Iterator

from codegen.kernels import KERNELS
from codegen.shape import EUCLIDEAN, Shape
from knn.arrays import Floats, Keys
from knn.errors import DeviceError, InputError
from knn.limits import MAX_NEIGHBOURS, MAX_POINTS
from knn.runtime import devices
from knn.runtime.device import check_process
from knn.search import scale
from knn.search.driver import Advance
from knn.search.worker import Worker

log = logging.getLogger("knn")

BATCH_BYTES = 64 << 20  # of queries and their keys


class Engine:
    """Scales the points, finds a device that works, and searches in batches.

    It takes checked arrays (see knn.arrays.as_matrix). Threads may share one.
    """

    def __init__(
        self,
        points: Floats,
        *,
        power: float = EUCLIDEAN,
        device: str | None = None,
        kernel: str | None = None,
    ) -> None:
        if not 1 <= len(points) <= MAX_POINTS:
            raise InputError(f"there must be 1 to {MAX_POINTS:,} points, not {len(points):,}")
        check_kernel(kernel, Shape(points.shape[1], 1, power))
        self.power = power
        self.exponent = scale.exponent_for(points, power)
        self.points = scale.scaled_points(points, self.exponent)
        self._spec = device
        self._kernel = kernel
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._worker = self._next_worker()

    @property
    def used(self) -> tuple[str, str]:
        """The names of the device and the kernel that did the latest search."""
        if self._worker is None:
            return "none", "reference"
        return self._worker.device.name, self._worker.used or self._kernel or "none"

    def batches(
        self, queries: Floats, k: int, advance: Advance = lambda count: None
    ) -> Iterator[tuple[slice, Keys]]:
        """Each batch's place among the queries, and its keys, with values as scaled."""
        shape = self.shape(queries, k)
        step = max(1, BATCH_BYTES // (4 * shape.d + 8 * shape.k))
        for first in range(0, len(queries), step):
            batch = scale.scaled_queries(queries[first : first + step], self.exponent, first)
            keys = self._search(batch, shape, advance)
            scale.check_told_apart(keys, len(self.points), first)
            yield slice(first, first + len(batch)), keys

    def shape(self, queries: Floats, k: int) -> Shape:
        """The shape of a search, if it is a possible one."""
        n, d = self.points.shape
        if queries.shape[1] != d:
            raise InputError(f"queries have {queries.shape[1]} columns, but the points have {d}")
        if isinstance(k, bool) or not hasattr(k, "__index__"):
            raise InputError(f"k must be a whole number, not {k!r}")
        if not 1 <= k <= min(n, MAX_NEIGHBOURS):
            most = f"the number of points, {n:,}" if n <= MAX_NEIGHBOURS else f"{MAX_NEIGHBOURS:,}"
            raise InputError(f"k must be between 1 and {most}, not {k}")
        return Shape(d, operator.index(k), self.power)

    def _search(self, queries: Floats, shape: Shape, advance: Advance) -> Keys:
        if self._worker:
            check_process(self._process)
            with self._lock:
                while worker := self._worker:
                    try:
                        return worker.search(queries, shape, advance)
                    except DeviceError as error:
                        if self._kernel and len(devices.choices(self._spec)) <= 1:
                            raise
                        devices.give_up(worker.device, error, self._spec)
                        self._worker = self._next_worker()

        from knn.search import reference

        keys = reference.search(self.points, queries, shape)
        advance(len(queries))
        return keys

    def _next_worker(self) -> Worker | None:
        for device in devices.choices(self._spec):
            return Worker(device, self.points, self._kernel)
        problem = f"no OpenCL device works; {devices.HOW_TO_GET_A_RUNTIME}"
        if self._kernel:
            raise DeviceError(f"the kernel {self._kernel} cannot run: {problem}")
        log.warning("searching slowly with NumPy, because %s", problem)
        return None


def check_kernel(name: str | None, shape: Shape) -> None:
    """Refuses a kernel that does not exist, or does not serve the shape's metric."""
    if name is None:
        return
    if name not in KERNELS:
        raise InputError(f"there is no kernel {name!r}; choose from {', '.join(KERNELS)}")
    if not KERNELS[name].serves(shape):
        raise InputError(f"the kernel {name} serves only the Euclidean and cosine metrics")
