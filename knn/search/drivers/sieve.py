"""Launches the GPU kernels that mark candidates, and the merges that follow them.

The points pass in stages. `mark` holds a stage against each query's k-th distance so far, and
`merge` enters the marked points into the lists. The points come in a scattered order, so
those seen are a fair sample: a stage as long as all before it marks about k for each query.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import count

from codegen.panels import Marking
from codegen.shape import ceil_div, clamp, round_up
from knn.runtime.device import Buffer
from knn.search.drivers.panels import Batch, PanelDriver

LARGEST_BATCH = 8192
MARK_BYTES = 32 << 20
WORD = 64  # marks that `merge` reads at once
WARP = 32  # `merge` measures this many candidates as quickly as one
GOLDEN = (math.sqrt(5) - 1) / 2


class SieveDriver(PanelDriver[Marking]):
    @cached_property
    def stride(self) -> int:
        """Steps of the golden section spread evenly, however the rows are sorted."""
        n = len(self.points)
        return next(step for step in count(int(n * GOLDEN)) if math.gcd(step, n) == 1)

    def largest_batch(self, kernel: Marking) -> int:
        shortest_stage = kernel.point_panel * kernel.shape.d
        return clamp(self.longest_launch // shortest_stage, 1, LARGEST_BATCH)

    def scratch_bytes(self, kernel: Marking, size: int) -> int:
        return min(self._mark_bytes(kernel), size * round_up(len(self.points), _unit(kernel)) // 8)

    def launches(
        self, kernel: Marking, points: Buffer, batch: Batch, scratch: Buffer
    ) -> Iterator[int]:
        device, n, merge = self.device, len(self.points), kernel.merge
        panels = ceil_div(batch.size, kernel.query_panel)
        for begin, end, work in self._stages(kernel, panels * kernel.query_panel):
            pitch = round_up(end - begin, _unit(kernel))
            if begin >= kernel.shape.k:
                tiles = ceil_div(end - begin, kernel.point_panel)
                device.launch(
                    kernel, "mark", (tiles * kernel.group, panels), (kernel.group, 1),
                    points, begin, batch.panels, batch.size, batch.keys, scratch, pitch,
                )  # fmt: skip
            device.launch(
                merge, "merge", (batch.size * merge.group,), (merge.group,),
                self.rows, n, self.stride, begin, end, batch.rows, scratch, pitch, batch.keys,
            )  # fmt: skip
            yield work

    def _stages(self, kernel: Marking, size: int) -> Iterator[tuple[int, int, int]]:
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

    def _mark_bytes(self, kernel: Marking) -> int:
        least = round_up(LARGEST_BATCH, kernel.query_panel) * _unit(kernel) // 8
        return max(least, min(MARK_BYTES, self.device.memory // 32))


def _unit(kernel: Marking) -> int:
    """A query's marks are whole tiles for `mark`, and whole words for `merge`."""
    return max(WORD, kernel.point_panel)
