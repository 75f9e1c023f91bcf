"""Radius search as a few k-nearest searches, so that every kernel and all pruning serve it.

A query is finished once its k-th nearest lies outside the radius. The rest are searched again
with a larger k. Beyond the first round, k is at most GROWTH times what a query finds.
"""

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Floats, Keys, Longs
from knn.errors import InputError
from knn.runtime.keys import rows_of, values_of
from knn.runtime.memory import require_memory
from knn.search.engine import Engine
from knn.search.scale import DistanceOverflowError

FIRST_K = 16
GROWTH = 4  # each k is a kernel to compile, so there are few of them
BYTES_PER_NEIGHBOUR = 28  # two copies of its key, its distance and its row


def search_radius(
    engine: Engine, queries: Floats | None, radius: ArrayLike
) -> tuple[Floats, Longs, Longs]:
    """Distances, rows and offsets. Without queries, each point's neighbours among the others."""
    asked = engine.points[:] if queries is None else queries
    engine.checked_k(asked, 1)
    limits = engine.metric.limits(_radii(radius, len(asked)), engine.exponent)
    limits = np.broadcast_to(limits, len(asked))

    counts = np.zeros(len(asked), np.int64)
    pieces: list[tuple[Longs, Keys]] = []  # finished queries, and their keys end to end
    pending, k, total = np.arange(len(asked)), FIRST_K, 0
    while len(pending):
        k, finished = min(k, len(engine.points)), np.zeros(len(pending), bool)
        try:
            for place, keys in engine.batches(asked[pending], k):
                numbers = pending[place]
                inside = values_of(keys) <= limits[numbers, None]
                finished[place] = done = ~inside[:, -1] | (k == len(engine.points))
                inside[~done] = False
                if queries is None:
                    inside &= rows_of(keys) != numbers[:, None]
                counts[numbers] = inside.sum(axis=1)
                pieces.append((numbers[done], keys[inside]))
                total += len(pieces[-1][1])
                require_memory(BYTES_PER_NEIGHBOUR * total, "the result")
        except DistanceOverflowError as error:
            raise DistanceOverflowError.of(int(pending[error.query])) from None
        pending = pending[~finished]
        require_memory(BYTES_PER_NEIGHBOUR * (total + k * len(pending)), "the result")
        k *= GROWTH

    offsets = np.concatenate([[0], counts.cumsum()])
    found = np.empty(total, np.int64)
    while pieces:
        numbers, keys = pieces.pop()
        shifts = offsets[numbers + 1] - counts[numbers].cumsum()
        found[np.arange(len(keys)) + shifts.repeat(counts[numbers])] = keys
    return np.ascontiguousarray(engine.distances(found)), rows_of(found).astype(np.int64), offsets


def _radii(radius: ArrayLike, count: int) -> Floats:
    """One radius, or one for each query, rounded as the distances are."""
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or not (radii >= 0).all():
        raise InputError("a radius must be a number that is not negative")
    if radii.shape not in ((), (count,)):
        raise InputError(f"there must be one radius, or one for each of the {count:,} queries")
    with np.errstate(over="ignore", under="ignore"):
        return radii.astype(np.float32).reshape(-1)
