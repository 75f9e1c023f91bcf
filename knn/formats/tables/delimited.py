"""Delimited text as spreadsheets save it -> columns of text, some rows at a time.

Polars reads a regular stretch: one in which every line has all its cells, and quotes stand only
round them. Python's csv module takes any other.
"""

import io
import logging
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from knn.arrays import Longs
from knn.errors import InputError, file_error
from knn.formats.input import PIECE_BYTES
from knn.formats.tables.header import Hints, Layout, find_layout
from knn.formats.tables.records import BLANKS, SAMPLE_RECORDS, records, single_spaced
from knn.limits import LINE_RULE, MAX_BLANK_ROWS, MAX_COLUMNS, MAX_LINE_BYTES

log = logging.getLogger("knn")

TITLE_LINES = 10_000  # among which the header is looked for
SAMPLE_BYTES = 256 << 10
QUOTE, FEED = b'"\n'


class Rows(NamedTuple):
    frame: pl.DataFrame  # a column for each title, called by its place; an empty cell may be null
    lines: Longs  # where each row starts


class _Lines:
    """A text's lines, counted, and checked for what no table holds."""

    def __init__(self, path: str, encoding: str, name: str) -> None:
        self._text = open(path, encoding=encoding, errors="surrogateescape")  # noqa: SIM115
        self._name, self.next = name, 1

    def read(self, size: int = 0) -> str:
        """`size` characters and the rest of their line, with a line feed at its end."""
        try:
            block, end = self._text.read(size), self._text.readline(MAX_LINE_BYTES + 1)
        except UnicodeError as error:
            raise self._unreadable(None) from error
        if len(end) > MAX_LINE_BYTES:
            raise file_error(self._name, self.next + block.count("\n"), LINE_RULE)
        block += end
        if (nul := block.find("\0")) >= 0:
            cause = "a NUL byte: the file is damaged, or is not a table"
            raise file_error(self._name, self.next + block.count("\n", 0, nul), cause)
        block += "\n" * (block[-1:] not in "\n")
        try:
            self.data = block.encode()  # the same in UTF-8
        except UnicodeEncodeError as error:  # a surrogate stands for a byte that did not decode
            raise self._unreadable(self.next + block.count("\n", 0, error.start)) from error
        self.next += int(np.count_nonzero(np.frombuffer(self.data, np.uint8) == FEED))
        return block

    def close(self) -> None:
        self._text.close()

    def _unreadable(self, line: int | None) -> InputError:
        cause = f"this cannot be read as {self._text.encoding}: name its encoding with --encoding"
        return file_error(self._name, line, cause)


class Delimited:
    """A text file, whose rows can be read any number of times.

    `form` is that of Unicode which its first bytes suggest, and serves if `encoding` is not known.
    """

    def __init__(self, path: str, name: str, form: str, encoding: str | None) -> None:
        self._path, self._name = path, name
        self._encoding = encoding or _checked(path, form, name)

    def find_layout(self, hints: Hints) -> Layout:
        head: list[str] = []
        with closing(_Lines(self._path, self._encoding, self._name)) as lines:
            filled = size = 0
            while filled <= SAMPLE_RECORDS and len(head) < TITLE_LINES:
                if (size > SAMPLE_BYTES and len(head) > 2) or not (line := lines.read()):
                    break
                if max(map(line.count, ",;\t|")) >= MAX_COLUMNS:
                    cause = f"there are more than {MAX_COLUMNS:,} columns"
                    raise file_error(self._name, len(head) + 1, cause)
                head.append(line)
                size += len(line)
                # A cell in quotes may run over many lines.
                filled += '"' not in line and line.strip(" \t,;|\n") != ""
        return find_layout(head, self._name, hints)

    def rows(self, layout: Layout, size: int) -> Iterator[Rows]:
        """Those that are not blank, from about `size` characters at a time, and at least once."""
        cutter, filled, blank = _Cutter(layout, self._name), 0, 0
        waiting = np.empty(0, np.int64)  # blank lines that no value has followed yet
        with closing(_Lines(self._path, self._encoding, self._name)) as lines:
            while lines.next < layout.first_line and lines.read():
                pass
            first, block = lines.next, lines.read(size)
            while True:
                found, empty = cutter.rows(block, first, lines)
                found, spaces = _without_blank_rows(found)
                filled, blank = filled + len(found.lines), blank + len(empty) + len(spaces)
                if blank > MAX_BLANK_ROWS + 10 * filled:
                    cause = f"more than {MAX_BLANK_ROWS:,} rows are blank"
                    raise file_error(self._name, first, cause)
                if len(layout.titles) == 1:  # a blank line between two values is a missing value
                    found, waiting = _with_gaps(found, np.concatenate([waiting, empty, spaces]))
                yield found
                first, block = lines.next, lines.read(size)
                if not block:
                    return


