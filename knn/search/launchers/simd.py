"""Launches the CPU's brute force."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.families.simd import Simd
from codegen.shape import ceil_div, clamp
from knn.arrays import Floats, Keys, aligned_empty
from knn.runtime.keys import merge
from knn.search.launchers.run import Run

FEWEST_POINTS_PER_CORE = 4096


def search(run: Run[Simd], queries: Floats) -> Keys:
    device, q, per_item = run.device, len(queries), run.variant.queries_per_item
    most_shares = run.n // max(FEWEST_POINTS_PER_CORE, run.k)
    shares = clamp(device.cores // ceil_div(q, per_item), 1, most_shares)
    keys = aligned_empty((shares, q, run.k), np.int64)
    panels, result = device.upload(in_panels(queries, run.variant.query_panel)), device.output(keys)
    fillers = run.fillers(q)
    for first, last in run.paced(q, per_item * device.cores):
        run.launch(
            "search", points=run.resident.buffer, shares=shares, span=ceil_div(run.n, shares),
            query_panels=panels, q=q, first=first, last=last, fillers=fillers, keys=result,
        )  # fmt: skip
    device.download(keys, result)
    return keys[0] if shares == 1 and run.variant.sorts else merge(list(keys), run.k)


def in_panels(rows: NDArray[Any], size: int) -> NDArray[Any]:
    """Rows as [panel][column][row in panel], so that a vector holds one column. Padded with 0."""
    whole, rest = divmod(len(rows), size)
    panels = aligned_empty((whole + bool(rest), rows.shape[1], size), rows.dtype)
    panels[:whole] = rows[: whole * size].reshape(whole, size, rows.shape[1]).transpose(0, 2, 1)
    if rest:
        panels[whole, :, :rest] = rows[-rest:].T
        panels[whole, :, rest:] = 0
    return panels
