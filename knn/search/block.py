"""A block of training points that fits on one device."""

import logging
from typing import Any

from codegen.shape import Shape
from knn.arrays import Floats, Keys
from knn.runtime.device import Device
from knn.search.driver import Advance, Driver, open_driver
from knn.search.planner import Plan, plan
from knn.search.tuning import preferred

log = logging.getLogger("knn")


class Block:
    """Plans each search, and keeps the drivers, so that a tree is built only once."""

    def __init__(self, device: Device, points: Floats, kernel: str | None) -> None:
        self.device = device
        self.points = points
        self.kernel = kernel
        self.last_plan: Plan | None = None
        self._drivers: dict[str, Driver[Any]] = {}

    def search(self, queries: Floats, shape: Shape, advance: Advance) -> Keys:
        if self.kernel:
            chosen = Plan(self.kernel, "asked for by name")
        else:
            chosen = plan(self.device, self.points, queries, shape)
        if chosen != self.last_plan:
            log.info("%s on %s: %s", chosen.kernel, self.device.name, chosen.reason)
        self.last_plan = chosen

        kernel = preferred(chosen.kernel, shape, self.device)
        if kernel.driver not in self._drivers:
            self._drivers[kernel.driver] = open_driver(kernel.driver, self.device, self.points)
        return self._drivers[kernel.driver].search(kernel, queries, advance)
