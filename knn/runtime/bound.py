"""A launch for small calls, which costs little more than the driver's own wake-up."""

import numpy as np

from codegen.recipe import Launch
from knn.arrays import Floats, Keys, aligned_empty
from knn.runtime.device import Argument, Device, geometry, seconds, set_arguments
from knn.runtime.opencl import cl


class BoundLaunch:
    """Keeps its buffers and arguments from one call to the next. One thread calls at a time.

    The kernel reads the first `last` rows of `queries`, and writes as many of `keys`.
    """

    def __init__(
        self, device: Device, launch: Launch, values: dict[str, Argument], most: int, d: int, k: int
    ) -> None:
        self._device, self._launch = device, launch
        self._queries = aligned_empty((most, d), np.float32)
        self._keys = aligned_empty((most, k), np.int64)
        self._source, self._result = device.output(self._queries), device.output(self._keys)
        self._values = values | {"queries": self._source, "keys": self._result}
        self._kernel, self._queue = device.own_kernel(launch)
        self._copies = not (device.shares_memory and device.works_in_place)
        self._count = 0  # of the queries that the arguments are set for

    def __call__(self, queries: Floats) -> Keys:
        """The kernel's keys, in an array of the caller's own."""
        q, queue, event = len(queries), self._queue, None
        self._queries[:q] = queries
        try:
            if q != self._count:
                self._count, self._values["last"] = 0, q
                set_arguments(self._kernel, self._launch, self._values)
                self._geometry, self._count = geometry(self._launch, self._values), q
            if self._copies:
                cl.enqueue_copy(queue, self._source, self._queries[:q])
            event = cl.enqueue_nd_range_kernel(queue, self._kernel, *self._geometry)
            if self._copies:
                cl.enqueue_copy(queue, self._keys[:q], self._result)
            event.wait()
            self._device.usage.kernel_s += seconds(event)
        except BaseException:
            if event:  # Ctrl-C leaves it running
                self._device.keep(event, self)
            with self._device.translating():
                raise
        return self._keys[:q].copy()
