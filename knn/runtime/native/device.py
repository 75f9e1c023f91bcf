"""The device `native`. A launch has ended when it returns, and every buffer is an array."""

import struct
import sys
from collections.abc import Callable, Mapping
from ctypes import CDLL
from functools import cached_property, partial
from time import perf_counter

import numpy as np

from codegen.recipe import Launch
from knn.arrays import Values
from knn.runtime import ziglang
from knn.runtime.device import Argument, Buffer, Device, Event
from knn.runtime.native import team
from knn.runtime.native.libraries import TEAM, Libraries, compiler_identity
from knn.runtime.native.machine import Machine
from knn.runtime.programs import Usage
from knn.system.cores import cores
from knn.system.memory import physical_memory

REAL = float, np.floating


class NativeDevice(Device):
    name = address = "native"
    platform = "clang"
    runs_gpu_kernels = False

    def __init__(self, machine: Machine) -> None:
        self.driver, self.target = machine.level.name, machine.target
        self.identity = compiler_identity(machine)
        self.memory = physical_memory()
        self.max_buffer = sys.maxsize  # a buffer may be a mapped file that is larger than memory
        self.usage = Usage()
        self._machine = machine

    @property
    def cores(self) -> int:  # type: ignore[override]
        return cores()

    @cached_property
    def programs(self) -> Libraries:
        return Libraries(self._machine, self.name, self.usage)

    def zeros(self, size: int) -> Buffer:
        return self._new_array(size, np.zeros)  # the system clears only the pages that are used

    def upload(self, array: Values) -> Buffer:
        return self.output(np.ascontiguousarray(array))

    def output(self, array: Values) -> Buffer:
        return Buffer(array.ctypes.data, self._checked(array.nbytes), array)

    def refill(self, buffer: Buffer, array: Values) -> None:
        """Does nothing: on this device the buffer is the host's array."""

    def download(self, array: Values, buffer: Buffer, after: Event = None) -> None:
        assert buffer.array is not None
        if buffer.array is not array and array.size:
            content = buffer.array.reshape(-1).view(np.uint8)[: array.nbytes]
            array[...] = content.view(array.dtype).reshape(array.shape)

    def prepare(self, launch: Launch, values: Mapping[str, Argument]) -> Callable[[], None]:
        function = getattr(self.programs.get(launch.program), f"run_{launch.function}")
        across, down = [*(count.given(values) for count in launch.groups), 1][:2]
        arguments = [values[name] for name in launch.arguments.split()]
        order = _launch_order([team.address_of(function), launch.group, across, down, *arguments])
        return partial(self._run, self.programs.get(TEAM), order, across * down)

    def wait(self) -> None:
        """Does nothing: on this device a launch has ended when its call returns."""

    def _run(self, library: CDLL, order: bytes, groups: int) -> None:
        start = perf_counter()
        team.launch(library, order, groups)
        self.usage.kernel_s += perf_counter() - start


def _launch_order(fields: list[Argument]) -> bytes:
    """Packs the fields into the struct LaunchOrder of templates/native/launch.mako."""
    words = [field.handle if type(field) is Buffer else field or 0 for field in fields]
    codes = ["d" if isinstance(field, REAL) else "q" for field in fields]
    return struct.pack("".join(codes), *words)


def discover() -> list[Device]:
    """Finds the one device. It needs the package `ziglang`, and a supported processor."""
    machine = Machine.here()
    return [NativeDevice(machine)] if machine and ziglang.program() else []
