"""What the engine asks of a device."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from codegen.shape import Shape
from knn.arrays import Floats
from knn.search.driver import Advance

Span = tuple[int, int]  # the rows or queries first..last-1


class Request(NamedTuple):
    queries: Floats
    shape: Shape
    expected: int  # these queries and those still to come, against which a build is weighed
    advance: Callable[[float], object]  # a query that has met half the points counts as a half

    def alone(self) -> "Request":
        """The same, for a block that no later query will meet."""
        return self._replace(expected=len(self.queries))


class Progress:
    """Passes on whole queries, and `total` in all, though some work is done twice."""

    def __init__(self, advance: Advance, total: int) -> None:
        self._advance = advance
        self._total = total
        self._done = 0.0
        self._lock = threading.Lock()

    def __call__(self, count: float) -> None:
        with self._lock:
            before, self._done = int(self._done), min(self._done + count, self._total)
            if int(self._done) > before:
                self._advance(int(self._done) - before)

    def finish(self) -> None:
        self(self._total)
