"""What the engine asks of a device."""

from collections.abc import Callable
from typing import NamedTuple

from codegen.shape import Shape
from knn.arrays import Flags, Floats, Keys

Span = tuple[int, int]  # the rows or queries first..last-1
Advance = Callable[[float], object]  # told how many more queries are done


class Batch(NamedTuple):
    queries: Floats
    shape: Shape
    expected: int = 0  # these queries and those still to come, against which a layout is weighed
    advance: Advance = float  # a query that has met half the points counts as a half
    # Each query's k-th best key among lower rows. A kernel may leave out what cannot beat it, and
    # fill the list with keys that are no better.
    to_beat: Keys | None = None
    # A flag for each point. One without it is no neighbour, and a list may then stay short of k.
    allowed: Flags | None = None
