"""One OpenCL device: its programs, buffers and launches."""

import atexit
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from codegen.recipe import Launch
from knn.arrays import Values, aligned_empty
from knn.errors import DeviceError, DeviceMemoryError
from knn.runtime.device import Argument, Buffer, Device
from knn.runtime.opencl import drivers, traits
from knn.runtime.opencl.api import cl
from knn.runtime.opencl.compiler import OpenCLPrograms, compiler_identity
from knn.runtime.opencl.contexts import MAYBE_FATAL, OUT_OF_MEMORY, ZERO, is_alive, open_context
from knn.runtime.opencl.kernel import Sizes, geometry, passed
from knn.runtime.queued import QueuedDevice

Event = cl.Event

FILL_BYTES = 1 << 30  # at a time; NVIDIA's driver has hung on 2 GiB


class OpenCLDevice(QueuedDevice):
    def __init__(self, handle: cl.Device, address: str) -> None:
        super().__init__(traits.target_of(handle))
        self.handle = handle
        self.address = address  # "platform:device", as PYOPENCL_CTX counts them
        self.name = handle.name.strip()
        self.platform = handle.platform.name.strip()
        self.driver = handle.driver_version.strip()
        self.compute_capability = traits.compute_capability(handle)
        self.memory, self.max_buffer = traits.memory_of(handle)
        self.is_integrated = traits.is_integrated(handle)
        self.has_denormals = traits.has_denormals(handle)
        self.identity = compiler_identity(handle)
        self._has_lost_context = False

    @functools.cached_property
    def cores(self) -> int:
        return self.handle.max_compute_units

    @functools.cached_property
    def programs(self) -> OpenCLPrograms:
        return OpenCLPrograms(self.handle, self._opened, self.name, self.usage)

    def empty(self, size: int) -> Buffer:
        if self.shares_memory:  # NumPy asks for huge pages, and reports a failure at once
            return super().empty(size)
        with self._using():
            size = self._checked(size)
            return Buffer(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size), size)

    def zeros(self, size: int) -> Buffer:
        return self._fill_with_zeros(self.empty(size))

    def upload(self, array: Values) -> Buffer:
        """Copies an array to the device, on a queue of its own so as to overlap running kernels."""
        array = np.ascontiguousarray(array)
        if self.shares_memory and array.size:
            return self._in_place(array, cl.mem_flags.READ_ONLY)
        buffer = self.empty(array.nbytes)
        if array.size:
            self._copy(buffer, array, [])
        return buffer

    def output(self, array: Values) -> Buffer:
        if self.shares_memory and array.size:
            return self._in_place(array, cl.mem_flags.READ_WRITE)
        return self.empty(array.nbytes)

    def refill(self, buffer: Buffer, array: Values) -> None:
        if not self._is_same_memory(buffer, array):
            self._copy(buffer, array, [])

    def download(self, array: Values, buffer: Buffer, after: Event | None = None) -> None:
        if after is None:
            self.wait()
        if array.size and (after or not self._is_same_memory(buffer, array)):
            self._copy(array, buffer, [after] if after else [])

    def prepare(self, launch: Launch, values: Mapping[str, Argument]) -> Callable[[], Event]:
        arguments = [values[name] for name in launch.arguments.split()]
        return functools.partial(self._enqueue, launch, arguments, geometry(launch, values))

    def _enqueue(
        self, launch: Launch, arguments: list[Argument], sizes: tuple[Sizes, Sizes]
    ) -> Event:
        self._refuse_forked()
        try:  # `with self._translating()` would take as long as the launch
            kernel = self.programs.kernel(launch.program, launch.function)  # may build, unlocked
            self._check_group(launch, kernel.max_group)
            with self._lock:
                self._refuse_lost(arguments)
                kernel.set_arguments(arguments)
                event = cl.enqueue_nd_range_kernel(self._queue, kernel.handle, *sizes)
                self._hold(event, arguments)
                self._queue.flush()
        except cl.Error as error:
            raise self._error(str(error)) from error
        return event

    def _is_same_memory(self, buffer: Buffer, array: Values) -> bool:
        return buffer.array is array and self.works_in_place

    @functools.cached_property
    def works_in_place(self) -> bool:
        """Whether kernels see a host array itself, with no copy. Only a test can tell."""
        array = aligned_empty((4096,), np.uint8)
        array[:] = 1
        self._fill_with_zeros(self.output(array))
        self.wait()
        return not array.any()

    def _wait_for(self, event: Event) -> None:
        with self._translating():
            event.wait()

    def _seconds_if_ended(self, event: Event) -> float | None:
        with self._translating():
            if (status := event.command_execution_status) >= 0:
                return None if status else seconds(event)
        names = (name for name, code in vars(cl.status_code).items() if code == status)
        raise self._error(f"a kernel failed: {next(names, status)}")

    def _fill_with_zeros(self, buffer: Buffer) -> Buffer:
        with self._using():
            for first in range(0, buffer.size, FILL_BYTES):
                size = min(FILL_BYTES, buffer.size - first)
                event = cl.enqueue_fill_buffer(self._queue, buffer.handle, ZERO, first, size)
                self._hold(event, buffer)
        return buffer

    def _drain(self) -> None:
        """Waits at exit for an interrupted launch, whose memory Python is about to free."""
        with suppress(DeviceError), self._translating():
            self._queue.finish()

    @functools.cached_property
    def _context(self) -> cl.Context:
        return open_context(self.handle, self.name)

    def _opened(self) -> cl.Context:
        with self._using():
            return self._context

    @functools.cached_property
    def _queue(self) -> cl.CommandQueue:
        queue = self._new_queue()
        atexit.register(self._drain)
        return queue

    @functools.cached_property
    def _copy_queue(self) -> cl.CommandQueue:
        return self._queue if self.shares_memory else self._new_queue()

    def _new_queue(self) -> cl.CommandQueue:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self._context, properties=profiling)

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._translating(), self._lock:
            yield

    @contextmanager
    def _translating(self) -> Iterator[None]:
        self._refuse_forked()
        try:
            yield
        except cl.Error as error:
            raise self._error(str(error)) from error

    def _error(self, message: str) -> DeviceError:
        cause = message.partition(" - ")[0]  # pyopencl repeats it
        if any(code in cause for code in MAYBE_FATAL) and self._context_is_dead():
            self._forget_context()
            return self._context_lost(cause)
        kind = DeviceMemoryError if any(code in cause for code in OUT_OF_MEMORY) else DeviceError
        return kind(f"{self.name}: {cause}")

    def _context_is_dead(self) -> bool:
        with self._lock:
            context = vars(self).get("_context")
            return not is_alive(context) if context else self._has_lost_context

    def _forget_context(self) -> None:
        """Releases a dead context, as NVIDIA's driver requires. The next use opens another."""
        with self._lock:
            atexit.unregister(self._drain)
            for name in ("_context", "programs", "_queue", "_copy_queue"):
                vars(self).pop(name, None)
            self._pending.pop(threading.get_ident(), None)
            self._has_lost_context = True

    def _refuse_lost(self, values: Iterable[object]) -> None:
        for value in values if self._has_lost_context else ():
            if isinstance(value, Buffer) and value.handle.context != self._context:
                raise self._memory_lost()

    def _in_place(self, array: Values, access: int) -> Buffer:
        size, flags = self._checked(array.nbytes), access | cl.mem_flags.USE_HOST_PTR
        with self._using():
            return Buffer(cl.Buffer(self._context, flags, hostbuf=array), size, array)

    def _copy(self, destination: Any, source: Any, after: list[Event]) -> None:
        with self._using():
            self._refuse_lost((destination, source))
            queue = self._copy_queue
        with self._translating():
            event = cl.enqueue_copy(queue, passed(destination), passed(source), wait_for=after)
            event.wait()  # a blocking write may return before the other queue can see its data
        with self._using():
            self.usage.transfer_s += seconds(event)
            self._account()


def seconds(event: Event) -> float:
    ask: Callable[[Any], Any] = event.get_profiling_info
    return float(ask(cl.profiling_info.END) - ask(cl.profiling_info.START)) * 1e-9


def discover() -> list[Device]:
    """Starts every OpenCL driver, and lists their devices."""
    platforms = []
    with drivers.all_registered(), suppress(cl.Error):  # having none is reported as an error
        platforms = cl.get_platforms()
    devices: list[Device] = []
    for p, platform in enumerate(platforms):
        with suppress(cl.Error):
            handles = enumerate(platform.get_devices())
            devices += [OpenCLDevice(handle, f"{p}:{d}") for d, handle in handles]
    return devices
