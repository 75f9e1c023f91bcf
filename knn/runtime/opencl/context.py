"""An OpenCL device's context, and the things that live and die with it."""

import atexit
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from knn.arrays import Values
from knn.runtime.device import Argument, Buffer
from knn.runtime.opencl.api import cl

# NVIDIA's driver reports a kernel that faulted or was killed as any of these.
MAYBE_FATAL = "OUT_OF_RESOURCES", "INVALID_COMMAND_QUEUE", "-9999"
ZERO: Any = np.uint8(0)  # the pattern of a fill
SCALARS: dict[type, Any] = {int: np.int32, float: np.float32}  # the C types of Python's numbers


class Context:
    """A context with a queue for kernels and another for copies, so that the two overlap."""

    def __init__(self, device: cl.Device) -> None:
        self.is_released, self._process = False, os.getpid()
        self.handle = cl.Context([device])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.kernel_queue = cl.CommandQueue(self.handle, properties=profiling)
        self.copy_queue = cl.CommandQueue(self.handle, properties=profiling)
        atexit.register(self._drain)

    def __enter__(self) -> None:
        """Does nothing: each of OpenCL's calls names its context."""

    def __exit__(self, *failure: object) -> None: ...

    def write(self, allocation: "Allocation", array: Values) -> float:
        return self._copy(allocation.memory, array)

    def read(self, allocation: "Allocation", array: Values) -> float:
        return self._copy(array, allocation.memory)

    def has_died_of(self, error: Exception) -> bool:
        if not any(code in str(error) for code in MAYBE_FATAL):
            return False
        with suppress(cl.Error):
            buffer = cl.Buffer(self.handle, cl.mem_flags.READ_WRITE, 1)
            cl.enqueue_fill_buffer(cl.CommandQueue(self.handle), buffer, ZERO, 0, 1).wait()
            return False
        return True

    def release(self) -> None:
        """Gives the context up. pyopencl frees it with the last of its buffers."""
        self.is_released = True
        atexit.unregister(self._drain)

    def _copy(self, destination: Any, source: Any) -> float:
        event = cl.enqueue_copy(self.copy_queue, destination, source)
        event.wait()  # a blocking write may return before the other queue can see its data
        return _seconds(event)

    def _drain(self) -> None:
        """Waits at exit for an interrupted launch, whose memory Python is about to free."""
        if os.getpid() == self._process:
            with suppress(cl.Error):
                self.kernel_queue.finish()


class Allocation(NamedTuple):
    """Some of a device's memory."""

    context: Context
    memory: cl.Buffer


class Work(NamedTuple):
    """One command on the queue of kernels."""

    context: Context
    event: cl.Event

    def wait(self) -> None:
        self.event.wait()

    def seconds_if_ended(self) -> float | None:
        if (status := self.event.command_execution_status) >= 0:
            return None if status else _seconds(self.event)
        names = (name for name, code in vars(cl.status_code).items() if code == status)
        raise cl.Error(f"a kernel failed: {next(names, status)}")


class KernelFunction:
    """A kernel function of a built program. It is not thread-safe."""

    def __init__(self, program: cl.Program, name: str, device: cl.Device) -> None:
        self.handle = cl.Kernel(program, name)
        ask: Callable[..., int] = self.handle.get_work_group_info
        self.max_group = ask(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        self._has_types = False

    def set_arguments(self, arguments: list[Argument]) -> None:
        """Sets the arguments. Declaring their types in the first call saves 15 µs for each."""
        if not self._has_types:
            self.handle.set_scalar_arg_dtypes(list(map(_type_of, arguments)))
            self._has_types = True
        self.handle.set_args(*map(_passed, arguments))


def _passed(value: Argument) -> Any:
    return value.handle.memory if isinstance(value, Buffer) else value


def _type_of(value: Argument) -> Any:
    return None if value is None or type(value) is Buffer else SCALARS.get(type(value), type(value))


def _seconds(event: cl.Event) -> float:
    ask: Callable[[Any], Any] = event.get_profiling_info
    return float(ask(cl.profiling_info.END) - ask(cl.profiling_info.START)) * 1e-9
