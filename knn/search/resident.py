"""The one owner of what a device holds for a block of points."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from codegen.cost import DataStats
from codegen.recipe import Layout
from knn.arrays import Floats
from knn.runtime.device import Argument, Buffer, Device

if TYPE_CHECKING:
    from knn.plan.coding import Codings

Arguments = dict[str, Argument]  # buffers and numbers, by the names that launches give them


class Resident:
    """The points, and the layouts built from them: panels, codes and trees.

    A layout stays for later searches until the limit forces it out, the least recently used
    first. One thread calls at a time.
    """

    def __init__(self, device: Device, points: Floats, codings: "Codings | None" = None) -> None:
        self.device, self.points, self._codings = device, points, codings
        self._limit = sys.maxsize
        self._layouts: dict[object, tuple[Arguments, int]] = {}  # with their bytes

    @cached_property
    def buffer(self) -> Buffer:
        """The points as they came."""
        return self.device.upload(self.points)

    @cached_property
    def codings(self) -> "Codings":
        from knn.plan.coding import Codings

        points = self.points
        return self._codings or Codings(lambda: points)

    @property
    def size(self) -> int:
        """The bytes of the points and all their layouts."""
        return self.points.nbytes + sum(size for _, size in self._layouts.values())

    def replace(self, points: Floats) -> None:
        """Holds other points from now on, and nothing that was made of the old ones."""
        self.points, self._layouts = points, {}
        for name in ("buffer", "codings"):
            vars(self).pop(name, None)

    def stats(self, queries: Floats) -> DataStats:
        from knn.plan.sample import SampleStats

        return SampleStats(self.points, queries, self.codings)

    def holds(self, layout: Layout) -> bool:
        return layout.key in self._layouts

    def get(self, layout: Layout, build: Callable[[], Arguments]) -> Arguments:
        """A layout, which is built if it is not here."""
        if (entry := self._layouts.pop(key := layout.key, None)) is None:
            self._evict(self._limit - layout.size(len(self.points)), keeping=0)
            built = build()
            entry = built, sum(value.size for value in built.values() if isinstance(value, Buffer))
        self._layouts[key] = entry
        return entry[0]

    def limit_to(self, size: int) -> None:
        """From now on holds at most `size` bytes, or else one layout alone."""
        self._limit = size
        self._evict(size, keeping=1)

    def _evict(self, size: int, keeping: int) -> None:
        while len(self._layouts) > keeping and self.size > size:
            del self._layouts[next(iter(self._layouts))]
