"""Splits delimited text into cells, and finds the separator that fits it best.

Polars splits a block in which every line has all its cells, and quotes stand only around cells. It
cannot say which line is at fault, and it misreads stray quotes, so any other block goes to Python's
csv module.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from knn.arrays import Longs
from knn.errors import InputError, file_error
from knn.formats.input import as_text, in_utf8, not_in, refusing
from knn.limits import LINE_RULE, MAX_BLANK_ROWS, MAX_LINE_BYTES
from knn.tables.spelling import is_number

FEED = ord("\n")
SEPARATORS = "\t;,|"  # the earlier wins a tie, since the later is likelier to be inside cells
BLANKS = " "  # as a separator, any run of spaces and tabs
SAMPLE_RECORDS = 50


class TextLayout(NamedTuple):
    separator: str
    titles: list[str]  # the columns' names; without a header, 0, 1, 2 and so on
    first_line: int  # where the rows of data begin
    named: bool = True
    is_ambiguous: bool = False  # the header is 0, 1, 2, which these rows could hold too


class TextRecord(NamedTuple):
    line: int  # where it starts
    cells: list[str]
    height: int = 1  # in lines

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")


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


def records(
    lines: Iterable[str], separator: str, name: str, first: int = 1
) -> Iterator[TextRecord]:
    """Splits lines with Python's csv module, which tolerates stray quotes and counts lines."""
    csv.field_size_limit(MAX_LINE_BYTES)
    lines = map(single_spaced, lines) if separator == BLANKS else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    done = 0
    try:
        for cells in reader:
            yield TextRecord(first + done, cells, reader.line_num - done)
            done = reader.line_num
    except csv.Error as error:
        raise file_error(name, first + done, "a quoted cell does not end with its quote") from error


def single_spaced(text: str) -> str:
    """Puts one space between the cells of whole lines. Runs that may be inside quotes stay."""
    if text[:1] != " " and not any(run in text for run in ("\t", "  ", " \n", "\n ")):
        return text
    return "\n".join(
        line.replace("\t", " ").strip() if '"' in line else " ".join(line.split())
        for line in text.split("\n")
    )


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


class Sample(NamedTuple):
    """A file's first records that are not blank, as one separator splits them."""

    separator: str
    records: list[TextRecord]

    @property
    def body(self) -> list[TextRecord]:
        """Returns the records that are least likely to be titles."""
        return self.records[len(self.records) // 2 :]

    @property
    def fit(self) -> tuple[int, int]:
        """Counts the rows of the body that agree on their width, and the numbers in those."""
        width, agreeing = usual_width(self.body)
        rows = (record.cells for record in self.body if len(record.cells) == width)
        return agreeing, sum(sum(map(is_number, cells[:100])) for cells in rows)


def samples(lines: list[str], name: str) -> Iterator[Sample]:
    """Splits the lines by each separator that they may have, the likeliest first."""
    if hint := re.match(r'"?sep=([ -~\t])"?\n', lines[0] if lines else ""):
        yield Sample(hint[1], _sample(lines, hint[1], name).records[1:])
        return
    found = [_sample(lines, separator, name) for separator in SEPARATORS]
    best = max(found, key=lambda sample: usual_width(sample.records)[1])
    if not usual_width(best.records)[1]:  # one column, or rows that disagree: the first decides
        best = next((s for s in found if s.records and len(s.records[0].cells) > 1), best)
    spaced = _sample(lines, BLANKS, name)
    if all(spaced.fit) and spaced.fit > best.fit:
        yield spaced
    yield best


def one_column(lines: list[str], name: str) -> Sample | None:
    """Returns the lines unsplit if they are numbers below one name, even with commas in them."""
    sample = _sample(lines, SEPARATORS[0], name)
    for record in reversed(sample.records):
        if len(record.cells) > 1 or not is_number(record.cells[0]):
            is_name = len(record.cells) == 1 and not re.search("^#|[;,|]", record.cells[0])
            return sample if is_name and record is not sample.records[-1] else None
    return None


def usual_width(sample: list[TextRecord]) -> tuple[int, int]:
    """Returns the commonest number of cells, and how many rows have it (0 for a single cell)."""
    widths = Counter(len(record.cells) for record in sample)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return width, widths[width] if width > 1 else 0


def _sample(lines: list[str], separator: str, name: str) -> Sample:
    sample = Sample(separator, [])
    with suppress(InputError):  # another separator may still fit
        filled = (r for r in records(lines, separator, name) if any(map(str.strip, r.cells)))
        for record in islice(filled, SAMPLE_RECORDS):
            sample.records.append(record)
    return sample
