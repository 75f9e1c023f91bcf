"""All three searches, held to a matrix of true distances in float64."""

import pickle
from itertools import pairwise

import numpy as np

import knn


def assert_nearest(found, truth, k):
    """`truth` is infinite for a pair that must not be found."""
    distances, rows = found
    padded = np.pad(truth, ((0, 0), (0, k + 1)), constant_values=np.inf)
    np.testing.assert_allclose(distances, np.sort(padded)[:, :k], 1e-4, 1e-12)
    np.testing.assert_allclose(distances, np.take_along_axis(padded, rows, 1), 1e-4, 1e-12)
    np.testing.assert_array_equal(rows < 0, np.isinf(distances))
    assert all(len(set(own[own >= 0])) == (own >= 0).sum() for own in rows)


def assert_within(index, queries, radius, truth, **options):
    """No true distance may be within rounding of the radius."""
    distances, rows, offsets = index.search_radius(queries, radius, **options)
    is_within = truth <= np.reshape(radius, (-1, 1))
    np.testing.assert_array_equal(np.diff(offsets), is_within.sum(axis=1))
    np.testing.assert_array_equal(index.count_radius(queries, radius, **options), np.diff(offsets))
    for query, (first, last) in enumerate(pairwise(offsets)):
        assert sorted(rows[first:last]) == np.flatnonzero(is_within[query]).tolist()
        assert (np.diff(distances[first:last]) >= 0).all()
        np.testing.assert_allclose(
            distances[first:last], truth[query, rows[first:last]], 1e-4, 1e-12
        )


def without_diagonal(truth):
    return np.where(np.eye(len(truth), dtype=bool), np.inf, truth)


def copies(index, folder):
    """The index as a file and a pickle give it back."""
    index.save(folder / "index")
    loaded = (knn.Index.load(folder / "index", mmap=mmap) for mmap in (False, True))
    return [*loaded, pickle.loads(pickle.dumps(index))]
