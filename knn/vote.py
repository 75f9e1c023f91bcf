"""From neighbours to labels."""

import numpy as np

from knn.arrays import Integers


def vote(labels: Integers) -> Integers:
    """The most frequent label in each row. A tie goes to the smallest."""
    q, k = labels.shape
    if k == 1 or q == 0:
        return labels[:, 0]
    span = int(labels.max()) + 1
    if span <= 4 * k:  # a table of counts is about as small as the labels themselves
        cells = labels + np.arange(0, q * span, span)[:, None]
        counts = np.bincount(cells.ravel(), minlength=q * span).reshape(q, span)
        return np.asarray(counts.argmax(axis=1), labels.dtype)

    # In a sorted row, the winner is the first run to reach the greatest length.
    ordered = np.sort(labels, axis=1)
    place = np.arange(k, dtype=np.int32)
    starts = np.zeros((q, k), np.int32)
    np.multiply(ordered[:, 1:] != ordered[:, :-1], place[1:], out=starts[:, 1:])
    lengths = place - np.maximum.accumulate(starts, axis=1)
    winners: Integers = ordered[np.arange(q), lengths.argmax(axis=1)]
    return winners
