"""Launches the GPU kernels that keep their neighbours in registers."""

from collections.abc import Iterator

from codegen.scan import Scan
from codegen.shape import ceil_div, clamp, round_up
from knn.runtime.device import Buffer
from knn.search.drivers.batches import Batch, Step
from knn.search.drivers.panels import PanelDriver

GROUPS_PER_CORE = 4  # about as many as have room for their registers
# A share starts with empty lists, so a short one would do little but insert.
POINTS_PER_NEIGHBOUR = 128


class ScanDriver(PanelDriver[Scan]):
    @property
    def _full(self) -> int:
        """The work-groups that fill the device."""
        return GROUPS_PER_CORE * self.device.cores

    def largest_batch(self, kernel: Scan) -> int:
        return self._full * kernel.query_panel

    def scratch_bytes(self, kernel: Scan, size: int) -> int:
        return 8 * kernel.shape.k * self.largest_batch(kernel)  # shares never overfill the device

    def launches(self, kernel: Scan, batch: Batch, scratch: Buffer) -> Iterator[Step]:
        n, (d, k) = len(self.points), (kernel.shape.d, kernel.shape.k)
        points = self.point_panels(kernel, stride=1)
        panels = ceil_div(batch.size, kernel.query_panel)
        most_shares = n // max(POINTS_PER_NEIGHBOUR * k, kernel.tile) if kernel.split else 1
        shares = clamp(self._full // panels, 1, most_shares)
        # A work-group is no faster for having the device to itself, and any point may be inserted.
        work_per_point = self.largest_batch(kernel) * (d + k)
        span = clamp(self.longest_launch // work_per_point, 1, ceil_div(n, shares))
        span = round_up(span, kernel.tile)
        for begin in range(0, n, span * shares):
            searched = self.device.launch(
                kernel, "search", (panels * kernel.group, shares), (kernel.group, 1),
                points, begin, min(begin + span * shares, n), span, *batch.prepared, scratch,
            )  # fmt: skip
            yield Step(searched, span * work_per_point)
        merged = self.device.launch(
            kernel, "merge", (batch.size,), (kernel.group,), scratch, shares, batch.size, batch.keys
        )
        yield Step(merged, batch.size * shares * k)
