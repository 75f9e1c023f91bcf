"""Lays points and queries out in panels of floats, on the device."""

from functools import cached_property

import numpy as np

from codegen.shape import round_up
from knn.arrays import Floats
from knn.runtime.device import Buffer
from knn.search.drivers.batches import Batch, BatchDriver, P
from knn.search.scale import SAMPLE, sample_rows


class PanelDriver(BatchDriver[P]):
    _arranged: tuple[tuple[str, int, int], Buffer] | None = None

    @cached_property
    def rows(self) -> Buffer:
        """The points as they came."""
        return self.device.upload(self.points)

    def point_panels(self, kernel: P, stride: int) -> Buffer:
        """The points, with a step of `stride` between the rows at successive places."""
        layout = kernel.template, kernel.height, kernel.point_panel
        if self._arranged is None or self._arranged[0] != layout:
            self._arranged = None  # frees the old layout first
            panels = self._arrange(kernel, self.rows, len(self.points), stride, kernel.point_panel)
            self._arranged = layout, panels
        return self._arranged[1]

    def bring(self, kernel: P, queries: Floats, keys: Buffer) -> Batch:
        rows = self.device.upload(queries)
        panels = self._arrange(kernel, rows, len(queries), 1, kernel.query_panel)
        return Batch(len(queries), keys, rows, (panels,))

    def _arrange(self, kernel: P, rows: Buffer, count: int, stride: int, width: int) -> Buffer:
        places = round_up(count, width)
        panels = self.device.empty(4 * kernel.height * places)
        self.device.launch(
            kernel, "arrange", (places,), (kernel.group,),
            rows, count, stride, self._centre if kernel.centred else width, panels,
        )  # fmt: skip
        return panels

    @cached_property
    def _centre(self) -> Buffer:
        """The columns' medians in a sample. Any centre is correct; outliers leave this alone."""
        sample = self.points[sample_rows(len(self.points), SAMPLE)]
        return self.device.upload(np.sort(sample, axis=0)[len(sample) // 2].copy())
