"""Keys: neighbours as kernels return them, with a distance's bits above a training row's.

The distance is the float32 value of the metric's formula, such as the squared distance. Keys
compare as integers by distance and then by row, so lists of them are merged by sorting.
"""

import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Doubles, Floats, Integers, Keys, Longs, each_piece

NO_NEIGHBOUR = np.int64(2**63 - 1)  # an empty place in a list. Its value is NaN, and its row -1
HIGHEST_ROW = 2**31 - 1  # a sentinel's row, so that it sorts after every point at its distance
GAVE_UP = -1  # as a query's first key: the kernel's bound did not help, and it stopped searching
FEW_KEYS = 2048  # up to here, sorting all lists is faster than finding those that change
_HIGH = int(sys.byteorder == "little")


def pack(values: Floats, rows: Integers) -> Keys:
    return values.view(np.int32).astype(np.int64) << 32 | rows


def values_of(keys: Keys) -> Floats:
    """A view of the keys' distances, which are squared under the Euclidean metric."""
    return keys.view(np.float32)[..., _HIGH::2]


def rows_of(keys: Keys) -> NDArray[np.int32]:
    """A view of the keys' training rows."""
    return keys.view(np.int32)[..., 1 - _HIGH :: 2]


def in_order(keys: Keys) -> Keys:
    """Sorts each query's keys in place, and returns them."""
    each_piece(lambda piece: keys[piece].sort(), len(keys), keys.shape[1], passes=12)
    return keys


def sort_lists(values: Doubles, rows: Longs) -> None:
    """Sorts unpacked lists in place, by value and then row, with NaN last. Skips sorted ones."""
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
    """Merges two sets of sorted lists like `merge`, but faster. It may overwrite `best`."""
    if best.shape[1] < k or best.size < FEW_KEYS:
        return merge([best, found], k)
    changed = np.flatnonzero(found[:, 0] < best[:, -1])
    best[changed] = merge([best.take(changed, axis=0), found.take(changed, axis=0)], k)
    return best
