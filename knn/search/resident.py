"""The one owner of what a device holds for a block of points."""

import sys
from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING

from codegen.cost import DataStats
from codegen.recipe import Layout
from knn.arrays import Floats
from knn.runtime.device import Argument, Buffer, Device
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.plan.coding import Codings

Arguments = dict[str, Argument]  # buffers and numbers, by the names that launches give them

_uses = count()


class _Built:
    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.last_use = arguments, next(_uses)
        self.size = sum(value.size for value in arguments.values() if isinstance(value, Buffer))


class Resident:
    """The points, and the layouts built from them: panels, codes and trees.

    A layout stays for later searches until the limit forces it out, the least recently used
    first. Threads may share it, and wait only for a layout that is being built.
    """

    def __init__(self, device: Device, points: Floats, codings: "Codings | None" = None) -> None:
        self.device, self.points, self._codings = device, points, codings
        self._limit = sys.maxsize
        self._layouts: dict[object, _Built] = {}
        self._building = new_lock()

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
        return self.points.nbytes + sum(built.size for built in self._layouts.copy().values())

    def stats(self, queries: Floats) -> DataStats:
        from knn.plan.sample import SampleStats

        return SampleStats(self.points, queries, self.codings)

    def holds(self, layout: Layout) -> bool:
        return layout.key in self._layouts

    def get(self, layout: Layout, build: Callable[[], Arguments]) -> Arguments:
        """A layout, which is built if it is not here."""
        if (built := self._layouts.get(key := layout.key)) is None:
            with self._building:
                if (built := self._layouts.get(key)) is None:
                    self._evict(self._limit - layout.size(len(self.points)), keeping=0)
                    built = self._layouts[key] = _Built(build())
        built.last_use = next(_uses)
        return built.arguments

    def drop(self, layout: Layout) -> None:
        self._layouts.pop(layout.key, None)

    def limit_to(self, size: int) -> None:
        """From now on holds at most `size` bytes, or else one layout alone."""
        self._limit = size
        self._evict(size, keeping=1)

    def _evict(self, size: int, keeping: int) -> None:
        while len(held := self._layouts.copy()) > keeping and self.size > size:
            self._layouts.pop(min(held, key=lambda key: held[key].last_use), None)
