"""Labels of any kind as small numbers, in the order that breaks a tied vote."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Labels

GOLDEN = np.uint32(0x9E3779B1)  # a multiplier that scatters well
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)


def encode(labels: NDArray[Any]) -> tuple[NDArray[Any], Labels]:
    """The distinct labels in order, and each label's place among them.

    This is `np.unique` without a sort of all the rows, which can take longer than the whole search.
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

    twins = _twins(labels)
    few = np.flatnonzero(twins == np.arange(len(labels)))
    codes = np.empty(len(labels), np.int32)
    classes, codes[few] = np.unique(labels[few], return_inverse=True)
    return classes, codes.take(twins)


def encode_spellings(labels: Sequence[str]) -> tuple[list[str], Labels]:
    """As `encode`, for labels from a text file. If all are numbers, 9 comes before 10.

    Unicode's composed and decomposed spellings are one label, written composed if it ever is.
    """

    def in_order(distinct: set[str]) -> list[str]:
        names = sorted(distinct)
        return sorted(names, key=Decimal) if all(map(NUMBER.fullmatch, names)) else names

    composed = [unicodedata.normalize("NFC", label) for label in labels]
    spellings = dict(zip(composed, labels, strict=True))
    spellings |= {label: label for label in labels if label in spellings}
    names, codes = _by_hashing(composed, in_order)
    return [spellings[name] for name in names], codes


def _by_hashing(
    labels: Sequence[Any], in_order: Callable[[set[Any]], list[Any]]
) -> tuple[list[Any], Labels]:
    places = {label: place for place, label in enumerate(in_order(set(labels)))}
    return list(places), np.fromiter(map(places.__getitem__, labels), np.int32, len(labels))


def _twins(labels: NDArray[Any]) -> NDArray[np.intp]:
    """For each row, one with an equal label: the owner of its slot in a hash table, or itself."""
    rows, bits = np.arange(len(labels)), min(len(labels).bit_length(), 20)
    words = np.ascontiguousarray(labels).view(f"u{math.gcd(labels.itemsize, 4)}")
    words = words.reshape(len(labels), -1)
    factors = np.full(words.shape[1], GOLDEN).cumprod(dtype=np.uint32)
    hashes = np.einsum("ij,j->i", words, factors)
    slots = (hashes ^ hashes >> 16) * GOLDEN >> 32 - bits
    owners = np.empty(1 << bits, np.intp)
    owners[slots] = rows
    twins = owners.take(slots)
    return np.where(labels.take(twins) == labels, twins, rows)
