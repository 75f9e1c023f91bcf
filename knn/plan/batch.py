"""What the executor asks of a device."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy as np

from codegen.shape import Shape
from knn.arrays import Choice, Flags, Floats, Keys, Longs
from knn.runtime.keys import NO_NEIGHBOUR

# Added to a count by a kernel that can only list neighbours, if its list of k is full.
UNCOUNTED = 1 << 32
OnProgress = Callable[[float], object]  # is called with how many more queries are done


def no_progress(count: float) -> None:
    """Ignores the progress of a search that nobody watches."""


class ResultMode(Enum):
    """What a query returns of the allowed points that are within its upper bound."""

    NEAREST = "the k nearest"
    ALL = "all of them if they are fewer than k, and else any k"
    COUNT = "their number, in place of a single key; see UNCOUNTED"

    @property
    def is_nearest(self) -> bool:
        return self is ResultMode.NEAREST


class Batch(NamedTuple):
    """Some queries as kernels see them, and what is wanted for each."""

    queries: Floats
    shape: Shape
    expected: int = 0  # these queries and those still to come, over which a layout pays off
    on_progress: OnProgress = no_progress  # a query that has met half the points counts as a half
    # For each query, a key whose distance no neighbour exceeds: a limit, or the k-th best among
    # lower rows. A kernel leaves out what is farther, and may leave out what is exactly as far.
    upper_bounds: Keys | None = None
    # A flag for each point. One without it is no neighbour, and a list may then stay short of k.
    allowed: Flags | None = None
    mode: ResultMode = ResultMode.NEAREST
    is_continued: bool = False  # whether the upper bounds are the best so far, and so nearly final
    share: float = 1  # the share of all the searched points that this block holds
    groups: Longs | None = None  # each query's group, which is all that it searches
    ranges: Longs | None = None  # the same for one block: a first point, and one past the last

    def nothing(self) -> Keys:
        """Returns what it finds among no points."""
        if self.mode is ResultMode.COUNT:
            return np.zeros((len(self.queries), 1), np.int64)
        return np.full((len(self.queries), self.shape.k), NO_NEIGHBOUR)

    def part(self, queries: Choice) -> "Batch":
        upper_bounds = None if self.upper_bounds is None else self.upper_bounds[queries]
        groups = None if self.groups is None else self.groups[queries]
        return self._replace(
            queries=self.queries[queries], upper_bounds=upper_bounds, groups=groups
        )
