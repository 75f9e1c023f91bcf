"""What a search gives."""

from typing import NamedTuple

import numpy as np

from knn.arrays import SINGLE, Distances, Floats, Integers
from knn.errors import InputError
from knn.limits import MAX_NEIGHBOURS, whole_number


class Neighbours(NamedTuple):
    """A row for each query, nearest first. A place that stays empty has the row -1."""

    distances: Distances
    rows: Integers

    @property
    def single_distances(self) -> Floats:
        """As users get them: one that is beyond float32 becomes infinite, or 0."""
        if self.distances.dtype == SINGLE:
            return np.ascontiguousarray(self.distances)
        with np.errstate(over="ignore", under="ignore"):
            return self.distances.astype(np.float32)

    def without(self, own: Integers) -> "Neighbours":
        """Drops each query's own row, or the last one where copies have crowded that out."""
        others = self.rows != own[:, None]
        others[others.all(axis=1), -1] = False
        return Neighbours(*(np.reshape(part[others], (len(own), -1)) for part in self))


def checked_k(k: int, n: int, *, among_others: bool = False) -> int:
    """k as an int, if n points can give so many neighbours."""
    k, most = whole_number(k, "k"), n - 1 if among_others else n
    if not 1 <= k <= min(most, MAX_NEIGHBOURS):
        limit = f"the number of {'other points' if among_others else 'points'}, {most:,}"
        limit = limit if most <= MAX_NEIGHBOURS else f"{MAX_NEIGHBOURS:,}"
        raise InputError(f"k must be between 1 and {limit}, not {k}")
    return k
