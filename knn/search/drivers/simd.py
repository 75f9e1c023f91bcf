"""Launches the CPU's brute force."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.selection import stays_sorted
from codegen.shape import ceil_div, clamp
from codegen.simd import Simd
from knn.arrays import Floats, Keys, aligned_empty
from knn.runtime.device import Buffer
from knn.search.driver import Advance, Driver
from knn.search.keys import merge

SHORTEST_SHARE = 4096  # points; fewer are not worth a core of their own


class SimdDriver(Driver[Simd]):
    @cached_property
    def _points(self) -> Buffer:
        return self.device.upload(self.points)

    def search(self, kernel: Simd, queries: Floats, advance: Advance) -> Keys:
        device, n, q, k = self.device, len(self.points), len(queries), kernel.shape.k
        per_item = kernel.queries_per_item
        shares = clamp(device.cores // ceil_div(q, per_item), 1, n // max(SHORTEST_SHARE, k))
        keys = aligned_empty((shares, q, k), np.int64)
        source, result = device.upload(in_panels(queries, kernel.panel)), device.output(keys)
        for first, last in self.paced(q, per_item * device.cores, advance):
            device.launch(
                kernel, "search", (ceil_div(last - first, per_item), shares), (1, 1),
                self._points, n, ceil_div(n, shares), source, q, first, result,
            )  # fmt: skip
        device.download(keys, result)
        return keys[0] if shares == 1 and stays_sorted(k) else merge(list(keys), k)


def in_panels(rows: NDArray[Any], size: int) -> NDArray[Any]:
    """Rows as [panel][column][row in panel], so that a vector holds one column. Padded with 0."""
    whole, rest = divmod(len(rows), size)
    panels = aligned_empty((whole + bool(rest), rows.shape[1], size), rows.dtype)
    panels[:whole] = rows[: whole * size].reshape(whole, size, rows.shape[1]).transpose(0, 2, 1)
    if rest:
        panels[whole, :, :rest] = rows[-rest:].T
        panels[whole, :, rest:] = 0
    return panels
