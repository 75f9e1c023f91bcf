"""A launch for small calls, which costs little more than the driver's own wake-up."""

import numpy as np

from codegen.recipe import Launch
from knn.arrays import Flags, Floats, Keys, aligned_empty
from knn.runtime.device import SCALARS, Argument, Device, geometry, seconds, set_arguments
from knn.runtime.keys import HIGHEST_ROW, NO_NEIGHBOUR
from knn.runtime.opencl import cl


class BoundLaunch:
    """Keeps its buffers and arguments from one call to the next. One thread calls at a time.

    The kernel reads the first `last` rows of `queries` and `fillers`, and writes as many of `keys`.
    """

    def __init__(
        self, device: Device, launch: Launch, values: dict[str, Argument], most: int, d: int, k: int
    ) -> None:
        self._device, self._launch = device, launch
        self._queries = aligned_empty((most, d), np.float32)
        self._fillers = aligned_empty((most,), np.int64)
        self._keys = aligned_empty((most, k), np.int64)
        self._source, self._limits, self._result = map(
            device.output, (self._queries, self._fillers, self._keys)
        )
        own = {"queries": self._source, "fillers": self._limits, "keys": self._result}
        self._values = values | own | {"allowed": None, "last": most}
        self._places = {name: place for place, name in enumerate(launch.arguments.split())}
        self._kernel, self._queue = device.own_kernel(launch)
        self._copies = not (device.shares_memory and device.works_in_place)
        self._count = 0  # of the queries that the arguments are set for
        self._is_limited, self._is_restricted = True, False  # the call before
        with device.translating():
            set_arguments(self._kernel, launch, self._values)

    def update(self, **values: Argument) -> None:
        """Changes some arguments for the calls to come."""
        with self._device.translating():
            for name, value in values.items():
                scalar = SCALARS.get(type(value))
                # A number takes pyopencl a hundred times as long as a buffer.
                if name in self._places and not (scalar and value == self._values[name]):
                    self._kernel.set_arg(self._places[name], scalar(value) if scalar else value)
                self._values[name] = value

    def __call__(self, queries: Floats, to_beat: Keys | None, allowed: Flags | None) -> Keys:
        """The kernel's keys, in an array of the caller's own."""
        q, queue, event = len(queries), self._queue, None
        self._queries[:q] = queries
        try:
            if q != self._count:
                self._count = 0
                self.update(last=q)
                self._geometry, self._count = geometry(self._launch, self._values), q
            if self._is_restricted or allowed is not None:
                self._is_restricted = True
                self.update(allowed=None if allowed is None else self._device.upload(allowed))
                self._is_restricted = allowed is not None
            if self._is_limited or to_beat is not None:
                self._limit(to_beat)
            if self._copies:
                cl.enqueue_copy(queue, self._source, self._queries[:q])
            event = cl.enqueue_nd_range_kernel(queue, self._kernel, *self._geometry)
            if self._copies:
                cl.enqueue_copy(queue, self._keys[:q], self._result)
            event.wait()
            self._device.usage.kernel_s += seconds(event)
        except BaseException:
            if event:  # Ctrl-C leaves it running
                self._device.keep(event, (self, self._values.copy()))
            with self._device.translating():
                raise
        return self._keys[:q].copy()

    def _limit(self, to_beat: Keys | None) -> None:
        self._is_limited = True
        if to_beat is None:
            self._fillers[:] = NO_NEIGHBOUR
        else:
            np.bitwise_or(to_beat, HIGHEST_ROW, out=self._fillers[: len(to_beat)])
        if self._copies:
            cl.enqueue_copy(self._queue, self._limits, self._fillers)
        self._is_limited = to_beat is not None
