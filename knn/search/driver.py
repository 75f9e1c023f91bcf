"""The interface between the search and a family's launches."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, Generic, TypeVar

from codegen.program import Family
from codegen.shape import round_up
from knn.arrays import Floats, Keys
from knn.runtime.device import Device

F = TypeVar("F", bound=Family)
Advance = Callable[[int], object]  # told how many more queries are done

# Well inside a display's watchdog and a user's patience after Ctrl-C.
LAUNCH_SECONDS = 0.25
# Coordinates that even a slow core compares in that time.
SAFE_WORK_PER_CORE = 1 << 30


class Driver(ABC, Generic[F]):
    """A set of training points on a device. What it prepares is kept for later searches."""

    def __init__(self, device: Device, points: Floats) -> None:
        self.device = device
        self.points = points

    @abstractmethod
    def search(self, kernel: F, queries: Floats, advance: Advance) -> Keys:
        """The sorted keys of at least one query, for k <= n. One thread calls at a time."""

    def paced(self, count: int, quantum: int, advance: Advance) -> Iterator[tuple[int, int]]:
        """Cuts `count` queries into ranges whose launches stay short, and waits for each.

        A range starts at a multiple of `quantum`, which should be enough to fill the device.
        """
        size = SAFE_WORK_PER_CORE * self.device.cores // self.points.size
        first = 0
        while first < count:
            last = min(first + round_up(max(size, 1), quantum), count)
            start = time.perf_counter()
            yield first, last
            self.device.wait()
            advance(last - first)
            size = int((last - first) * min(LAUNCH_SECONDS / (time.perf_counter() - start), 32))
            first = last


class Drivers:
    """The drivers of one set of points, each opened when a kernel first needs it."""

    def __init__(self, device: Device, points: Floats) -> None:
        self.device = device
        self.points = points
        self._open: dict[str, Driver[Any]] = {}

    def for_kernel(self, kernel: Family) -> Driver[Any]:
        if kernel.driver not in self._open:
            self._open[kernel.driver] = open_driver(kernel.driver, self.device, self.points)
        return self._open[kernel.driver]


def golden_stride(n: int) -> int:
    """A step that visits each of n rows once, and spreads evenly however they are sorted."""
    return next(step for step in range(round(n * 0.6180339887), n + 1) if math.gcd(step, n) == 1)


def open_driver(name: str, device: Device, points: Floats) -> Driver[Any]:
    """The driver that a family names: the class `NameDriver` in the module `drivers.name`."""
    module = import_module(f"knn.search.drivers.{name}")
    driver: Driver[Any] = getattr(module, f"{name.title()}Driver")(device, points)
    return driver
