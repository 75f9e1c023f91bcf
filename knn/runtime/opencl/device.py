"""One OpenCL device: what its driver says about it, and its programs, buffers and launches."""

import platform
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from codegen.recipe import Launch
from codegen.target import Target
from knn.arrays import Values
from knn.errors import DeviceError
from knn.runtime.device import Argument, Buffer, Device
from knn.runtime.opencl import drivers
from knn.runtime.opencl.api import cl
from knn.runtime.opencl.compiler import OpenCLPrograms, compiler_identity
from knn.runtime.opencl.context import ZERO, Allocation, Context, Work
from knn.runtime.queued import EXCLUSIVE_MODE, QueuedDevice

NVIDIA_VENDOR_ID = 0x10DE
LEAST_MEMORY_BYTES = 512 << 20  # OpenCL promises a buffer of a quarter of this
FILL_BYTES = 1 << 30  # at a time; NVIDIA's driver has hung on 2 GiB

Sizes = tuple[tuple[int, ...], tuple[int, ...]]  # a launch's global size and its local size


class OpenCLDevice(QueuedDevice[Context]):
    """A GPU or a CPU. A CPU's buffers are the host's arrays, to which a copy moves nothing."""

    driver_error = cl.Error
    # A driver that allocates at first use may report the lack of memory as any of these.
    out_of_memory = "MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY"

    def __init__(self, handle: cl.Device, address: str) -> None:
        super().__init__(_target_of(handle))
        self.handle = handle
        self.address = address  # "platform:device", as PYOPENCL_CTX counts them
        self.name = handle.name.strip()
        self.platform = handle.platform.name.strip()
        self.driver = handle.driver_version.strip()
        self.identity = compiler_identity(handle)
        self.cores = handle.max_compute_units
        self.memory, self.max_buffer = memory_of(handle)
        with suppress(cl.Error):  # OpenCL 2 need not say
            is_cpu = handle.type & cl.device_type.CPU
            self.is_integrated = bool(handle.host_unified_memory) and not is_cpu
        if handle.vendor_id == NVIDIA_VENDOR_ID:
            with suppress(cl.Error):
                major = handle.compute_capability_major_nv
                self.compute_capability = major, handle.compute_capability_minor_nv

    @cached_property
    def programs(self) -> OpenCLPrograms:
        return OpenCLPrograms(self.handle, self._opened, self.name, self.usage)

    def empty(self, size: int) -> Buffer:
        if self.shares_memory:  # NumPy asks for huge pages, and reports a failure at once
            return super().empty(size)
        return self._allocated(size, cl.mem_flags.READ_WRITE)

    def zeros(self, size: int) -> Buffer:
        buffer = self.empty(size)
        with self._using(buffer.handle) as context:
            queue, memory = context.kernel_queue, buffer.handle.memory
            for first in range(0, buffer.size, FILL_BYTES):
                size = min(FILL_BYTES, buffer.size - first)
                fill = cl.enqueue_fill_buffer(queue, memory, ZERO, first, size)
                self._hold(Work(context, fill), buffer)
        return buffer

    def upload(self, array: Values) -> Buffer:
        if self.shares_memory and array.size:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
            return self._allocated(array.nbytes, flags, np.ascontiguousarray(array))
        return super().upload(array)

    def output(self, array: Values) -> Buffer:
        if self.shares_memory and array.size:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
            return self._allocated(array.nbytes, flags, array)
        return super().output(array)

    def prepare(self, launch: Launch, values: Mapping[str, Argument]) -> Callable[[], Work]:
        arguments = [values[name] for name in launch.arguments.split()]
        memory = [each.handle for each in arguments if isinstance(each, Buffer)]
        across, *down = (count.given(values) for count in launch.groups)
        sizes = (across * launch.group, *down), (launch.group, *[1] * len(down))
        return partial(self._enqueue, launch, sizes, arguments, memory)

    def _enqueue(
        self, launch: Launch, sizes: Sizes, arguments: list[Argument], memory: list[Allocation]
    ) -> Work:
        with self._using(*memory) as context:
            kernel = self.programs.kernel(launch.program, launch.function)  # may build, unlocked
            self._check_group(launch, kernel.max_group)
            with self._lock:
                kernel.set_arguments(arguments)
                event = cl.enqueue_nd_range_kernel(context.kernel_queue, kernel.handle, *sizes)
            self._hold(work := Work(context, event), arguments)
            context.kernel_queue.flush()
        return work

    def _allocated(self, size: int, flags: int, array: Values | None = None) -> Buffer:
        size = self._checked(size)
        with self._using() as context:
            memory = cl.Buffer(context.handle, flags, size, array)
        return Buffer(Allocation(context, memory), size, array)

    def _open(self) -> Context:
        try:
            return Context(self.handle)
        except cl.Error as error:
            if error.code != cl.status_code.INVALID_DEVICE:
                raise
            raise DeviceError(f"{self.name}: {EXCLUSIVE_MODE}") from error

    def _opened(self) -> cl.Context:
        with self._using() as context:
            return context.handle


def discover() -> list[Device]:
    """Starts every OpenCL driver, and lists their devices."""
    platforms = []
    with drivers.all_registered(), suppress(cl.Error):  # having none is reported as an error
        platforms = cl.get_platforms()
    devices: list[Device] = []
    for p, each in enumerate(platforms):
        with suppress(cl.Error):
            handles = enumerate(each.get_devices())
            devices += [OpenCLDevice(handle, f"{p}:{d}") for d, handle in handles]
    return devices


def memory_of(handle: cl.Device) -> tuple[int, int]:
    """The bytes of the memory and of the largest buffer. Mesa reports 0 without /proc/meminfo."""
    total = handle.global_mem_size or max(handle.max_mem_alloc_size, LEAST_MEMORY_BYTES)
    return total, handle.max_mem_alloc_size or total // 4


def _target_of(handle: cl.Device) -> Target:
    limits = handle.max_work_group_size, handle.local_mem_size
    if handle.type & cl.device_type.GPU or not handle.type & cl.device_type.CPU:
        if handle.vendor_id == NVIDIA_VENDOR_ID:
            return Target("gpu", 1, 255, *limits, "ptx")
        return Target("gpu", 1, 128, *limits)
    width, machine = handle.native_vector_width_float, platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        return Target("cpu", width, 32 if width == 16 else 16, *limits, "x86")
    return Target("cpu", width, 32, *limits, "arm" if machine in ("aarch64", "arm64") else "other")
