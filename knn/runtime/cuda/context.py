"""A card's primary context, and the things that live and die with it."""

import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from ctypes import addressof, c_int, create_string_buffer
from time import perf_counter
from typing import Any

import numpy as np

from knn.arrays import Values
from knn.runtime.cuda.driver import Constant, Driver, DriverError, Handle
from knn.runtime.device import Argument, Buffer
from knn.runtime.programs import CompilerError

LOG_BYTES = 16 << 10  # for what the driver says about PTX that it refuses


class Context:
    """A reference to a card's primary context, which PyTorch and CuPy use too.

    `with context:` makes it this thread's current one, and then puts back what was current before.
    """

    def __init__(self, driver: Driver, card: int) -> None:
        self.driver, self._card, self._process = driver, card, os.getpid()
        self.is_released = False
        self.spare_events: list[int] = []
        self._handle = driver.ask("cuDevicePrimaryCtxRetain", card)
        try:
            with self:
                # Neither stream waits for the other, or for the default stream of another library.
                self.kernel_stream = driver.ask("cuStreamCreate", Constant.CU_STREAM_NON_BLOCKING)
                self.copy_stream = driver.ask("cuStreamCreate", Constant.CU_STREAM_NON_BLOCKING)
        except DriverError:
            self.release()
            raise

    def __enter__(self) -> "Context":
        self.driver.call("cuCtxPushCurrent_v2", self._handle)
        return self

    def __exit__(self, *failure: object) -> None:
        self.driver.status_of("cuCtxPopCurrent_v2", Handle())

    def write(self, allocation: "Allocation", array: Values) -> float:
        return self._copy("cuMemcpyHtoDAsync_v2", allocation.address, array.ctypes.data, array)

    def read(self, allocation: "Allocation", array: Values) -> float:
        return self._copy("cuMemcpyDtoHAsync_v2", array.ctypes.data, allocation.address, array)

    def _copy(self, function: str, to: int, source: int, array: Values) -> float:
        """Copies as many bytes as the array has, and returns the seconds until they arrived."""
        assert array.flags.c_contiguous
        start = perf_counter()
        try:
            self.driver.call(function, to, source, array.nbytes, self.copy_stream)
        finally:  # also after Ctrl-C, which may free the array
            self.driver.call("cuStreamSynchronize", self.copy_stream)
        return perf_counter() - start

    def has_died_of(self, error: Exception) -> bool:
        """Whether the context no longer works. After a kernel's fault, every call in it fails.

        This waits for the queued kernels, since a caller that has failed will free their buffers.
        """
        with suppress(DriverError), self:
            self.driver.call("cuStreamSynchronize", self.kernel_stream)
            return False
        return True

    def release(self) -> None:
        """Drops the reference. The driver destroys the context unless another library uses it."""
        self.is_released = True
        self.driver.status_of("cuDevicePrimaryCtxRelease_v2", self._card)

    def free(self, address: int) -> None:
        if not self.is_released and os.getpid() == self._process:
            with suppress(DriverError), self:
                self.driver.call("cuMemFree_v2", address)


class Allocation:
    """Some of a card's memory, which is freed with this object."""

    address = 0

    def __init__(self, context: Context, size: int) -> None:
        self.context = context
        self.address = context.driver.ask("cuMemAlloc_v2", size)

    def __del__(self) -> None:
        if self.address:
            self.context.free(self.address)


class Module:
    """A program's PTX, which the driver has compiled for the card."""

    def __init__(self, context: Context, ptx: bytes) -> None:
        self._driver = context.driver
        self._functions: dict[str, tuple[int, int]] = {}
        log = create_string_buffer(LOG_BYTES)
        options = Constant.CU_JIT_ERROR_LOG_BUFFER, Constant.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
        settings = (c_int * 2)(*options), (Handle * 2)(addressof(log), LOG_BYTES)
        try:
            self._handle = self._driver.ask("cuModuleLoadDataEx", ptx, len(options), *settings)
        except DriverError as error:
            if error.status != Constant.CUDA_ERROR_INVALID_PTX:
                raise
            raise CompilerError(str(error), log.value.decode(errors="replace")) from error

    def function(self, name: str) -> tuple[int, int]:
        """Returns a kernel's handle, and the most work-items that its work-group may have."""
        if name not in self._functions:
            handle = self._driver.ask("cuModuleGetFunction", self._handle, name.encode())
            limit = Constant.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
            self._functions[name] = handle, self._driver.ask("cuFuncGetAttribute", limit, handle)
        return self._functions[name]


class TimedWork:
    """One call on the stream of kernels, between two events that time it."""

    _events: Sequence[int] = ()

    def __init__(self, context: Context, function: str, *arguments: Any) -> None:
        self.context, driver = context, context.driver
        self._events = start, end = self._event(), self._event()
        driver.call("cuEventRecord", start, context.kernel_stream)
        driver.call(function, *arguments)
        driver.call("cuEventRecord", end, context.kernel_stream)

    def __del__(self) -> None:
        self.context.spare_events += self._events

    def wait(self) -> None:
        self.context.driver.call("cuEventSynchronize", self._events[1])

    def seconds_if_ended(self) -> float | None:
        try:
            self.context.driver.call("cuEventQuery", self._events[1])
        except DriverError as error:
            if error.status != Constant.CUDA_ERROR_NOT_READY:
                raise
            return None
        milliseconds: float = self.context.driver.ask("cuEventElapsedTime", *self._events)
        return milliseconds / 1000

    def _event(self) -> int:
        with suppress(IndexError):
            return self.context.spare_events.pop()
        event: int = self.context.driver.ask("cuEventCreate", 0)
        return event


class PackedArguments:
    """A kernel's arguments as cuLaunchKernel takes them: a table of pointers to their values.

    Each value has 8 bytes, of which the driver reads as many as the parameter's type has.
    """

    def __init__(self, arguments: list[Argument]) -> None:
        codes = ["f4x" if isinstance(each, float | np.floating) else "q" for each in arguments]
        words = [each.handle.address if type(each) is Buffer else each for each in arguments]
        words = [0 if word is None else word for word in words]
        self._values = create_string_buffer(struct.pack("<" + "".join(codes), *words))
        first = addressof(self._values)
        self.table = (Handle * len(words))(*range(first, first + 8 * len(words), 8))
