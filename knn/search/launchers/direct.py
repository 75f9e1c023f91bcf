"""Launches the kernels that read the points and the queries in place."""

import numpy as np

from codegen.families.direct import Direct
from knn.arrays import Floats, Keys, aligned_empty
from knn.search.launchers.run import BoundSearch, Run

# A work-item is slow on its own, so a launch gives it only so many coordinates and keys to read.
READS_PER_LAUNCH = {"cpu": 1 << 22, "gpu": 1 << 19}
QUEUED_GROUPS = 8  # work-groups for each core, in one launch


def search(run: Run[Direct], queries: Floats) -> Keys:
    device, keys = run.device, aligned_empty((len(queries), run.k), np.int64)
    buffers = {"queries": device.upload(queries), "keys": device.output(keys)}
    buffers["fillers"] = run.sentinels(len(queries))
    span = _span(run)
    for first, last in run.paced(len(queries), run.variant.group * QUEUED_GROUPS * run.cores):
        for begin in range(0, run.n, span):
            ranges = {"begin": begin, "end": min(begin + span, run.n), "first": first, "last": last}
            run.launch("search", points=run.points, **ranges, **buffers)
            device.wait()
    device.download(keys, buffers["keys"])
    return keys


def bind(run: Run[Direct], most: int) -> BoundSearch | None:
    if run.n > _span(run):
        return None
    return run.bind(most, 1, points=run.points, begin=0, end=run.n, fillers=run.sentinels(most))


def _span(run: Run[Direct]) -> int:
    return max(1, READS_PER_LAUNCH[run.device.target.kind] // (run.d * run.cost + run.k))
