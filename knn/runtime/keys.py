"""Neighbours as kernels give them: the bits of the formula's value above the training row.

Integer order is then the contract's order, so merging is sorting.
"""

import sys
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Doubles, Floats, Integers, Keys, Longs, each_piece

NO_NEIGHBOUR = np.int64(2**63 - 1)  # an empty place in a list. Its value is NaN, and its row -1
HIGHEST_ROW = 2**31 - 1  # of a filler, which is as far as a limit and behind every point there
GAVE_UP = -1  # as a first key: the query has defeated the kernel's bound
FEW_KEYS = 2048  # are sorted sooner than it is found out which need it
_HIGH = int(sys.byteorder == "little")


def pack(values: Floats, rows: Integers) -> Keys:
    return values.view(np.int32).astype(np.int64) << 32 | rows


def values_of(keys: Keys) -> Floats:
    """The formula's values: squared distances, for the Euclidean metric. A view."""
    return keys.view(np.float32)[..., _HIGH::2]


def rows_of(keys: Keys) -> NDArray[np.int32]:
    """The training rows. A view."""
    return keys.view(np.int32)[..., 1 - _HIGH :: 2]


def padded(keys: Keys, k: int) -> Keys:
    """With empty places added up to k."""
    if keys.shape[1] == k:
        return keys
    return np.hstack([keys, np.full((len(keys), k - keys.shape[1]), NO_NEIGHBOUR)])


def in_order(keys: Keys) -> Keys:
    """Sorts each query's keys where they lie."""
    each_piece(lambda piece: keys[piece].sort(), len(keys), keys.shape[1], passes=12)
    return keys


def sort_lists(values: Doubles, rows: Longs) -> None:
    """Orders lists that are not packed by value, and then by row, with NaN last. Most are so."""
    is_rising = (values[:, :-1] < values[:, 1:]) | np.isnan(values[:, 1:])
    if not is_rising.all():
        lists = np.flatnonzero(np.einsum("ij->i", ~is_rising))
        order = np.lexsort((rows[lists], values[lists]))
        values[lists] = np.take_along_axis(values[lists], order, 1)
        rows[lists] = np.take_along_axis(rows[lists], order, 1)


def merge(parts: Sequence[Keys], k: int) -> Keys:
    """Each query's k nearest, in order, among its neighbours from separate sets of points."""
    keys = np.concatenate(parts, axis=1)
    keys.sort(axis=1)
    return np.ascontiguousarray(keys[:, :k])


def merge_into(best: Keys, found: Keys, k: int) -> Keys:
    """The `merge` of two sorted parts. It may change the first, and skips the lists that stay."""
    if best.shape[1] < k or best.size < FEW_KEYS:
        return merge([best, found], k)
    changed = np.flatnonzero(found[:, 0] < best[:, -1])
    best[changed] = merge([best.take(changed, axis=0), found.take(changed, axis=0)], k)
    return best


def merged(parts: Iterable[Keys], k: int) -> Keys:
    """The `merge` of sorted parts that come one by one. Only two are held at a time."""
    rest = iter(parts)
    best = next(rest)
    for part in rest:
        best = merge_into(best, part, k)
    return best
