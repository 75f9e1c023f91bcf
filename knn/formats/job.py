"""A job file, from which any range of points or queries can be read as validated arrays.

The records are cut into parts, and a survey counts the values in each. That tells where every
value belongs, so parts can be read in any order: by the kernel, or else by the general reader.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Floats
from knn.errors import InputError
from knn.formats.general import GeneralReader
from knn.formats.layout import HEADER_RULE, check_header, line_start, read_layout, spans
from knn.formats.numbers import MarkError
from knn.formats.records import Records
from knn.formats.text import Text, load_text
from knn.limits import require_memory

if TYPE_CHECKING:
    from knn.formats.parallel import ParallelReader

PART = 1 << 17  # bytes; the general reader's tokens stay in cache
SMALL = 1 << 19  # bytes that the general reader takes in the time that loading a kernel does
FEW_VALUES = 1 << 16  # a header that promises no more than these gets the exact fault
CHECKED_AT_ONCE = 32 << 20  # bytes

Survey = NDArray[np.int64]  # a row per part: the offset of its end, and its number of values


class Parts(NamedTuple):
    """Part i is the bytes offsets[i]..offsets[i+1]-1, and begins with the job's values[i]."""

    offsets: NDArray[np.int64]
    values: NDArray[np.int64]

    def take(self, first: int, last: int) -> "Parts":
        return Parts(self.offsets[first : last + 1], self.values[first : last + 1])

    def runs(self, size: int) -> Iterator["Parts"]:
        """All the parts, about `size` bytes at a time."""
        step = max(1, size // PART)
        return (self.take(first, first + step) for first in range(0, len(self.offsets) - 1, step))


class JobFile:
    """Opening reads only the header. A fault in what is read later is an InputError too."""

    def __init__(self, text: Text, device: str | None) -> None:
        self.name = text.name
        self.size = len(text.data)  # bytes
        self._text = text
        self.device = device  # may be changed until the first read or survey
        self.resident = 1 << 30  # bytes of the mapped file that may be in memory at once
        self._layout = layout = read_layout(text)
        self._parts: Parts | None = None
        self.header = header = layout.header
        size = layout.stop - layout.start
        if header.values > max(FEW_VALUES, (size + 1) // 2):
            promise = f"the header promises {header.n:,} points and {header.q:,} queries"
            with self._suspecting_the_header():
                cause = f"{promise}, far more than {size:,} bytes can hold"
                raise text.fault(layout.header_start, cause)

    def points(self, first: int = 0, last: int | None = None) -> tuple[Floats, NDArray[np.int32]]:
        """The training points first..last-1, and their labels."""
        rows = range(self.header.n)[first:last]
        return self._records(rows.start, rows.start + len(rows), "points")

    def queries(self, first: int = 0, last: int | None = None) -> Floats:
        """The queries first..last-1. As in a slice, `last` may lie past the end."""
        rows = range(self.header.n, self.header.n + self.header.q)[first:last]
        return self._records(rows.start, rows.start + len(rows), "queries")[0]

    def query_line(self, query: int) -> int:
        """The line on which a query begins. It reads the file again, so it is for messages."""
        value = self.header.first_value(self.header.n + query)
        offsets, values = self._surveyed()
        part = int(np.searchsorted(values, value, "right")) - 1
        start, stop = offsets[part : part + 2].tolist()
        return self._text.line_at(self._general.offset_of(start, stop, value - int(values[part])))

    def survey(self, share: int = 0, shares: int = 1) -> Survey:
        """Counts the values in one of `shares` stretches of the file, and touches no other."""
        start, stop = self._layout.start, self._layout.stop
        first, last = (
            line_start(self._text, start + (stop - start) * i // shares, start, stop)
            for i in (share, share + 1)
        )
        surveys = [np.empty((0, 2), np.int64)]
        for begin, end in spans(self._text, first, last, self.resident):
            surveys.append(self._count(begin, end))
            if last - first > self.resident:
                self._text.release(begin, end)
        return np.concatenate(surveys)

    def _count(self, first: int, last: int) -> Survey:
        offsets = np.array([first, *self._general.cuts(first, last, PART)], np.int64)
        counts = np.full(len(offsets) - 1, -1)
        if self._parallel:
            self._parallel.count(self._layout, offsets, counts)
        for part in np.flatnonzero(counts < 0):
            counts[part] = self._general.count(*offsets[part : part + 2].tolist())
        return np.column_stack([offsets[1:], counts])

    def adopt(self, surveys: Sequence[Survey]) -> Parts:
        """Takes the surveys of all shares, in order. Without this, the first read surveys all."""
        ends, counts = np.concatenate([[(self._layout.start, 0)], *surveys]).T
        parts = Parts(np.ascontiguousarray(ends), np.cumsum(counts))
        if (found := int(parts.values[-1])) != self.header.values:
            for run in parts.runs(min(CHECKED_AT_ONCE, self.resident)):
                self._read(run, 0)  # finds the first fault
            with self._suspecting_the_header():
                raise self._text.fault(self._layout.stop - 1, self._ends_early(found))
        self._parts = parts
        return parts

    def _surveyed(self) -> Parts:
        return self._parts or self.adopt([self.survey()])

    def _records(self, first: int, last: int, what: str) -> tuple[Floats, NDArray[np.int32]]:
        begin, end = self.header.first_value(first), self.header.first_value(last)
        require_memory(4 * (end - begin), f"{self.name}: reading {last - first:,} {what}")
        parts = self._surveyed()
        if first == last:
            return np.empty((0, self.header.d), np.float32), np.empty(0, np.int32)
        # Parts without a value are left out at both ends: nothing in them can be wrong.
        lowest = int(np.searchsorted(parts.values, begin, "right")) - 1
        records = self._read(parts.take(lowest, int(np.searchsorted(parts.values, end))), first)
        coordinates, labels = records.between(begin, end)
        return coordinates.reshape(-1, self.header.d), labels

    def _read(self, parts: Parts, aligned: int) -> Records:
        with self._suspecting_the_header():
            try:
                return self._read_as_laid_out(parts, aligned)
            except InputError as error:
                if not isinstance(error.__cause__, MarkError):
                    raise
            # The decimal mark was judged by the first lines, and the first one may come later.
            self._layout = read_layout(self._text, glance=False)
            return self._read_as_laid_out(parts, aligned)

    def _read_as_laid_out(self, parts: Parts, aligned: int) -> Records:
        records = Records(self.header, int(parts.values[0]), int(parts.values[-1]), aligned)
        for offsets, values in parts.runs(self.resident):
            done = np.zeros(len(offsets) - 1, np.bool_)
            if self._parallel:
                self._parallel.read(self._layout, offsets, values, records, done)
            for part in np.flatnonzero(~done | (values[1:] > self.header.values)):
                start, stop = offsets[part : part + 2].tolist()
                self._general.read(start, stop, int(values[part]), records)
            self._text.release(int(offsets[0]), int(offsets[-1]))
        return records

    @property
    def _general(self) -> GeneralReader:
        return GeneralReader(self._text, self._layout)

    @cached_property
    def _parallel(self) -> "ParallelReader | None":
        if self.size <= SMALL:
            return None
        from knn.formats.parallel import ParallelReader, parsing_devices

        return ParallelReader(self._text, parsing_devices(self.device, self.size))

    @contextmanager
    def _suspecting_the_header(self) -> Iterator[None]:
        """A short header is more likely than a stream of numbers that breaks inside its header."""
        layout = self._layout
        try:
            yield
        except InputError as error:
            if not 1 < layout.header_width < len(layout.header):
                raise
            cause = f"{HEADER_RULE}, but this line has {layout.header_width}"
            raise self._text.fault(layout.header_start, cause) from error

    def _ends_early(self, values: int) -> str:
        records, _ = self.header.place(values)
        if records < self.header.n:
            return f"the file ends after {records:,} of {self.header.n:,} points"
        return f"the file ends after {records - self.header.n:,} of {self.header.q:,} queries"


class Job:
    """A whole job in memory."""

    def __init__(self, file: JobFile) -> None:
        require_memory(4 * file.header.values, f"{file.name}: this job")
        self.name = file.name
        self.points, self.labels = file.points()
        self.queries = file.queries()
        self.k = file.header.k
        self.query_line = file.query_line


def open_job(path: str, device: str | None) -> JobFile:
    """Opens a file, or standard input for `-`."""
    return JobFile(load_text(path, check_header), device)


def read_job(path: str, device: str | None) -> Job:
    return Job(open_job(path, device))
