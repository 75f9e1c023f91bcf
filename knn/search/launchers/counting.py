"""Counts the points within a limit with a kernel that can only list the nearest."""

from dataclasses import replace

import numpy as np

from codegen.family import Kernel
from knn.arrays import Keys
from knn.plan.batch import Batch, Wanted
from knn.plan.budget import even_parts
from knn.runtime.keys import HIGHEST_ROW, NO_NEIGHBOUR
from knn.search import launchers
from knn.search.resident import Resident

GROWTH = 4  # of a list that was filled


def by_lists(kernel: Kernel, resident: Resident, batch: Batch) -> Keys:
    """A column of counts. It holds no more keys at a time than the batch's k allows for."""
    q, k, n = len(batch.queries), batch.shape.k, len(resident.points)
    room, counts, pending = q * k, np.zeros((q, 1), np.int64), np.arange(q)
    assert batch.to_beat is not None
    edges = (batch.to_beat | HIGHEST_ROW)[:, None]
    beyond = np.minimum(batch.to_beat, NO_NEIGHBOUR - (1 << 32)) + (1 << 32)  # by one bit
    plain = batch._replace(advance=float, to_beat=beyond, wanted=Wanted.NEAREST)
    while len(pending):
        variant = kernel.general(replace(batch.shape, k=k), resident.device.target)
        for first, last in even_parts(0, len(pending), max(1, room // k)):
            keys = launchers.search(variant, resident, plain.part(some := pending[first:last]))
            counts[some, 0] = (keys < edges[some]).sum(axis=1)
        pending, k = pending[(counts[pending, 0] == k) & (k < n)], min(GROWTH * k, n)
    batch.advance(q)
    return counts
