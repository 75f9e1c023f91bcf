"""A block of training points that fits on one device."""

import logging

from codegen.shape import Shape
from knn.arrays import Floats, Keys
from knn.runtime.device import Device
from knn.search.driver import Advance, Drivers
from knn.search.planner import Plan, Planner
from knn.search.tuning import preferred

log = logging.getLogger("knn")


class Block:
    """Plans each search, and keeps the drivers, so that a tree is built only once."""

    def __init__(self, device: Device, points: Floats, kernel: str | None) -> None:
        self.device = device
        self.points = points
        self.kernel = kernel
        self.expected_queries = 0  # of the next search and those that will follow it
        self.last_plan: Plan | None = None
        self._drivers = Drivers(device, points)
        self._planner = Planner(self._drivers)

    def search(self, queries: Floats, shape: Shape, advance: Advance) -> Keys:
        if self.kernel:
            chosen = Plan(self.kernel, "asked for by name")
        else:
            chosen = self._planner.plan(queries, shape, self.expected_queries)
        if self.last_plan is None or chosen.kernel != self.last_plan.kernel:
            log.info("%s on %s: %s", chosen.kernel, self.device.name, chosen.reason)
        self.last_plan = chosen

        kernel = preferred(chosen.kernel, shape, self.device)
        return self._drivers.for_kernel(kernel).search(kernel, queries, advance)