class _Cutter:
    """Cuts lines into the cells of a layout."""

    def __init__(self, layout: Layout, name: str) -> None:
        self.separator, self.titles, self._name = layout.separator, layout.titles, name
        self._rule = "the header names" if layout.named else "other rows have"
        self._schema = pl.Schema({str(place): pl.String() for place in range(len(self.titles))})
        # Without a header of its own, Polars takes a row that begins with x^ for packed data.
        self._header = (self.separator.join(self._schema) + "\n").encode()

    def rows(self, block: str, first: int, lines: _Lines) -> tuple[Rows, Longs]:
        """Those of the block that `lines` has just given, and its lines that are empty."""
        data = single_spaced(block).encode() if self.separator == BLANKS else lines.data
        return self._regular(data, first) or self._irregular(block, first, lines)

    def _regular(self, data: bytes, first: int) -> tuple[Rows, Longs] | None:
        codes, separator = np.frombuffer(data, np.uint8), ord(self.separator)
        feeds, marks = codes == FEED, codes == separator
        ends = np.flatnonzero(feeds)
        numbers = np.arange(first, first + len(ends) + 1)  # of the line after each end
        if QUOTE in data:
            quotes = np.flatnonzero(is_quote := codes == QUOTE)
            beside = codes[np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])]
            if len(quotes) % 2 or not np.isin(beside, [separator, FEED, QUOTE]).all():
                return None
            outside = ~np.logical_xor.accumulate(is_quote)
            marks &= outside
            ends, numbers = ends[outside[ends]], numbers[np.append(True, outside[ends])]
        is_empty, starts = np.diff(ends, prepend=-1) == 1, numbers[:-1]
        if is_empty.all():
            return Rows(pl.DataFrame(schema=self._schema), starts[:0]), starts
        widths = np.add.reduceat(marks, np.append(0, ends[:-1] + 1), dtype=np.int32)[~is_empty] + 1
        if (widths != len(self.titles)).any():
            return None
        if is_empty.any():
            data = np.delete(codes, ends[is_empty]).tobytes()
        try:
            frame = pl.read_csv(self._header + data, separator=self.separator, schema=self._schema)
        except pl.exceptions.PolarsError:
            return None
        return (
            (Rows(frame, starts[~is_empty]), starts[is_empty])
            if len(frame) == len(widths)
            else None
        )

    def _irregular(self, block: str, first: int, lines: _Lines) -> tuple[Rows, Longs]:
        """It reads on past the block, to the end of the last record."""
        width, last = len(self.titles), lines.next
        named = max((place + 1 for place, title in enumerate(self.titles) if title), default=0)
        rows, starts, empty = [], [], []
        source = chain(io.StringIO(block, "\n"), iter(lines.read, ""))
        for line, cells, height in records(source, self.separator, self._name, first):
            if not any(map(str.strip, cells)):
                empty.append(line)
            elif len(cells) < named or any(map(str.strip, cells[width:])):
                count = f"{len(cells)} cell{'s' * (len(cells) != 1)}"
                wanted = width if len(cells) > width else named
                raise file_error(self._name, line, f"{count}, but {self._rule} {wanted}")
            else:
                rows.append(cells[:width] + [""] * (width - len(cells)))
                starts.append(line)
            if line + height >= last:
                break
        frame = pl.DataFrame(rows, self._schema, orient="row")
        return Rows(frame, np.array(starts, np.int64)), np.array(empty, np.int64)


def _checked(path: str, form: str, name: str) -> str:
    """That form of Unicode, unless the file was taken for UTF-8 and is not."""
    try:
        with open(path, encoding=form, newline="") as file:
            while form == "utf-8" and file.read(PIECE_BYTES):
                pass
    except UnicodeDecodeError as error:
        if b"\0" not in error.object:
            log.warning(
                "%s is not UTF-8; reading it as Windows-1252 (--encoding names another)", name
            )
        return "cp1252"
    return form


def _without_blank_rows(found: Rows) -> tuple[Rows, Longs]:
    """Those that hold more than spaces and separators, and the lines of the others."""
    frame, lines = found
    keep = np.zeros(frame.height, bool)
    for column in frame:  # seldom more than the first is needed
        unknown = np.flatnonzero(~keep)
        keep[unknown] = column.gather(unknown).str.contains(r"\S").fill_null(False).to_numpy()
        if keep.all():
            return found, lines[:0]
    return Rows(frame.filter(pl.Series(keep)), lines[keep]), lines[~keep]


def _with_gaps(found: Rows, blank: Longs) -> tuple[Rows, Longs]:
    """Puts a null in the place of each blank line before the last row, and returns the rest."""
    is_gap = blank < found.lines.max(initial=0)
    lines = np.concatenate([found.lines, blank[is_gap]])
    frame = pl.concat([found.frame, found.frame.clear(int(is_gap.sum()))])
    return Rows(frame[order := lines.argsort()], lines[order]), blank[~is_gap]
