"""A kernel's arguments and work-items, as pyopencl takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from codegen.recipe import Launch
from knn.runtime.device import Argument, Buffer
from knn.runtime.opencl.api import cl

Sizes = tuple[int, ...]
SCALARS: dict[type, Any] = {int: np.int32, float: np.float32}  # what Python's are passed as


class Kernel:
    """One thread calls at a time."""

    def __init__(self, program: cl.Program, name: str) -> None:
        self.handle = cl.Kernel(program, name)
        self._numbers: dict[int, bytes] = {}  # that are set, by their places

    def set_arguments(self, arguments: list[Argument]) -> None:
        """A number takes pyopencl a hundred times as long as a buffer, so it is set only once."""
        for place, value in enumerate(map(passed, arguments)):
            if not isinstance(value, np.generic):
                self.handle.set_arg(place, value)
            elif self._numbers.get(place) != value.tobytes():
                self._numbers.pop(place, None)
                self.handle.set_arg(place, value)
                self._numbers[place] = value.tobytes()


def passed(value: Argument) -> Any:
    if isinstance(value, Buffer):
        return value.handle
    return SCALARS[type(value)](value) if type(value) in SCALARS else value


def geometry(launch: Launch, values: Mapping[str, Argument]) -> tuple[Sizes, Sizes]:
    """The work-items of the launch, and of a work-group."""
    group = (launch.group, 1)[: len(launch.groups)]
    items = (count.given(values) * size for count, size in zip(launch.groups, group, strict=True))
    return tuple(items), group
