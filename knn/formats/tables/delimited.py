"""Delimited text as spreadsheets save it -> named columns of text.

Polars reads the body of a regular file. Python's csv module finds the header, and takes over
where Polars refuses, since it forgives stray quotes and can say which line is at fault.
"""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knn.errors import InputError, file_error

log = logging.getLogger("knn")

SEPARATORS = "\t;,|"  # where two fit equally, the other's marks are more likely data
SAMPLE_RECORDS = 50
MOST_CELL_CHARACTERS = 1 << 30


class Record(NamedTuple):
    line: int  # where it starts
    cells: list[str]


class Cells(NamedTuple):
    header: list[str]
    frame: pl.DataFrame  # a column for each name in the header; an empty cell may be null
    lines: NDArray[np.int64]  # where each row starts
    separator: str


def read_cells(data: bytes, encoding: str, name: str) -> Cells:
    data = _as_utf8(data, encoding, name)
    csv.field_size_limit(MOST_CELL_CHARACTERS)
    separator, header = _find_header(data, name)
    width = len(header.cells)
    frame, lines = _regular_body(data, separator, header) or _any_body(
        data, separator, header, name
    )
    keep = np.zeros(frame.height, bool)
    for column in frame:  # seldom more than the first is needed
        unknown = np.flatnonzero(~keep)
        keep[unknown] = column.gather(unknown).str.contains(r"\S").fill_null(False).to_numpy()
        if keep.all():
            break
    if width == 1:  # a blank line between two values is then a missing value
        keep = np.logical_or.accumulate(keep[::-1])[::-1]
    if not keep.all():
        frame, lines = frame.filter(pl.Series(keep)), lines[keep]
    return Cells([cell.strip() for cell in header.cells], frame, lines, separator)


def _as_utf8(data: bytes, encoding: str, name: str) -> bytes:
    """The text in UTF-8, with no byte order mark, and a line feed at the end of each line."""
    if encoding != "utf-8" or not data.isascii():
        try:
            data = data.decode(encoding).encode()
        except UnicodeDecodeError:
            if b"\0" not in data:
                log.warning("%s is not UTF-8; reading it as Windows-1252", name)
            data = data.decode("cp1252", "replace").encode()
    if (nul := data.find(b"\0")) >= 0:
        line = data.count(b"\n", 0, nul) + 1
        raise file_error(name, line, "a NUL byte: the file is damaged, or is not a table")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def _records(data: bytes, separator: str, name: str) -> Iterator[Record]:
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise file_error(name, line, "a quoted cell does not end with its quote") from error


def _find_header(data: bytes, name: str) -> tuple[str, Record]:
    """The separator, and the first record that is not a title, a comment or blank."""
    hint = re.match(rb'"?sep=([!-~\t])"?\n', data)
    samples = {
        separator: _sample(data, separator, name)[bool(hint) :]
        for separator in (hint[1].decode() if hint else SEPARATORS)
    }
    separator = max(samples, key=lambda separator: _usual_width(samples[separator])[1])
    width, _ = _usual_width(samples[separator])
    for number, record in enumerate(samples[separator] if width > 1 else []):
        first, *rest = record.cells
        if any(map(str.strip, rest)) and (first[:1] != "#" or len(record.cells) == width):
            if number and all(re.fullmatch(r"[-+\d.]+", cell) for cell in record.cells):
                break  # what looked like a title names one column of numbers with commas
            return separator, record._replace(cells=[first.removeprefix("# "), *rest])

    # One column, unless the rows disagree about their width: then the first one decides.
    for separator, sample in samples.items():
        if sample and len(sample[0].cells) > 1:
            return separator, sample[0]
    for record in samples[separator := next(iter(samples))]:
        if not record.cells[0].startswith("#"):
            return separator, record
    raise file_error(name, None, "there is no row of column names")


def _sample(data: bytes, separator: str, name: str) -> list[Record]:
    """The first records that are not blank."""
    sample = []
    with suppress(InputError):  # perhaps only this separator's fault
        records = (r for r in _records(data, separator, name) if any(map(str.strip, r.cells)))
        for record in islice(records, SAMPLE_RECORDS):
            sample.append(record)
    return sample


def _usual_width(sample: list[Record]) -> tuple[int, int]:
    """The number of cells in a row, and how many rows agree. None do on a single cell."""
    widths = Counter(len(record.cells) for record in sample)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return width, widths[width] if width > 1 else 0


def _schema(header: Record) -> pl.Schema:
    return pl.Schema({str(place): pl.String() for place in range(len(header.cells))})


def _regular_body(
    data: bytes, separator: str, header: Record
) -> tuple[pl.DataFrame, NDArray[np.int64]] | None:
    quoted = b'"' in data
    if quoted and f'{separator} "'.encode() in data:  # Polars would take these quotes as text
        return None
    try:
        frame = pl.read_csv(
            data, separator=separator, skip_lines=header.line - 1, infer_schema=False,
            has_header=False,
        )  # fmt: skip
    except pl.exceptions.PolarsError:
        return None
    if frame.width != len(header.cells):
        return None
    frame.columns = _schema(header).names()
    heights = np.ones(frame.height, np.int64)
    if quoted:
        breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        heights += frame.select(breaks).to_series().to_numpy()
    return frame[1:], header.line + heights.cumsum()[:-1]


def _any_body(
    data: bytes, separator: str, header: Record, name: str
) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    width, rows, lines = len(header.cells), [], []
    for line, cells in _records(data, separator, name):
        if line > header.line:
            if any(map(str.strip, cells[width:])):
                raise file_error(name, line, f"{len(cells)} cells, but the header names {width}")
            rows.append(cells[:width] + [""] * (width - len(cells)))
            lines.append(line)
    return pl.DataFrame(rows, _schema(header), orient="row"), np.array(lines, np.int64)
