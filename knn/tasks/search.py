"""The pipeline's search, in one process. knn.tasks.distributed is the same under MPI.

It loads a dataset's points and queries into memory if they fit, and otherwise onto disk.
"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codegen.shape import Shape, clamp
from knn.arrays import Doubles, Labels, RangeRows, RowSource, Span, Values, aligned_empty, chosen
from knn.formats.dataset import Dataset, Method
from knn.plan import placement
from knn.plan.batch import OnProgress
from knn.plan.budget import Budget, even_parts, host_memory, in_words, point_bytes
from knn.plan.planner import kernel_named
from knn.search.nearest import nearest
from knn.search.neighbours import Neighbours, checked_k
from knn.search.prepared import PreparedSearch
from knn.stored import Scale, Stored
from knn.system import log
from knn.tasks.vote import inverse_distances

if TYPE_CHECKING:
    from knn.formats.spool import Spool


SPAN_BYTES = 1 << 17, 16 << 20  # the least and the most that is read or sent at a time
HELD_QUERY_BYTES = 256 << 20


class Loader:
    """Reads a dataset within the memory cap, or else within the host's memory."""

    def __init__(self, dataset: Dataset, method: Method) -> None:
        self._dataset, self._method = dataset, method
        self._room = min(host_memory(), method.memory or sys.maxsize)
        of_a_job = np.dtype(np.float64 if method.metric.takes_places else np.float32)
        self._dtype = of_a_job if dataset.job else dataset.points(0, 0)[0].dtype
        self._row_bytes = self._dtype.itemsize * dataset.d
        self._standardises = (method.standardise or dataset.standardise) and not dataset.scale
        is_plain = not (self._standardises or method.metric.converts)
        self._converts = not is_plain or self._dtype != np.float32  # for the kernels
        if job := dataset.job:
            job.mapped_bytes = min(job.mapped_bytes, max(self._room // 2, SPAN_BYTES[0]))

    def holds(self, n: int) -> bool:
        """Says whether n points stay in memory. A cap must also cover what is built from them."""
        size = n * (self._row_bytes + 4)
        if not self._method.memory:
            return size + 4 * n * self._dataset.d * self._converts <= self._room // 2
        if self._converts:  # the index keeps a copy of its own, and may take all of the cap
            return size <= self._room // 8
        return Budget(self._room, self._room, point_bytes(self._dataset.d)).holds(n)

    def spans(self, first: int, last: int) -> Iterator[Span]:
        """Cuts rows first..last-1 into ranges that take a small part of the memory."""
        size = clamp(self._room // 4, *SPAN_BYTES)
        return even_parts(first, last, max(1, size // (self._row_bytes + 4)))

    def points(self, first: int, last: int) -> tuple[RowSource, Labels]:
        """Reads the points first..last-1, and their labels."""
        if (whole := self._dataset.in_place) is not None:
            return chosen(whole, slice(first, last)), np.broadcast_to(np.int32(0), last - first)
        if first == last or self.holds(last - first):
            return self._dataset.points(first, last)
        points, labels = self.room_for(last - first)
        for begin, end in self.spans(first, last):
            place = slice(begin - first, end - first)
            points[place], labels[place] = self._dataset.points(begin, end)
        return points, labels

    def room_for(self, n: int) -> tuple["Values | Spool", Labels]:
        """Makes room for n points and their labels."""
        shape = n, self._dataset.d
        if self.holds(n):
            return aligned_empty(shape, self._dtype), np.empty(n, np.int32)
        from knn.formats.spool import Spool

        log.info("keeping %s of points in a temporary file", in_words(n * self._row_bytes))
        return Spool(shape, self._dtype), Spool((n,), np.int32).mapped()

    def all_queries(self) -> RowSource:
        """Reads the queries. Too many to hold are checked now, and read again batch by batch."""
        q, d = self._dataset.q, self._dataset.d
        if 4 * q * d <= min(HELD_QUERY_BYTES, self._room // 8):
            return self._dataset.queries(0, q)
        self.check_queries(0, q)
        return RangeRows((q, d), lambda place: self._dataset.queries(place.start, place.stop))

    def check_queries(self, first: int, last: int) -> None:
        """Reads the queries only to find faults, before a long search and before any output."""
        for span in self.spans(first, last):
            self._dataset.queries(*span)

    def stored(self, points: RowSource) -> Stored:
        """Returns the points with their metric and their scale. To standardise, it reads them."""
        dataset = self._dataset
        scale = Scale.of(points, dataset.numeric) if self._standardises else dataset.scale
        return Stored(points, self._method.metric, scale=scale)

    def index(self, points: RowSource) -> PreparedSearch:
        method, stored = self._method, self.stored(points)
        method.metric.check(stored.points, "points")
        return PreparedSearch.of(stored, method.devices, method.kernel, method.memory)


class Found(NamedTuple):
    """The neighbours of some queries."""

    first: int  # the number of the first query
    neighbours: Neighbours
    labels: Labels  # the neighbours' labels

    def weights(self, method: Method) -> Doubles | None:
        """Returns the weights of the neighbours' votes, or None if all count equally."""
        return inverse_distances(self.neighbours.distances) if method.weighted else None


class Search:
    """Reads a dataset, and searches for its queries, or for each point among the others."""

    split: str | None = None  # what the MPI ranks have divided: "queries" or "points"

    def __init__(
        self, dataset: Dataset, method: Method, k: int, *, of_points: bool = False
    ) -> None:
        self.dataset, self.method, self.radius = dataset, method, method.searched_radius()
        self.k = checked_k(k, dataset.n, among_others=of_points)
        shape = Shape(method.metric.columns(dataset.d), k, method.metric.formula)
        sizes = dataset.n, dataset.n if of_points else dataset.q
        kernel = kernel_named(method.kernel, shape.power)
        devices = placement.for_one_job(method.devices, kernel, shape, *sizes)
        if dataset.job:
            dataset.job.devices = devices
        reader = dataset.job.kernel_reader if dataset.job else None
        if reader and (unprepared := reader.unprepared):
            from knn.plan.precompile import beside_parser

            beside_parser(unprepared, devices.best, kernel, shape, *sizes)

        loader = Loader(dataset, method._replace(devices=devices))
        points, self.labels = loader.points(0, dataset.n)
        queries = loader.all_queries()  # always read, so that a fault in them is reported
        self.queries = None if of_points else queries
        self.index = loader.index(points)
        self.executor = self.index.executor

    def found(self, on_progress: OnProgress) -> Iterator[Found]:
        queries = self.index.begin(self.queries)
        for place, neighbours in nearest(self.index, queries, self.k, self.radius, on_progress):
            yield Found(place.start, neighbours, self.labels[neighbours.rows])
