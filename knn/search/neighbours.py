"""What a search is asked for, and what it gives."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from knn.arrays import Distances, Doubles, Floats, Integers, Longs
from knn.errors import InputError
from knn.limits import MAX_NEIGHBOURS, whole_number
from knn.plan.batch import Wanted

if TYPE_CHECKING:
    from knn.plan.subset import Subset


class Neighbours(NamedTuple):
    """A row for each query, nearest first."""

    distances: Distances
    rows: Integers

    @property
    def single_distances(self) -> Floats:
        """As users get them: one that is beyond float32 becomes infinite, or 0."""
        if self.distances.dtype == np.float32:
            return np.ascontiguousarray(self.distances)
        with np.errstate(over="ignore", under="ignore"):
            return self.distances.astype(np.float32)


class Scope(NamedTuple):
    """What restricts a search. A place that it leaves empty has the row -1, at NaN."""

    subset: "Subset | None" = None
    radii: Doubles | None = None  # one, or one for each query. Some that are farther may be found
    selves: Longs | None = None  # the points that are the queries, where none are given; else all
    wanted: Wanted = Wanted.NEAREST


EVERYTHING = Scope()


def checked_k(k: int, n: int, *, among_others: bool = False) -> int:
    """k as an int, if n points can give so many neighbours."""
    k, most = whole_number(k, "k"), n - among_others
    if not 1 <= k <= min(most, MAX_NEIGHBOURS):
        limit = f"the number of {'other ' * among_others}points, {most:,}"
        limit = limit if most <= MAX_NEIGHBOURS else f"{MAX_NEIGHBOURS:,}"
        raise InputError(f"k must be between 1 and {limit}, not {k}")
    return k


def without(own: Integers | None, found: Neighbours) -> Neighbours:
    """Drops each query's own row, or the last one where copies have crowded that out."""
    if own is None:
        return found
    others = found.rows != own
    others[others.all(axis=1), -1] = False
    return Neighbours(*(np.reshape(part[others], (len(own), -1)) for part in found))
