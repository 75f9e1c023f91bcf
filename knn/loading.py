"""A job file's points and queries: in memory where they fit, and else on the disk."""

import logging
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from codegen.shape import clamp
from knn.arrays import Floats, aligned_empty
from knn.formats.job import JobFile
from knn.search.budget import Budget, even_parts, host_memory, in_words
from knn.search.rows import Choice, Rows

if TYPE_CHECKING:
    from knn.formats.spool import Spool

log = logging.getLogger("knn")

Labels = NDArray[np.int32]

PIECE_BYTES = 1 << 17, 16 << 20  # the least and the most that is read or sent at a time
HELD_QUERIES = 256 << 20  # bytes


class Loader:
    """Reads within `memory` bytes, or within what the host has if that is None."""

    def __init__(self, job: JobFile, memory: int | None) -> None:
        self.job = job
        self._capped = memory is not None
        self._room = min(host_memory(), memory or sys.maxsize)
        job.resident = min(job.resident, max(self._room // 2, PIECE_BYTES[0]))

    def holds(self, n: int) -> bool:
        """Whether n points stay in memory. Only a cap must cover what is built from them too."""
        if self._capped:
            return Budget(self._room, self._room).holds(n, self.job.header.d)
        return 4 * n * (self.job.header.d + 1) <= self._room // 2

    def pieces(self, first: int, last: int) -> Iterator[tuple[int, int]]:
        """Cuts rows into ranges that are small beside the memory."""
        size = clamp(self._room // 4, *PIECE_BYTES)
        return even_parts(first, last, max(1, size // (4 * self.job.header.d + 4)))

    def points(self, first: int, last: int) -> tuple[Rows, Labels]:
        """The training points first..last-1, and their labels."""
        if first == last or self.holds(last - first):
            return self.job.points(first, last)
        points, labels = self.room_for(last - first)
        for begin, end in self.pieces(first, last):
            place = slice(begin - first, end - first)
            points[place], labels[place] = self.job.points(begin, end)
        return points, labels

    def room_for(self, n: int) -> tuple["Floats | Spool", Labels]:
        """Where n points and their labels can be written."""
        shape = n, self.job.header.d
        if self.holds(n):
            return aligned_empty(shape, np.float32), np.empty(n, np.int32)
        from knn.formats.spool import Spool

        log.info("keeping %s of points in a temporary file", in_words(4 * n * shape[1]))
        return Spool(shape, np.float32), Spool((n,), np.int32).mapped()

    def queries(self) -> Rows:
        """All the queries. Too many to hold are checked now, and read again batch by batch."""
        header = self.job.header
        if 4 * header.q * header.d <= min(HELD_QUERIES, self._room // 8):
            return self.job.queries()
        self.check_queries(0, header.q)
        return _QueriesInFile(self.job)

    def check_queries(self, first: int, last: int) -> None:
        """Finds a fault before the search, which may be long, and before any output."""
        for span in self.pieces(first, last):
            self.job.queries(*span)


class _QueriesInFile:
    def __init__(self, job: JobFile) -> None:
        self.shape = job.header.q, job.header.d
        self._job = job

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, choice: Choice, /) -> Floats:
        assert isinstance(choice, slice), "queries are read by range"
        return self._job.queries(*choice.indices(len(self))[:2])
