"""Every way of counting votes agrees with counting them one by one."""

from collections import Counter

import numpy as np
import pytest

from knn.tasks.vote import inverse_distances, vote, votes_for_every_k


def winner(labels, weights):
    votes = Counter()
    for label, weight in zip(labels, weights, strict=True):
        votes[label] += weight
    return min(votes, key=lambda label: (-votes[label], label))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("spacing", [1, 13, 400_000_000])
def test_votes_for_each_k(weighted, spacing, monkeypatch):
    monkeypatch.setattr("knn.tasks.vote.VOTES_AT_ONCE", 700)
    rng = np.random.default_rng(5)
    labels = rng.integers(0, 5, (100, 40), np.int32) * spacing
    weights = rng.integers(1, 4, labels.shape) / 2 if weighted else np.ones(labels.shape)
    every = votes_for_every_k(labels, weights if weighted else None)
    for k in range(1, 41):
        expected = list(map(winner, labels[:, :k].tolist(), weights[:, :k].tolist()))
        assert vote(labels[:, :k], weights[:, :k] if weighted else None).tolist() == expected
        assert every[:, k - 1].tolist() == expected


def test_exact_matches_alone_have_weight():
    weights = inverse_distances(np.float32([[0, 0, 1], [0.5, 4, np.inf]]))
    assert weights.tolist() == [[1, 1, 0], [2, 0.25, 0]]
