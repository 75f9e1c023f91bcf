"""What the engine asks of a device."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from codegen.shape import Shape
from knn.arrays import Choice, Flags, Floats, Keys

Span = tuple[int, int]  # the rows or queries first..last-1
Advance = Callable[[float], object]  # told how many more queries are done


class Wanted(Enum):
    """Of the points that are allowed, and beat a query's key."""

    NEAREST = "the k nearest"
    ALL = "all of them if they are fewer than k, and else any k"
    COUNT = "their number, in place of a single key"

    @property
    def is_nearest(self) -> bool:
        return self is Wanted.NEAREST


class Batch(NamedTuple):
    queries: Floats
    shape: Shape
    expected: int = 0  # these queries and those still to come, against which a layout is weighed
    advance: Advance = float  # a query that has met half the points counts as a half
    # For each query, a key whose distance no neighbour exceeds: a limit, or the k-th best among
    # lower rows. A kernel leaves out what is farther, and may leave out what is exactly as far.
    to_beat: Keys | None = None
    # A flag for each point. One without it is no neighbour, and a list may then stay short of k.
    allowed: Flags | None = None
    wanted: Wanted = Wanted.NEAREST
    is_continued: bool = False  # whether `to_beat` is the best so far, and so nearly final

    def part(self, queries: Choice) -> "Batch":
        to_beat = None if self.to_beat is None else self.to_beat[queries]
        return self._replace(queries=self.queries[queries], to_beat=to_beat)
