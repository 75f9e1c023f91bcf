"""Launches the GPU kernels that mark candidates, and the merges that follow them.

The points pass in stages. `mark` holds a stage against each query's k-th distance so far, and
`merge` enters the marked points into the lists. The points come in a scattered order, so
those seen are a fair sample: a stage as long as all before it marks about k for each query.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

from codegen.panels import Marking
from codegen.shape import ceil_div, clamp, round_up
from knn.runtime.device import Argument, Buffer
from knn.search.driver import golden_stride
from knn.search.drivers.batches import Batch, BatchDriver, Step
from knn.search.drivers.panels import PanelDriver

M = TypeVar("M", bound=Marking)

LARGEST_BATCH = 8192
MARK_BYTES = 32 << 20
WORD = 64  # marks that `merge` reads at once
WARP = 32  # `merge` measures this many candidates as quickly as one


class StagedDriver(BatchDriver[M]):
    @cached_property
    def stride(self) -> int:
        """The step between the rows of successive points."""
        return golden_stride(len(self.points))

    @abstractmethod
    def operands(self, kernel: M, batch: Batch) -> tuple[Buffer, tuple[Argument, ...]]:
        """The points as they came, and the first arguments of `mark`."""

    def largest_batch(self, kernel: M) -> int:
        shortest_stage = kernel.point_panel * kernel.shape.d
        return clamp(self.longest_launch // shortest_stage, 1, LARGEST_BATCH)

    def scratch_bytes(self, kernel: M, size: int) -> int:
        return min(self._mark_bytes(kernel), size * round_up(len(self.points), _unit(kernel)) // 8)

    def launches(self, kernel: M, batch: Batch, scratch: Buffer) -> Iterator[Step]:
        device, n, merge = self.device, len(self.points), kernel.merge
        rows, operands = self.operands(kernel, batch)
        panels = ceil_div(batch.size, kernel.query_panel)
        for begin, end, work in self._stages(kernel, panels * kernel.query_panel):
            pitch = round_up(end - begin, _unit(kernel))
            if begin >= kernel.shape.k:
                tiles = ceil_div(end - begin, kernel.point_panel)
                device.launch(
                    kernel, "mark", (tiles * kernel.group, panels), (kernel.group, 1),
                    *operands, begin, batch.size, batch.keys, scratch, pitch,
                )  # fmt: skip
            merged = device.launch(
                merge, "merge", (batch.size * merge.group,), (merge.group,),
                rows, n, self.stride, begin, end, batch.rows, scratch, pitch, batch.keys,
            )  # fmt: skip
            yield Step(merged, work)

    def _stages(self, kernel: M, size: int) -> Iterator[tuple[int, int, int]]:
        """The places where each stage begins and ends, and its work, for `size` queries."""
        n, d, k, unit = len(self.points), kernel.shape.d, kernel.shape.k, _unit(kernel)
        room = 8 * self._mark_bytes(kernel) // size // unit * unit
        begin = 0
        while begin < n:
            wanted = k - begin if begin < k else begin * clamp(WARP // k, 1, 4)
            # One point in begin / k is marked, and then helps to move a list of k.
            work_per_point = size * (d + k * k // max(begin, k))
            span = clamp(self.longest_launch // work_per_point, 1, min(wanted, room))
            end = min(begin + round_up(span, kernel.point_panel), n)
            yield begin, end, (end - begin) * work_per_point
            begin = end

    def _mark_bytes(self, kernel: M) -> int:
        least = round_up(LARGEST_BATCH, kernel.query_panel) * _unit(kernel) // 8
        return max(least, min(MARK_BYTES, self.device.memory // 32))


class SieveDriver(PanelDriver[Marking], StagedDriver[Marking]):
    def operands(self, kernel: Marking, batch: Batch) -> tuple[Buffer, tuple[Argument, ...]]:
        return self.rows, (self.point_panels(kernel, self.stride), *batch.prepared)


def _unit(kernel: Marking) -> int:
    """A query's marks are whole tiles for `mark`, and whole words for `merge`."""
    return max(WORD, kernel.point_panel)
