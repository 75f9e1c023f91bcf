"""From neighbours to labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Floats, Integers

Weights = NDArray[np.float64]

WEIGHTINGS = ("uniform", "distance")


def vote(labels: Integers, weights: Weights | None = None) -> Integers:
    """The label with the most votes, or weight, in each row. A tie goes to the smallest."""
    q, k = labels.shape
    if k == 1 or q == 0:
        return labels[:, 0]
    span = int(labels.max()) + 1
    if span <= 4 * k:  # a table of counts is about as small as the labels themselves
        return np.asarray(tally(labels, span, weights).argmax(axis=1), labels.dtype)
    if weights is not None:
        ranks = _ranks(labels)
        best = tally(ranks, k, weights).argmax(axis=1)
        return np.asarray(labels[np.arange(q), (ranks == best[:, None]).argmax(axis=1)])

    # In a sorted row, the winner is the first run to reach the greatest length.
    ordered = np.sort(labels, axis=1)
    place = np.arange(k, dtype=np.int32)
    starts = np.zeros((q, k), np.int32)
    np.multiply(ordered[:, 1:] != ordered[:, :-1], place[1:], out=starts[:, 1:])
    lengths = place - np.maximum.accumulate(starts, axis=1)
    winners: Integers = ordered[np.arange(q), lengths.argmax(axis=1)]
    return winners


def inverse_distances(distances: Floats) -> Weights:
    """1 / distance. A query that coincides with some points listens to those alone."""
    with np.errstate(divide="ignore"):
        weights: Weights = np.divide(1, distances, dtype=np.float64)
    exact = distances[:, 0] == 0  # the nearest comes first
    weights[exact] = distances[exact] == 0
    return weights


def tally(labels: Integers, span: int, weights: Weights | None = None) -> NDArray[Any]:
    """Each row's votes for each of `span` labels."""
    q = len(labels)
    cells = labels + np.arange(0, q * span, span)[:, None]
    votes = np.bincount(cells.ravel(), None if weights is None else weights.ravel(), q * span)
    return votes.reshape(q, span)


def votes_for_every_k(labels: Integers, weights: Weights | None = None) -> Integers:
    """Column j holds what `vote` gives for the first j + 1 neighbours."""
    q, k = labels.shape
    cells = _ranks(labels) + np.arange(0, q * k, k)[:, None]
    votes, most = np.zeros(q * k), np.zeros(q)
    winners, leader = np.empty_like(labels), labels[:, 0]
    for j in range(k):  # only the label that gains a vote can take the lead
        votes[cells[:, j]] = gained = votes[cells[:, j]] + (1 if weights is None else weights[:, j])
        leads = (gained > most) | (gained == most) & (labels[:, j] < leader)
        winners[:, j] = leader = np.where(leads, labels[:, j], leader)
        most = np.maximum(most, gained)
    return winners


def _ranks(labels: Integers) -> Integers:
    """Labels renumbered within each row, in the same order and below k."""
    if labels.max() < labels.shape[1]:
        return labels
    order = labels.argsort(axis=1)
    ordered = np.take_along_axis(labels, order, axis=1)
    ranks = np.zeros(labels.shape, np.int32)
    np.put_along_axis(ranks, order[:, 1:], (ordered[:, 1:] != ordered[:, :-1]).cumsum(1), axis=1)
    return ranks
