"""Reads the top of a job file, which says how its values are written and where each belongs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knn import limits
from knn.arrays import ALIGNMENT, Doubles, Floats, Labels, aligned_empty
from knn.errors import file_error
from knn.formats.job.dialect import (
    LINE_END,
    NumberError,
    cleaned,
    number,
    separator_of,
    shown,
    spaced,
)
from knn.formats.job.text import GLANCE_BYTES, Text

HEADER_RULE = "the header must be five whole numbers, n d l q k"
BINARY = "this is binary data, and a job is text"
HEADER_RANGES = {
    "n": (1, limits.MAX_POINTS),
    "d": (1, limits.MAX_DIMENSIONS),
    "l": (1, limits.MAX_LABELS),
    "q": (0, limits.MAX_QUERIES),
    "k": (1, limits.MAX_NEIGHBOURS),
}
MAX_PREAMBLE_BYTES = 1 << 20  # above the header

_BEGINS_WITH_NUMBER = re.compile(rb"[\s,;|]*[-+]?\.?\d[-+.\deE\xff]*(?![^\s,;|])")
_COULD_BE_GROUPED = re.compile(rb"[-+]?[1-9]\d{0,2},\d{3}")


class Header(NamedTuple):
    n: int
    d: int
    labels: int
    q: int
    k: int

    @property
    def values(self) -> int:
        """How many values follow the header."""
        return self.first_value(self.n + self.q)

    def first_value(self, record: int) -> int:
        """Counts the values before a record. The points and then the queries count from 0."""
        return record * self.d + min(record, self.n)

    def before(self, value: int) -> tuple[int, int]:
        """Counts the labels, and the coordinates, that come before a value."""
        labels = min(-(-value // (self.d + 1)), self.n)
        return labels, value - labels

    def label_places(self, value: int) -> slice:
        """Returns the positions of the labels among the values from this one on."""
        width = self.d + 1
        return slice(-value % width, max(self.n * width - value, 0), width)

    def place(self, value: int) -> tuple[int, int]:
        """Returns the record that holds a value, and the value's column in it."""
        if value < self.first_value(self.n):
            return divmod(value, self.d + 1)
        return divmod(value - self.n, self.d)


