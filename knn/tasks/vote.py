"""Predicts from neighbours: a vote among their labels, or the mean of their values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Distances, Doubles, Integers

FEW_VOTERS = 20  # up to here, comparing all pairs is quicker than sorting
VOTES_AT_ONCE = 1 << 15  # so that the arrays stay in cache


def vote(labels: Integers, weights: Doubles | None = None) -> Integers:
    """Returns each row's label with the most votes, or weight. A tie goes to the smallest."""
    q, k = labels.shape
    if k == 1 or q == 0:
        return labels[:, 0]
    count = _by_pairs if k <= FEW_VOTERS else _by_sorting
    winners, step = np.empty(q, labels.dtype), max(1, VOTES_AT_ONCE // k)
    for first in range(0, q, step):
        part = slice(first, first + step)
        winners[part] = count(labels[part], None if weights is None else weights[part])
    return winners


def _by_pairs(labels: Integers, weights: Doubles | None) -> Integers:
    """Counts votes by comparing all pairs of neighbours, vectorised across the queries."""
    voters = np.ascontiguousarray(labels.T)
    votes = np.zeros(voters.shape, np.uint8 if weights is None else np.float64)
    for j, voter in enumerate(voters):
        same = (voters == voter).view(np.uint8)
        votes += same if weights is None else same * weights[:, j].copy()
    beaten = (votes < votes.max(axis=0)) * voters.max()
    return np.asarray(np.maximum(voters, beaten).min(axis=0))


def _by_sorting(labels: Integers, weights: Doubles | None) -> Integers:
    """Counts votes by sorting each row, so that equal labels form runs."""
    q, k = labels.shape
    if weights is None:
        ordered = np.sort(labels, axis=1)
    else:  # each label carries its index through the sort, which is then stable
        keys = labels.astype(np.int64) << 32 | np.arange(labels.size).reshape(q, k)
        keys.sort(axis=1)
        ordered, weights = keys >> 32, weights.take(keys & 0xFFFFFFFF)
    starts = np.ones((q, k), bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=starts[:, 1:])
    runs = starts.ravel().cumsum()
    votes = np.bincount(runs, None if weights is None else weights.ravel()).take(runs)
    return np.asarray(ordered[np.arange(q), votes.reshape(q, k).argmax(axis=1)])


def means_for_every_k(values: Doubles, weights: Doubles | None = None) -> Doubles:
    """Returns running means: column j has the weighted mean of the first j + 1 neighbours."""
    shares = np.ones((1, values.shape[1])) if weights is None else weights / weights[:, :1]
    with np.errstate(under="ignore"):
        return np.asarray((values * shares).cumsum(axis=1) / shares.cumsum(axis=1))


def inverse_distances(distances: Distances) -> Doubles:
    """Returns weights of 1 / distance. If some distances are 0, only those neighbours count."""
    weights: Doubles = 1 / np.maximum(distances, 2.0**-960, dtype=np.float64)  # so sums are finite
    exact = distances[:, 0] == 0  # the nearest comes first
    weights[exact] = distances[exact] == 0
    return weights


def tally(labels: Integers, span: int, weights: Doubles | None = None) -> NDArray[Any]:
    """Counts each row's votes for each of the labels 0..span-1."""
    q = len(labels)
    cells = labels + np.arange(0, q * span, span)[:, None]
    votes = np.bincount(cells.ravel(), None if weights is None else weights.ravel(), q * span)
    return votes.reshape(q, span)


def votes_for_every_k(labels: Integers, weights: Doubles | None = None) -> Integers:
    """Returns running votes: column j has what `vote` gives for the first j + 1 neighbours."""
    q, k = labels.shape
    votes, most, are_few = np.zeros(q * k), np.zeros(q), labels.max() < k
    winners, leader = np.empty_like(labels), labels[:, 0]
    for j in range(k):  # only the label that gains a vote can take the lead
        # A row has k counters. Unless all labels have their own, each takes its first voter's.
        own = labels[:, j] if are_few else (labels[:, : j + 1] == labels[:, j, None]).argmax(axis=1)
        cells = own + np.arange(0, q * k, k)
        votes[cells] = gained = votes[cells] + (1 if weights is None else weights[:, j])
        leads = (gained > most) | (gained == most) & (labels[:, j] < leader)
        winners[:, j] = leader = np.where(leads, labels[:, j], leader)
        most = np.maximum(most, gained)
    return winners
