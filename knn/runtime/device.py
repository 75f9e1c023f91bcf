"""What every kind of device offers: programs, buffers and launches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from codegen.recipe import Launch
from codegen.target import Target
from knn.arrays import Values, aligned_empty
from knn.errors import DeviceMemoryError
from knn.runtime.programs import Programs, Usage


class Buffer:
    """Memory that kernels use. `handle` is the device's name for it.

    On a CPU that is the memory of `array`, which the buffer keeps alive.
    """

    __slots__ = "array", "handle", "size"

    def __init__(self, handle: Any, size: int, array: Values | None = None) -> None:
        self.handle, self.size, self.array = handle, size, array


Argument = Buffer | int | float | np.generic | None  # None is a null pointer
Event = Any  # a queued launch, in the form that its device uses


class BuildTarget(ABC):
    """What programs are built for: a device, or a card that this machine need not have."""

    name: str
    identity: str  # of the device and its driver, under which tuned parameters are stored
    target: Target

    @property
    @abstractmethod
    def programs(self) -> Programs[Any]: ...


class Device(BuildTarget):
    """Runs kernels. Any thread may call any method, and every failure leaves as a DeviceError."""

    address: str  # how another process can name this device
    platform: str
    driver: str
    cores: int  # the number of work-groups that run at once
    memory: int  # bytes
    max_buffer: int
    usage: Usage
    is_integrated = False  # whether it is a GPU inside the processor, in the host's memory
    runs_gpu_kernels = True  # kernels whose work-items have barriers and local memory
    compute_capability: tuple[int, int] | None = None  # of an NVIDIA card

    @cached_property
    def shares_memory(self) -> bool:
        """Whether kernels work on the host's arrays in place."""
        return self.target.kind == "cpu"

    def empty(self, size: int) -> Buffer:
        """A buffer of `size` bytes that only kernels use."""
        return self._new_array(size, np.empty)

    @abstractmethod
    def zeros(self, size: int) -> Buffer:
        """A buffer of `size` zero bytes, for the launches that follow."""

    @abstractmethod
    def upload(self, array: Values) -> Buffer:
        """A read-only buffer with the array's content. A CPU reads the array in place."""

    @abstractmethod
    def output(self, array: Values) -> Buffer:
        """A buffer for kernels to fill, which `download` then brings into `array`."""

    @abstractmethod
    def refill(self, buffer: Buffer, array: Values) -> None:
        """Brings new content from `array` into the buffer that `output` made for it."""

    @abstractmethod
    def download(self, array: Values, buffer: Buffer, after: Event = None) -> None:
        """Fills `array` once the launch `after` has ended, or else once all launches have."""

    def launch(self, launch: Launch, /, **values: Argument) -> Event:
        """Queues or runs a kernel. `values` holds its arguments by name, and may hold others."""
        return self.prepare(launch, values)()

    @abstractmethod
    def prepare(self, launch: Launch, values: Mapping[str, Argument]) -> Callable[[], Event]:
        """Returns a function that does the launch. The caller must keep the buffers alive."""

    @abstractmethod
    def wait(self) -> None:
        """Returns when this thread's launches have ended. Other threads may go on meanwhile."""

    def _new_array(self, size: int, allocate: Callable[..., Values]) -> Buffer:
        try:
            return self.output(aligned_empty((self._checked(size),), np.uint8, allocate))
        except MemoryError:
            raise DeviceMemoryError(f"{self.name}: no room for {size >> 20:,} MiB") from None

    def _checked(self, size: int) -> int:
        if size > self.max_buffer:
            raise DeviceMemoryError(f"{self.name}: no buffer can hold {size >> 20:,} MiB")
        return max(size, 1)
