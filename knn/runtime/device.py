"""One OpenCL device: its programs, buffers and launches."""

import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.program import Program
from codegen.target import Target
from knn.arrays import aligned_empty
from knn.errors import DeviceError, DeviceMemoryError
from knn.runtime import cache
from knn.runtime.opencl import cl

Buffer = cl.Buffer
Argument = Buffer | int | float | np.generic  # an int is passed as int32, a float as float32

BUILD_OPTIONS = ["-cl-std=CL1.2", "-w"]
NVIDIA_VENDOR_ID = 0x10DE


class Usage:
    """What a device has done in this process. Kernel and transfer times come from events."""

    def __init__(self) -> None:
        self.compiled = 0
        self.compile_s = 0.0
        self.kernel_s = 0.0
        self.transfer_s = 0.0


class Device:
    """A device, opened on first use. Any thread may call any method.

    Every OpenCL failure leaves as a DeviceError.
    """

    def __init__(self, handle: cl.Device, address: str) -> None:
        self.handle = handle
        self.address = address  # "platform:device", as PYOPENCL_CTX counts them
        self.name = handle.name.strip()
        self.platform = handle.platform.name.strip()
        self.driver = handle.driver_version.strip()
        self.target = replace(_target(handle), instructions=lambda: self._instructions)
        self.cores = handle.max_compute_units
        self.memory = handle.global_mem_size
        self.max_buffer = handle.max_mem_alloc_size
        self.shares_memory = handle.type == cl.device_type.CPU
        self.fault: str | None = None  # why it is no longer chosen
        self.usage = Usage()
        # Everything about this device and its driver that a binary depends on.
        self.identity = "|".join(
            (self.platform, handle.platform.version, self.name, handle.version,
             handle.driver_version, *BUILD_OPTIONS)
        )  # fmt: skip
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._programs: dict[str, tuple[cl.Program, Path | None]] = {}
        self._kernels: dict[tuple[Program, str], cl.Kernel] = {}
        self._pending: list[cl.Event] = []

    def build(self, program: Program) -> Path | None:
        """Loads or compiles a program, and says where its binary is cached."""
        with self._using():
            return self._program(program)[1]

    def is_cached(self, program: Program) -> bool:
        return cache.load(cache.entry_name(program, self.identity)) is not None

    def compile(self, program: Program) -> None:
        """Compiles a program whatever the cache holds, which shows that the compiler works."""
        with self._using():
            self._programs[program.identity] = self._compile(program)[0], None

    def empty(self, size: int) -> Buffer:
        """A buffer of `size` bytes that only kernels use."""
        if self.shares_memory:  # NumPy asks for huge pages, and reports a failure at once
            return self.output(aligned_empty((self._checked(size),), np.uint8))
        with self._using():
            return Buffer(self._context, cl.mem_flags.READ_WRITE, self._checked(size))

    def zeros(self, size: int) -> Buffer:
        """A buffer of `size` zero bytes, for the launches that follow."""
        buffer = self.empty(size)
        with self._using():
            zero = np.zeros(1, np.uint8)
            self._pending.append(cl.enqueue_fill_buffer(self._queue, buffer, zero, 0, size))
        return buffer

    def upload(self, array: NDArray[Any]) -> Buffer:
        """A read-only buffer with the array's content. A CPU reads the array in place.

        The copy has its own queue, so it overlaps kernels that are already running.
        """
        array = np.ascontiguousarray(array)
        if self.shares_memory and array.size:
            return self._in_place(array, cl.mem_flags.READ_ONLY)
        buffer = self.empty(array.nbytes)
        if array.size:
            self._copy(buffer, array, [])
        return buffer

    def output(self, array: NDArray[Any]) -> Buffer:
        """A buffer for kernels to fill, which `download` then brings into `array`."""
        if self.shares_memory and array.size:
            return self._in_place(array, cl.mem_flags.READ_WRITE)
        return self.empty(array.nbytes)

    def download(self, array: NDArray[Any], buffer: Buffer, after: cl.Event | None = None) -> None:
        """Fills `array` once the launch `after` has ended, or else once all launches have."""
        if after is None:
            self.wait()
        if array.size:
            self._copy(array, buffer, [after] if after else [])

    def launch(
        self,
        program: Program,
        name: str,
        items: tuple[int, ...],
        group: tuple[int, ...],
        *arguments: Argument,
    ) -> cl.Event:
        """Queues a kernel over `items` work-items, rounded up to whole groups.

        Keep the buffers referenced until the launch has been waited for.
        """
        items = tuple(-(-count // size) * size for count, size in zip(items, group, strict=True))
        with self._using():
            if (kernel := self._kernels.get((program, name))) is None:
                kernel = self._kernels[program, name] = cl.Kernel(self._program(program)[0], name)
            for index, value in enumerate(arguments):
                kernel.set_arg(index, _scalar(value) if type(value) in (int, float) else value)
            event = cl.enqueue_nd_range_kernel(self._queue, kernel, items, group)
            self._queue.flush()
            self._pending.append(event)
        return event

    def wait(self) -> None:
        """Returns when every launch so far has ended."""
        with self._using():
            self._queue.finish()
            ended, self._pending = self._pending, []
            self.usage.kernel_s += sum(map(_seconds, ended))

    @cached_property
    def _instructions(self) -> str:
        from knn.runtime.probe import best_instructions

        return best_instructions(self)

    @cached_property
    def _context(self) -> cl.Context:
        return cl.Context([self.handle])

    @cached_property
    def _queue(self) -> cl.CommandQueue:
        return self._new_queue()

    @cached_property
    def _copy_queue(self) -> cl.CommandQueue:
        return self._queue if self.shares_memory else self._new_queue()

    def _new_queue(self) -> cl.CommandQueue:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self._context, properties=profiling)

    @contextmanager
    def _using(self) -> Iterator[None]:
        check_process(self._process)
        with self._lock:
            try:
                yield
            except cl.Error as error:
                kind = DeviceMemoryError if isinstance(error, cl.MemoryError) else DeviceError
                raise kind(f"{self.name}: {_cause(error)}") from error

    def _checked(self, size: int) -> int:
        if size > self.max_buffer:
            raise DeviceMemoryError(f"{self.name}: no buffer can hold {size >> 20:,} MiB")
        return max(size, 1)

    def _in_place(self, array: NDArray[Any], access: int) -> Buffer:
        self._checked(array.nbytes)
        with self._using():
            return Buffer(self._context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def _copy(self, destination: Any, source: Any, after: list[cl.Event]) -> None:
        with self._using():
            event = cl.enqueue_copy(self._copy_queue, destination, source, wait_for=after)
            self.usage.transfer_s += _seconds(event)

    def _program(self, program: Program) -> tuple[cl.Program, Path | None]:
        if program.identity not in self._programs:
            name = cache.entry_name(program, self.identity)
            if not (ready := self._load(name)):
                built, binary, source = self._compile(program)
                ready = built, cache.store(name, self.name, binary, source)
            self._programs[program.identity] = ready
        return self._programs[program.identity]

    def _load(self, name: str) -> tuple[cl.Program, Path | None] | None:
        if (found := cache.load(name)) is None:
            return None
        path, binary = found
        try:
            return _built(cl.Program(self._context, [self.handle], [binary])), path
        except cl.Error:
            return None  # the driver no longer takes it

    def _compile(self, program: Program) -> tuple[cl.Program, bytes, str]:
        start = time.perf_counter()
        source = program.render()
        built = _built(cl.Program(self._context, source))
        binary = bytes(built.binaries[0])
        self.usage.compiled += 1
        self.usage.compile_s += time.perf_counter() - start
        return built, binary, source


def _built(program: cl.Program) -> cl.Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program.build(BUILD_OPTIONS)
    return program


def check_process(started_in: int) -> None:
    """OpenCL's threads do not survive a fork, so a child that used it would wait for ever."""
    if os.getpid() != started_in:
        raise DeviceError(
            "OpenCL cannot be used in a process that was forked after it started; "
            "use multiprocessing's 'spawn' or 'forkserver' method"
        )


def _seconds(event: cl.Event) -> float:
    return (event.profile.end - event.profile.start) * 1e-9


def _scalar(value: Any) -> np.generic:
    return np.int32(value) if isinstance(value, int) else np.float32(value)


def _cause(error: Exception) -> str:
    """The one line of an OpenCL error that says most."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return next((f"cannot build: {line}" for line in lines if "error:" in line), lines[0])


def _target(handle: cl.Device) -> Target:
    limits = handle.max_work_group_size, handle.local_mem_size
    if handle.type & cl.device_type.GPU or not handle.type & cl.device_type.CPU:
        if handle.vendor_id == NVIDIA_VENDOR_ID:
            return Target("gpu", 1, 255, *limits, "ptx")
        return Target("gpu", 1, 128, *limits)
    width, machine = handle.native_vector_width_float, os.uname().machine
    if handle.version.strip().endswith("znver3"):
        # PoCL 3.0 compiles for Zen 3 on a Zen 4, yet reports vectors of 16, and crashes on them.
        width = min(width, 8)
    if machine == "x86_64":
        return Target("cpu", width, 32 if width == 16 else 16, *limits, "x86")
    return Target("cpu", width, 32, *limits, "arm" if machine in ("aarch64", "arm64") else "other")
