"""Owns all that a device holds for a block of points."""

import sys
from collections.abc import Callable
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from codegen.family import Family, Kernel
from codegen.planes import plane
from codegen.recipe import Layout
from codegen.shape import Shape
from knn.arrays import Floats, RowSource, converted
from knn.packed import PackedRows, raw_rows, storage_of
from knn.plan.batch import ResultMode
from knn.plan.planner import weighed_kernels
from knn.plan.tuned import preferred
from knn.runtime.device import Argument, Buffer, Device
from knn.stored import CodedSegment
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from knn.plan.quantisers import Quantisers
    from knn.plan.stats import CodedStats

Arguments = dict[str, Argument]  # buffers and numbers, by the names that launches give them

# Fewer points are converted by the host, which saves building a kernel for their type.
FEWEST_PACKED_VALUES = 1 << 16

_uses = count()


class Resident:
    """The points, and the layouts built from them: panels, codes and trees.

    A layout stays for later searches until the limit forces it out, the least recently used
    first. Threads may share it, and wait only for a layout that is being built.
    """

    def __init__(
        self, device: Device, points: RowSource, quantisers: "Quantisers | None" = None
    ) -> None:
        self.device, self.points, self._quantisers = device, _loaded(points, device), quantisers
        self.storage = storage_of(self.points)
        self._limit = sys.maxsize
        self._layouts: dict[object, Arguments] = {}
        self._last_uses: dict[object, int] = {}
        self._building = new_lock()

    @cached_property
    def buffer(self) -> Buffer:
        """The buffer that holds the points in their own element type."""
        return self.device.upload(raw_rows(self.points)[:])

    @cached_property
    def terms(self) -> Buffer | None:
        terms = self.points.terms if isinstance(self.points, PackedRows) else None
        return None if terms is None else self.device.upload(terms)

    def floats(self) -> Buffer:
        """Uploads a copy of the points in float32, which is not kept."""
        return self.device.upload(converted(self.points, np.asarray))

    @cached_property
    def quantisers(self) -> "Quantisers":
        from knn.plan.quantisers import Quantisers

        points = self.points
        return self._quantisers or Quantisers(lambda: points)

    @property
    def size(self) -> int:
        """The bytes of the points and all their layouts."""
        values = (value for built in self._layouts.copy().values() for value in built.values())
        return self.points.nbytes + sum(each.size for each in values if isinstance(each, Buffer))

    def stats(self, queries: Floats) -> "CodedStats":
        from knn.plan.stats import CodedStats

        return CodedStats(self.points, queries, self.quantisers)

    def fit(self, variant: Family, queries: Floats) -> Family:
        """Adapts a variant to these points' storage and codes."""
        stats = partial(self.stats, queries)
        return variant.fitted(self.storage, lambda dot: self.quantisers.fitted(dot, stats))

    def kernels(self, shape: Shape, mode: ResultMode) -> dict[Kernel, float]:
        """Finds the kernels that the planner weighs, and whose layouts are built in either tier.

        With each comes the share that is built: 1, or a half if it has only the one that it shares.
        """
        device, built = self.device, dict[Kernel, float]()
        for kernel in weighed_kernels(shape, device, mode) if self._layouts else ():
            variants = preferred(kernel, shape, device), kernel.general(shape, device.target)
            if any(self.holds(layout) for variant in variants for layout in variant.layouts):
                built[kernel] = 1
            elif self.holds(variants[0].recipe.shared):
                built[kernel] = 0.5
        return built

    def runs(self, variant: Family) -> bool:
        """Whether all the layouts that a variant needs are built."""
        layouts = variant.recipe.layout, variant.recipe.shared
        return all(self.holds(layout) for layout in layouts if layout.buffers)

    def holds(self, layout: Layout) -> bool:
        return layout.key in self._layouts

    def get(self, layout: Layout, build: Callable[[], Arguments]) -> Arguments:
        """Returns a layout, and builds it first if it is not here."""
        self._last_uses[key := layout.key] = next(_uses)
        if (built := self._layouts.get(key)) is None:
            with self._building:
                if (built := self._layouts.get(key)) is None:
                    for other, held in self._layouts.copy().items():
                        if any(name in held for name in layout.replaces):
                            self._layouts.pop(other, None)
                    self._evict(self._limit - layout.size(len(self.points)), keeping=0)
                    built = self._layouts[key] = build()
        return built

    def adopt(self, saved: CodedSegment) -> None:
        """Takes a saved index's codes as the high plane of the sweeps."""
        upload = self.device.upload
        arguments: Arguments = {"centre": upload(saved.centre), "high": upload(saved.plane[:])}
        self.get(plane("high", len(saved.centre)), lambda: arguments)

    def drop(self, layout: Layout) -> None:
        self._layouts.pop(layout.key, None)

    def limit_to(self, size: int) -> None:
        """Limits what it holds to `size` bytes, but always keeps at least one layout."""
        self._limit = size
        self._evict(size, keeping=1)

    def _evict(self, size: int, keeping: int) -> None:
        while len(held := self._layouts.copy()) > keeping and self.size > size:
            self._layouts.pop(min(held, key=self._last_uses.__getitem__), None)


def _loaded(points: RowSource, device: Device) -> Floats | PackedRows:
    if not isinstance(points, PackedRows) or len(points) * points.shape[1] < FEWEST_PACKED_VALUES:
        return points[:]
    return points.loaded(device.max_buffer if device.shares_memory else 0)