class Records:
    """Room for the values first..last-1 of a job. They need not begin or end with a record.

    The coordinates of the record number `aligned` are aligned for a kernel's vector loads.
    """

    def __init__(self, header: Header, first: int, last: int, aligned: int) -> None:
        self.header = header
        self._first_label, self._first_coordinate = header.before(first)
        labels, coordinates = header.before(last)
        padding = (self._first_coordinate - aligned * header.d) % (ALIGNMENT // 4)
        size = padding + coordinates - self._first_coordinate
        self._coordinates = aligned_empty((size,), np.float32)[padding:]
        self._labels = np.empty(labels - self._first_label, np.int32)

    def between(self, first: int, last: int) -> tuple[Floats, Labels]:
        """The coordinates and the labels among the values first..last-1, as flat views."""
        labels, coordinates = zip(self.header.before(first), self.header.before(last), strict=True)
        return (
            self._coordinates[slice(*(i - self._first_coordinate for i in coordinates))],
            self._labels[slice(*(i - self._first_label for i in labels))],
        )

    def store(self, first: int, values: Doubles) -> None:
        """Stores consecutive valid values, from the job's value number `first`."""
        coordinates, labels = self.between(first, first + len(values))
        places = self.header.label_places(first)
        labels[:] = values[places]
        coordinates[:] = np.delete(values, places)


class Outline(NamedTuple):
    header: Header
    separator: bytes  # b" " stands for blanks and tabs alone
    mark: bytes  # the decimal mark
    lined: bool  # whether each record has a line, or the file is a stream of numbers
    header_start: int
    header_width: int  # values on the line where the header begins
    start: int  # the records are the bytes start..stop-1
    stop: int


def read_outline(text: Text, *, glance: bool = True) -> Outline:
    """Reads the header and the dialect. With `glance`, only the first lines decide the mark."""
    header, header_start, width, start = find_header(text)
    stop = len(text.data) - (text.data[-1:] == b"\x1a")  # DOS's end of file
    lined = width == len(header)
    separator = separator_of(_first_filled_line(text, start if lined else header_start, stop))
    mark = _decimal_mark(text, separator, start, stop, glance)
    return Outline(header, separator, mark, lined, header_start, width, start, stop)


def _first_filled_line(text: Text, start: int, stop: int) -> bytes:
    """Returns the cleaned beginning of the first line that has a value."""
    for first, last in text.spans(start, stop, GLANCE_BYTES):
        part = cleaned(text.data[first : min(last, first + 2 * GLANCE_BYTES)])
        if rest := len(part.lstrip(b" \t,;|\r\n")):
            begin = max(part.rfind(end, 0, -rest) for end in (b"\r", b"\n")) + 1
            return LINE_END.split(part[begin:], maxsplit=1)[0]
    return b""


def _lines(text: Text, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
    """Yields the offset and the cleaned beginning of each line that is not empty."""
    filled = re.compile(rb"[^\r\n]{1,%d}" % GLANCE_BYTES)
    while found := filled.search(text.data, start, stop):
        first, line = found.start(), found[0]
        yield first, cleaned(line)
        start = text.line_start(first + len(line) + 1, first, stop)


def find_header(text: Text) -> tuple[Header, int, int, int]:
    """Returns the checked header, where it begins, its first line's width, and where it ends."""
    tokens: list[bytes] = []
    header_start = width = 0
    for offset, line in _lines(text, 0, min(len(text.data), MAX_PREAMBLE_BYTES + GLANCE_BYTES)):
        if offset > MAX_PREAMBLE_BYTES:
            break
        if b"\0" in line:
            raise text.fault(offset, BINARY)
        if not tokens and not _BEGINS_WITH_NUMBER.match(line):
            continue
        found = list(re.finditer(rb"\S+", spaced(line, separator_of(line))))
        if not tokens:
            header_start, width = offset, len(found)
        for match in found:
            tokens.append(match[0])
            if len(tokens) == len(HEADER_RANGES):
                end = len(line) if width == len(tokens) else match.end()
                return _header(text, header_start, tokens, width), header_start, width, offset + end
    if tokens:
        raise text.fault(header_start, HEADER_RULE)
    if not cleaned(text.data[:MAX_PREAMBLE_BYTES]).strip():
        is_long = len(text.data) > MAX_PREAMBLE_BYTES
        cause = "there is no header in the first MiB" if is_long else "the file is empty"
        raise file_error(text.name, 1, cause)
    if re.search(rb"[\0-\x08]", text.data[:GLANCE_BYTES]):
        raise text.fault(0, BINARY)
    raise file_error(text.name, 1, f"no line begins with a number; {HEADER_RULE}")


def _header(text: Text, offset: int, tokens: list[bytes], width: int) -> Header:
    values = []
    for token, (name, (least, most)) in zip(tokens, HEADER_RANGES.items(), strict=True):
        try:
            value = number(token, b"," if b"," in token else b".")
        except NumberError:
            value = 0.5
        if value % 1 or _COULD_BE_GROUPED.fullmatch(token):
            raise text.fault(offset, f"{HEADER_RULE}, but {name} is {shown(token)}")
        if not least <= value <= most:
            cause = f"{name} must be from {least} to {most:,}, not {shown(token)[1:-1]}"
            raise text.fault(offset, HEADER_RULE if 1 < width < len(tokens) else cause)
        values.append(int(value))
    header = Header(*values)
    if header.k > header.n:
        raise text.fault(offset, f"k = {header.k:,} is larger than n = {header.n:,}")
    return header


def _decimal_mark(text: Text, separator: bytes, start: int, stop: int, glance: bool) -> bytes:
    """Finds the records' first decimal mark. A comma that may group thousands proves nothing."""
    ambiguous = None
    for first, last in text.parts(start, stop, GLANCE_BYTES, separator):
        part = spaced(cleaned(text.data[first:last]), separator)
        point = part.find(b".")
        before_point = part if point < 0 else part[:point].rstrip(b"0123456789,")
        for match in re.finditer(rb"(?<!\S)[^\s,]*,\S*", before_point if b"," in part else b""):
            if separator == b";" or not _COULD_BE_GROUPED.fullmatch(match[0]):
                return b","
            ambiguous = ambiguous or (first + match.start(), match[0])
        if point >= 0 or (glance and not ambiguous):
            return b"."
    if ambiguous:
        cause = "may have a decimal comma or a thousands separator; write a point, or no separator"
        raise text.fault(ambiguous[0], f"{shown(ambiguous[1])} {cause}")
    return b"."
