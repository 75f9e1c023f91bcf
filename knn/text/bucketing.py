"""Groups sentences of similar length into batches."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Longs
from knn.errors import InputError
from knn.limits import whole_number

MAX_LENGTH = 2**31 - 1  # so that a strip and a length fit one 64-bit key, with room for padding

Lengths = ArrayLike | Iterable[int] | Iterable[Sequence[int]]


def bucketed_batch_indices(
    sentence_length: Lengths, batch_size: int, max_pad_len: int, seed: int | None = None
) -> list[list[int]]:
    """Shuffled batches of indices, in which no sentence needs more than `max_pad_len` padding.

    `sentence_length` holds a length, or a (source length, target length) pair, per sentence.
    Plain lengths get the fewest batches possible. Pairs never get more than from a grid of
    buckets `max_pad_len + 1` wide that starts at 0, at 1 or at the shortest sentence.
    """
    lengths = _checked(sentence_length)
    size = min(whole_number(batch_size, "batch_size", 1), len(lengths))
    padding = min(whole_number(max_pad_len, "max_pad_len", 0), MAX_LENGTH)
    random = np.random.default_rng(None if seed is None else whole_number(seed, "seed", 0))
    if not len(lengths):
        return []

    keys = lengths if lengths.ndim == 1 else _keys_of_pairs(lengths, size, padding)
    shuffled = random.permutation(len(lengths))  # so that equally long sentences mix
    order = shuffled[np.argsort(keys[shuffled], kind="stable")]
    sizes = _fewest(keys[order], size, padding)
    members, ends = order.tolist(), sizes.cumsum()
    bounds = random.permutation(np.column_stack([ends - sizes, ends]))
    return [members[start:end] for start, end in bounds.tolist()]


def _fewest(keys: Longs, size: int, padding: int) -> Longs:
    """The sizes of the fewest batches in which sorted keys differ by `padding` at most.

    Greedy filling is optimal. Some batch holds the smallest key, and whatever it holds in place of
    the next smallest keys can swap places with them.
    """
    fitting = np.searchsorted(keys, keys + padding, side="right") - np.arange(len(keys))
    size_from = np.minimum(fitting, size).tolist()
    sizes, start = [], 0
    while start < len(size_from):
        sizes.append(size_from[start])
        start += size_from[start]
    return np.array(sizes, np.int64)


def _keys_of_pairs(lengths: Longs, size: int, padding: int) -> Longs:
    """Gives each pair of lengths one key: a strip of one side, above the other side's length.

    It takes the best of a few cuts into strips. Each strip gets the fewest batches possible, so a
    grid cannot do better.
    """
    width = padding + 1

    def keys(side: int, origin: int) -> Longs:
        return ((lengths[:, side] - origin) // width << 32) + lengths[:, 1 - side]

    cuts = [
        (side, origin)
        for side in (0, 1)
        for origin in sorted({0, 1 % width, int(lengths[:, side].min()) % width, width // 2})
    ]
    best = min(cuts, key=lambda cut: len(_fewest(np.sort(keys(*cut)), size, padding)))
    return keys(*best)


def _checked(sentence_length: Lengths) -> Longs:
    wanted = "sentence_length must hold a length, or a pair of lengths, for each sentence"
    if isinstance(sentence_length, Iterator):
        sentence_length = list(sentence_length)
    try:
        lengths = np.asarray(sentence_length)
    except ValueError as error:
        raise InputError(wanted) from error
    if lengths.ndim == 0 or lengths.shape[1:] not in ((), (2,)):
        raise InputError(wanted)
    if lengths.size and (
        lengths.dtype.kind not in "iu" or lengths.min() < 0 or lengths.max() > MAX_LENGTH
    ):
        raise InputError(f"sentence lengths must be whole numbers from 0 to {MAX_LENGTH:,}")
    return lengths.astype(np.int64)
