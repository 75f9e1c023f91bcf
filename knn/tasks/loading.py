"""A dataset's points and queries as the kernels take them: in memory if they fit, or on disk."""

import logging
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from codegen.shape import clamp
from knn.arrays import Floats, Labels, LazyRows, RowSource, aligned_empty, converted
from knn.metrics import Metric
from knn.plan.batch import Span
from knn.plan.budget import Budget, even_parts, host_memory, in_words, point_bytes
from knn.runtime.devices import Selection
from knn.search.engine import Engine
from knn.tasks.dataset import Dataset, Values

if TYPE_CHECKING:
    from knn.formats.spool import Spool

log = logging.getLogger("knn")

SPAN_BYTES = 1 << 17, 16 << 20  # the least and the most that is read or sent at a time
HELD_QUERY_BYTES = 256 << 20


class Method(NamedTuple):
    """How and where to search, as the options say."""

    devices: Selection
    metric: Metric = Metric()
    weighted: bool = False
    standardise: bool = False
    kernel: str | None = None
    memory: int | None = None

    def engine(self, points: RowSource, exponent: int | None = None) -> Engine:
        options = self.metric, self.devices
        return Engine(points, *options, kernel=self.kernel, memory=self.memory, exponent=exponent)


class Loader:
    """Reads within the method's memory, or within what the host has."""

    def __init__(self, dataset: Dataset, method: Method) -> None:
        self._dataset, self._method = dataset, method
        self._room = min(host_memory(), method.memory or sys.maxsize)
        if job := dataset.job:
            job.mapped_bytes = min(job.mapped_bytes, max(self._room // 2, SPAN_BYTES[0]))

    def holds(self, n: int) -> bool:
        """Whether n points stay in memory. Only a cap must cover what is built from them too."""
        if self._method.memory:
            return Budget(self._room, self._room, point_bytes(self._dataset.d)).holds(n)
        return 4 * n * (self._dataset.d + 1) <= self._room // 2

    def spans(self, first: int, last: int) -> Iterator[Span]:
        """Cuts rows into ranges that are small beside the memory."""
        size = clamp(self._room // 4, *SPAN_BYTES) // (2 if self._converts else 1)
        return even_parts(first, last, max(1, size // (4 * self._dataset.d + 4)))

    def points(self, first: int, last: int) -> tuple[RowSource, Labels]:
        """The points first..last-1, and their labels."""
        if first == last or self.holds(last - first):
            values, labels = self._dataset.points(first, last)
            if last - first == self._dataset.n:  # spares reading them again
                self._standardised = self._standardiser(values.__getitem__)
            return self._prepared(values), labels
        points, labels = self.room_for(last - first)
        for begin, end in self.spans(first, last):
            place = slice(begin - first, end - first)
            values, labels[place] = self._dataset.points(begin, end)
            points[place] = self._prepared(values)
        return points, labels

    def room_for(self, n: int) -> tuple["Floats | Spool", Labels]:
        """Where n points and their labels can be written."""
        shape = n, self._dataset.d
        if self.holds(n):
            return aligned_empty(shape, np.float32), np.empty(n, np.int32)
        from knn.formats.spool import Spool

        log.info("keeping %s of points in a temporary file", in_words(4 * n * shape[1]))
        return Spool(shape, np.float32), Spool((n,), np.int32).mapped()

    def queries(self, first: int, last: int) -> Floats:
        return self._prepared(self._dataset.queries(first, last))

    def all_queries(self) -> RowSource:
        """Too many to hold are checked now, and read again batch by batch."""
        q, d = self._dataset.q, self._dataset.d
        if 4 * q * d <= min(HELD_QUERY_BYTES, self._room // 8):
            return self.queries(0, q)
        self.check_queries(0, q)
        return LazyRows((q, d), lambda place: self.queries(place.start, place.stop))

    def check_queries(self, first: int, last: int) -> None:
        """Finds a fault before the search, which may be long, and before any output."""
        for span in self.spans(first, last):
            self._dataset.queries(*span)

    @property
    def _converts(self) -> bool:
        """A job file is parsed straight into the kernels' float32."""
        method = self._method
        return not self._dataset.job or method.standardise or method.metric.name == "cosine"

    @cached_property
    def _standardised(self) -> Callable[[Values], Values]:
        return self._standardiser(lambda rows: self._dataset.points(rows.start, rows.stop)[0])

    def _standardiser(self, points: Callable[[slice], Values]) -> Callable[[Values], Values]:
        if not self._method.standardise:
            return np.asarray
        from knn.tasks.standardise import standardiser

        return standardiser(self._dataset.n, self._dataset.d, points)

    def _prepared(self, values: Any) -> Floats:
        def prepare(piece: Values) -> Floats:
            return self._method.metric.prepared(self._standardised(piece).astype(np.float32))

        return converted(values, prepare) if self._converts else values
