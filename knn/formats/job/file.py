"""A job file, from which any range of points or queries can be read as validated arrays.

The records are cut into parts, and a survey counts the values in each. That tells where every
value belongs, so parts can be read in any order: by the kernel, or else by the host's reader.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from knn.arrays import Floats, Labels, Longs
from knn.errors import InputError
from knn.formats.job.dialect import MarkError
from knn.formats.job.host_reader import TextPart
from knn.formats.job.outline import HEADER_RULE, Records, find_header, read_outline
from knn.formats.job.text import Text, load_text
from knn.system.memory import require_memory

if TYPE_CHECKING:
    from knn.formats.job.kernel_reader import KernelReader
    from knn.runtime.devices import Selection

PART_BYTES = 1 << 17  # the host's reader's tokens stay in cache
SMALL_BYTES = 1 << 19  # the host's reader parses this much in the time that a kernel takes to load
FEW_VALUES = 1 << 16  # a header that promises at most this many gets the precise error
RUN_BYTES = 64 << 20  # of the parts in one launch, which may become twice as many of values

Survey = Longs  # a row per part: the offset of its end, and its number of values


class JobFile:
    """A job file. Opening reads only the header, so later reads may raise InputError too."""

    def __init__(self, text: Text, devices: "Selection") -> None:
        self.name = text.name
        self._text = text
        self.devices = devices  # may be changed until the first read or survey
        self.mapped_bytes = 1 << 30  # of the file, that may be in memory at once
        self._outline = outline = read_outline(text)
        # Part i is the bytes offsets[i]..offsets[i+1]-1, and begins with the job's values[i].
        self._offsets = self._values = np.empty(0, np.int64)
        self._is_surveyed = False
        self.header = header = outline.header
        size = outline.stop - outline.start
        if header.values > max(FEW_VALUES, (size + 1) // 2):
            promise = f"the header promises {header.n:,} points and {header.q:,} queries"
            with self._suspecting_the_header():
                cause = f"{promise}, far more than {size:,} bytes can hold"
                raise text.fault(outline.header_start, cause)

    def points(self, first: int = 0, last: int | None = None) -> tuple[Floats, Labels]:
        """Reads the training points first..last-1, and their labels."""
        rows = range(self.header.n)[first:last]
        return self._records(rows.start, rows.start + len(rows), "points")

    def queries(self, first: int = 0, last: int | None = None) -> Floats:
        """Reads the queries first..last-1. As in a slice, `last` may lie past the end."""
        rows = range(self.header.n, self.header.n + self.header.q)[first:last]
        return self._records(rows.start, rows.start + len(rows), "queries")[0]

    def survey(self, share: int = 0, shares: int = 1) -> Survey:
        """Counts the values in one of `shares` equal ranges of the file, and touches no other."""
        start, stop = self._outline.start, self._outline.stop
        first, last = (
            self._text.line_start(start + (stop - start) * i // shares, start, stop)
            for i in (share, share + 1)
        )
        separator = None if self._outline.lined else self._outline.separator
        surveys = [np.empty((0, 2), np.int64)]
        for begin, end in self._text.spans(first, last, self.mapped_bytes):
            ends = [part[1] for part in self._text.parts(begin, end, PART_BYTES, separator)]
            offsets = np.array([begin, *ends], np.int64)
            surveys += [self._count(offsets[run]) for run in self._runs(offsets)]
            if last - first > self.mapped_bytes:
                self._text.release(begin, end)
        return np.concatenate(surveys)

    def adopt(self, surveys: Sequence[Survey]) -> None:
        """Takes the surveys of all shares, in order. Without this, the first read surveys all."""
        ends, counts = np.concatenate([[(self._outline.start, 0)], *surveys]).T
        self._offsets, self._values = np.ascontiguousarray(ends), np.cumsum(counts)
        if (found := int(self._values[-1])) != self.header.values:
            for run in self._runs(self._offsets):
                self._read(run, 0)  # finds the first fault
            with self._suspecting_the_header():
                raise self._text.fault(self._outline.stop - 1, self._ends_early(found))
        self._is_surveyed = True

    @cached_property
    def kernel_reader(self) -> "KernelReader | None":
        """The reader on a device, unless the file is too small for that to pay."""
        if len(self._text.data) <= SMALL_BYTES:
            return None
        from knn.formats.job.kernel_reader import KernelReader

        return KernelReader(self._text, self.devices)

    def _runs(self, offsets: Longs) -> Iterator[slice]:
        """Groups the parts between some offsets into runs. Yields each as a slice of them."""
        first, size = 0, min(RUN_BYTES, self.mapped_bytes)
        while first < len(offsets) - 1:
            last = max(int(offsets.searchsorted(offsets[first] + size, "right")) - 1, first + 1)
            yield slice(first, last + 1)
            first = last

    def _count(self, offsets: Longs) -> Survey:
        reader = self.kernel_reader
        counts = reader.count(self._outline, offsets) if reader else np.full(len(offsets) - 1, -1)
        for part in np.flatnonzero(counts < 0):
            counts[part] = len(self._on_host(offsets, part))
        return np.column_stack([offsets[1:], counts])

    def _records(self, first: int, last: int, what: str) -> tuple[Floats, Labels]:
        begin, end = self.header.first_value(first), self.header.first_value(last)
        require_memory(4 * (end - begin), f"{self.name}: reading {last - first:,} {what}")
        if not self._is_surveyed:
            self.adopt([self.survey()])
        if first == last:
            return np.empty((0, self.header.d), np.float32), np.empty(0, np.int32)
        # Parts without a value are left out at both ends: nothing in them can be wrong.
        lowest = self._values.searchsorted(begin, "right") - 1
        records = self._read(slice(lowest, self._values.searchsorted(end) + 1), first)
        coordinates, labels = records.between(begin, end)
        return coordinates.reshape(-1, self.header.d), labels

    def _read(self, parts: slice, aligned: int) -> Records:
        with self._suspecting_the_header():
            try:
                return self._read_as_outlined(parts, aligned)
            except InputError as error:
                if not isinstance(error.__cause__, MarkError):
                    raise
            # The decimal mark was guessed from the first lines, which may have had none.
            self._outline = read_outline(self._text, glance=False)
            return self._read_as_outlined(parts, aligned)

    def _read_as_outlined(self, parts: slice, aligned: int) -> Records:
        offsets, values, reader = self._offsets[parts], self._values[parts], self.kernel_reader
        records = Records(self.header, int(values[0]), int(values[-1]), aligned)
        for run in self._runs(offsets):
            is_left = np.ones(run.stop - run.start - 1, bool)
            if reader:
                is_left = ~reader.read(self._outline, offsets[run], values[run], records)
                is_left |= values[run][1:] > self.header.values  # the host words such an excess
            for part in run.start + np.flatnonzero(is_left):
                self._on_host(offsets, part).read(int(values[part]), records)
            self._text.release(int(offsets[run][0]), int(offsets[run][-1]))
        return records

    def _on_host(self, offsets: Longs, part: np.intp) -> TextPart:
        return TextPart(self._text, self._outline, *offsets[part : part + 2].tolist())

    @contextmanager
    def _suspecting_the_header(self) -> Iterator[None]:
        """Blames an error on the header if its line has two to four values, which is likelier."""
        outline = self._outline
        try:
            yield
        except InputError as error:
            if not 1 < outline.header_width < len(outline.header):
                raise
            cause = f"{HEADER_RULE}, but this line has {outline.header_width}"
            raise self._text.fault(outline.header_start, cause) from error

    def _ends_early(self, values: int) -> str:
        records, _ = self.header.place(values)
        if records < self.header.n:
            return f"the file ends after {records:,} of {self.header.n:,} points"
        return f"the file ends after {records - self.header.n:,} of {self.header.q:,} queries"


def open_job(path: str, devices: "Selection", encoding: str | None = None) -> JobFile:
    """Opens a file, or standard input for `-`."""
    return JobFile(load_text(path, find_header, encoding), devices)
