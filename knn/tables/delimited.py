"""Splits delimited text into cells, a block of lines at a time.

Polars splits a block in which every line has all its cells, and quotes stand only around cells. It
cannot say which line is at fault, and it misreads stray quotes, so any other block goes to Python's
csv module.
"""

import io
import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from knn.arrays import Longs
from knn.errors import file_error
from knn.formats.input import as_text, in_utf8, not_in, refusing
from knn.limits import LINE_RULE, MAX_BLANK_ROWS, MAX_COLUMNS, MAX_LINE_BYTES
from knn.tables.header import TextLayout
from knn.tables.records import BLANKS, SAMPLE_RECORDS, records, single_spaced

TITLE_LINES = 10_000  # the most lines that are searched for the header
SAMPLE_BYTES = 256 << 10
FEED = ord("\n")


class RowBlock(NamedTuple):
    """The rows in some lines of a file."""

    frame: pl.DataFrame  # the rows that have a value
    lines: Longs  # the line on which each of those rows starts
    empty: Longs  # the lines of the rows like `,,`
    blank: Longs  # the lines that have nothing on them


class Lines:
    """Decodes and counts a file's lines. It refuses NUL bytes and overlong lines."""

    def __init__(self, path: str, encoding: str, name: str) -> None:
        self._text = as_text(open(path, "rb"), encoding)  # noqa: SIM115
        self.name, self.next, self.close = name, 1, self._text.close

    def read(self, size: int = 0) -> str:
        """Reads `size` characters and the rest of their line, which always ends in a line feed."""
        with refusing(self.name, not_in(self._text.encoding), UnicodeError):
            text, end = self._text.read(size), self._text.readline(MAX_LINE_BYTES + 1)
        if len(end) > MAX_LINE_BYTES:
            raise file_error(self.name, self.next + text.count("\n"), LINE_RULE)
        text += end
        if (nul := text.find("\0")) >= 0:
            cause = "a NUL byte: the file is damaged, or is not a table"
            raise file_error(self.name, self.next + text.count("\n", 0, nul), cause)
        if text and not text.endswith("\n"):
            text += "\n"
        data = in_utf8(text, self._text.encoding, self.name, self.next)
        self.next += int(np.count_nonzero(np.frombuffer(data, np.uint8) == FEED))
        return text


def first_lines(lines: Lines) -> list[str]:
    """Reads enough lines to find the separator and the header in."""
    found: list[str] = []
    filled = size = 0
    with closing(lines):
        while filled <= SAMPLE_RECORDS and len(found) < TITLE_LINES:
            if (size > SAMPLE_BYTES and len(found) > 2) or not (line := lines.read()):
                break
            found.append(line)
            if max(map(line.count, ",;\t|")) >= MAX_COLUMNS:
                cause = f"there are more than {MAX_COLUMNS:,} columns"
                raise file_error(lines.name, len(found), cause)
            if re.match(r"(?i)@relation\s", line):
                raise file_error(lines.name, None, "this file is ARFF: save it as CSV")
            size += len(line)
            # A line with a quote is not counted, since a quoted cell may run over many.
            filled += '"' not in line and line.strip(" \t,;|\n") != ""
    return found


def blocks(lines: Lines, layout: TextLayout, size: int) -> Iterator[RowBlock]:
    """Yields the rows below the header, in one or more blocks of about `size` characters."""
    filled = unfilled = 0
    with closing(lines):
        while lines.next < layout.first_line and lines.read():
            pass
        first, text = lines.next, lines.read(size)
        while True:
            block = _by_polars(text, first, layout) or _by_python(text, first, layout, lines)
            filled += len(block.lines)
            unfilled += len(block.empty) + len(block.blank)
            if unfilled > MAX_BLANK_ROWS + 10 * filled:
                raise file_error(lines.name, first, f"more than {MAX_BLANK_ROWS:,} rows are blank")
            yield block
            first, text = lines.next, lines.read(size)
            if not text:
                return


def _by_polars(text: str, first: int, layout: TextLayout) -> RowBlock | None:
    """Splits text that begins on line `first`. Returns None if Polars might misread it."""
    separator, width = layout.separator, len(layout.titles)
    text = single_spaced(text) if separator == BLANKS else text
    mark = rf"\x{ord(separator):02x}"
    is_well_quoted = rf'\A(?:(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)[\n{mark}])*\z'
    if '"' in text and not pl.Series([text]).str.contains(is_well_quoted).item():
        return None
    codes = np.frombuffer(data := text.encode(), np.uint8)
    ends = np.flatnonzero(codes == FEED)
    is_blank = np.diff(ends, prepend=-1) == 1
    lines, blank = first + np.flatnonzero(~is_blank), first + np.flatnonzero(is_blank)
    if len(data) < width * len(lines):  # Polars would pad the short lines, at any cost in memory
        return None
    data = np.delete(codes, ends[is_blank]).tobytes() if len(blank) else data
    # Each line gets one more cell, so that a short line shows as a null there. A header is added
    # because Polars would take data that begins with x^ for a zlib stream.
    schema = _schema(width + 1)
    data = f"{separator.join(schema)}\n".encode() + data.replace(b"\n", f"{separator}1\n".encode())
    try:
        frame = pl.read_csv(data, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    if frame.height != len(lines) or frame.drop_in_place(str(width)).has_nulls():
        return None
    return _block(frame, lines, blank)


def _by_python(text: str, first: int, layout: TextLayout, lines: Lines) -> RowBlock:
    """Splits any text. If its last record is unfinished, reads the rest from `lines`."""
    width, last = len(layout.titles), lines.next
    needed = max((place + 1 for place, title in enumerate(layout.titles) if title), default=0)
    rows, starts, blank = [], [], []
    source = chain(io.StringIO(text, "\n"), iter(lines.read, ""))
    for line, cells, height in records(source, layout.separator, lines.name, first):
        if not any(map(str.strip, cells)) and len(cells) < max(2, needed):
            blank.append(line)
        elif len(cells) < needed or any(map(str.strip, cells[width:])):
            count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
            rule = "the header names" if layout.named else "other rows have"
            wanted = width if len(cells) > width else needed
            raise file_error(lines.name, line, f"{count}, but {rule} {wanted}")
        else:
            rows.append(cells[:width] + [""] * (width - len(cells)))
            starts.append(line)
        if line + height >= last:
            break
    frame = pl.DataFrame(rows, _schema(width), orient="row")
    return _block(frame, np.array(starts, np.int64), np.array(blank, np.int64))


def _block(frame: pl.DataFrame, lines: Longs, blank: Longs) -> RowBlock:
    """Sets apart the rows that hold nothing but spaces."""
    has_value = np.zeros(frame.height, bool)
    for column in frame:  # the first column is usually enough
        has_value |= column.str.contains(r"\S").fill_null(False).to_numpy()
        if has_value.all():
            return RowBlock(frame, lines, lines[:0], blank)
    return RowBlock(frame.filter(pl.Series(has_value)), lines[has_value], lines[~has_value], blank)


def _schema(width: int) -> pl.Schema:
    return pl.Schema({str(place): pl.String() for place in range(width)})
