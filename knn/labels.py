"""Labels of any kind as small numbers, in the order that breaks a tied vote."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int32]

SAMPLE = 4096
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)


def encode(labels: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    """The distinct labels in order, and each label's place among them.

    This is `np.unique` without its sort, which can take longer than the whole search.
    """
    if labels.dtype == object:
        distinct, codes = _by_hashing(labels.tolist(), sorted)
        return np.fromiter(distinct, object, len(distinct)), codes
    if labels.dtype.kind in "iu" and int(labels.max()) - int(low := labels.min()) < len(labels):
        offsets = np.subtract(labels, low, dtype=np.intp, casting="unsafe")
        used = np.zeros(offsets.max() + 1, bool)
        used[offsets] = True
        classes = np.flatnonzero(used).astype(labels.dtype) + low
        places = used.cumsum(dtype=np.int32) - 1
        return classes, offsets.astype(np.int32) if used.all() else places.take(offsets)

    classes = np.unique(labels[:: max(1, len(labels) // SAMPLE)])
    codes = classes.searchsorted(labels).astype(np.int32)
    if (missed := classes.take(codes, mode="clip") != labels).any():
        classes = np.union1d(classes, labels[missed])
        codes = classes.searchsorted(labels).astype(np.int32)
    return classes, codes


def encode_spellings(labels: Sequence[str]) -> tuple[list[str], Codes]:
    """As `encode`, for labels from a text file. If all are numbers, 9 comes before 10."""

    def in_order(distinct: set[str]) -> list[str]:
        names = sorted(distinct)
        return sorted(names, key=Decimal) if all(map(NUMBER.fullmatch, names)) else names

    return _by_hashing(labels, in_order)


def _by_hashing(
    labels: Sequence[Any], in_order: Callable[[set[Any]], list[Any]]
) -> tuple[list[Any], Codes]:
    places = {label: place for place, label in enumerate(in_order(set(labels)))}
    return list(places), np.fromiter(map(places.__getitem__, labels), np.int32, len(labels))
