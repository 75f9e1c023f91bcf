"""Neighbours as kernels give them: the bits of the formula's value above the training row.

Integer order is then the contract's order, so merging is sorting.
"""

import sys
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Floats, Integers, Keys

_HIGH = int(sys.byteorder == "little")


def pack(values: Floats, rows: Integers) -> Keys:
    return values.view(np.int32).astype(np.int64) << 32 | rows


def values_of(keys: Keys) -> Floats:
    """The formula's values: squared distances, for the Euclidean metric. A view."""
    return keys.view(np.float32)[..., _HIGH::2]


def rows_of(keys: Keys) -> NDArray[np.int32]:
    """The training rows. A view."""
    return keys.view(np.int32)[..., 1 - _HIGH :: 2]


def merge(parts: Sequence[Keys], k: int) -> Keys:
    """Each query's k nearest, in order, among its neighbours from separate sets of points."""
    keys = np.concatenate(parts, axis=1)
    keys.sort(axis=1)
    return np.ascontiguousarray(keys[:, :k])


def merge_into(best: Keys, found: Keys, k: int) -> Keys:
    """The `merge` of two sorted parts. It may change the first, and skips the lists that stay."""
    if best.shape[1] < k:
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
