"""The top of a delimited table: its separator, and the line that names its columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from knn.errors import InputError, file_error
from knn.limits import MAX_LINE_BYTES

SEPARATORS = "\t;,|"  # where two fit equally, the other's marks are more likely data
SAMPLE_RECORDS = 50


class Record(NamedTuple):
    line: int  # where it starts
    cells: list[str]
    height: int = 1  # in lines


def records(lines: Iterable[str], separator: str, name: str, first: int = 1) -> Iterator[Record]:
    """Python's csv module forgives stray quotes, and can say which line is at fault."""
    csv.field_size_limit(MAX_LINE_BYTES)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    done = 0
    try:
        for cells in reader:
            yield Record(first + done, cells, reader.line_num - done)
            done = reader.line_num
    except csv.Error as error:
        raise file_error(name, first + done, "a quoted cell does not end with its quote") from error


def find_header(lines: list[str], name: str) -> tuple[str, Record]:
    """The separator, and the first record that is not a title, a comment or blank."""
    hint = re.match(r'"?sep=([!-~\t])"?\n', lines[0]) if lines else None
    samples = {
        separator: _sample(lines, separator, name)[bool(hint) :]
        for separator in (hint[1] if hint else SEPARATORS)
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


def _sample(lines: list[str], separator: str, name: str) -> list[Record]:
    """The first records that are not blank."""
    sample = []
    with suppress(InputError):  # perhaps only this separator's fault
        filled = (r for r in records(lines, separator, name) if any(map(str.strip, r.cells)))
        for record in islice(filled, SAMPLE_RECORDS):
            sample.append(record)
    return sample


def _usual_width(sample: list[Record]) -> tuple[int, int]:
    """The number of cells in a row, and how many rows agree. None do on a single cell."""
    widths = Counter(len(record.cells) for record in sample)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return width, widths[width] if width > 1 else 0
