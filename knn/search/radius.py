"""Radius search as a few k-nearest searches, so that every kernel and all pruning serve it.

A query is finished once its k-th nearest lies outside the radius. The rest are searched again
with a larger k. Beyond the first round, k is at most GROWTH times what a query finds.
"""

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Doubles, Floats, Longs, Values
from knn.errors import InputError
from knn.metrics import to_24_bits
from knn.runtime.memory import require_memory
from knn.search.exact import ExactSearch, Neighbours

FIRST_K = 16
GROWTH = 4
BYTES_PER_NEIGHBOUR = 28  # two copies of its distance and its row


def search_radius(
    search: ExactSearch, queries: Values | None, radius: ArrayLike
) -> tuple[Floats, Longs, Longs]:
    """Distances, rows and offsets. Without queries, each point's neighbours among the others."""
    asked, n = search.points[:] if queries is None else queries, len(search.points)
    search.checked_k(asked, 1)
    radii = np.broadcast_to(_radii(radius, len(asked)), len(asked))

    counts = np.zeros(len(asked), np.int64)
    pieces: list[tuple[Longs, Neighbours]] = []  # finished queries, and their lists end to end
    pending, k, total = np.arange(len(asked)), FIRST_K, 0
    while len(pending):
        k, finished = min(k, n), np.zeros(len(pending), bool)
        for place, found in search.batches(asked[pending], k):
            numbers = pending[place]
            inside = found.distances <= radii[numbers, None]
            finished[place] = done = ~inside[:, -1] | (k == n)
            inside[~done] = False
            if queries is None:
                inside &= found.rows != numbers[:, None]
            counts[numbers] = inside.sum(axis=1)
            pieces.append((numbers[done], Neighbours(found.distances[inside], found.rows[inside])))
            total += len(pieces[-1][1].rows)
            require_memory(BYTES_PER_NEIGHBOUR * total, "the result")
        pending = pending[~finished]
        require_memory(BYTES_PER_NEIGHBOUR * (total + k * len(pending)), "the result")
        k *= GROWTH

    offsets = np.concatenate([[0], counts.cumsum()])
    distances, rows = np.empty(total, np.float32), np.empty(total, np.int64)
    while pieces:
        numbers, found = pieces.pop()
        shifts = offsets[numbers + 1] - counts[numbers].cumsum()
        places = np.arange(len(found.rows)) + shifts.repeat(counts[numbers])
        distances[places], rows[places] = found.single_distances, found.rows
    return distances, rows, offsets


def _radii(radius: ArrayLike, count: int) -> Doubles:
    """One radius, or one for each query, rounded as the distances are."""
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or not (radii >= 0).all():
        raise InputError("a radius must be a number that is not negative")
    if radii.shape not in ((), (count,)):
        raise InputError(f"there must be one radius, or one for each of the {count:,} queries")
    return to_24_bits(radii.astype(np.float64).reshape(-1))
