"""Finds which line of a text table names its columns, if any does, and where its rows begin."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import closing
from itertools import chain, compress, pairwise
from typing import NamedTuple

from knn.checks.columns import folded
from knn.errors import file_error
from knn.limits import MAX_COLUMNS
from knn.tables import delimited
from knn.tables.delimited import BLANKS, Lines, Sample, TextLayout, TextRecord, usual_width
from knn.tables.spelling import is_amount, is_moment, is_number, plain_values
from knn.tables.table import TableFaults

TITLE_LINES = 10_000  # the most lines that are searched for the header
SAMPLE_BYTES = 256 << 10
RISING_NAMES = 10  # this many rising numbers in a row may be names, such as years or wavelengths
ROWS_TO_JUDGE_SIZE = 3  # are needed to judge the usual size of the numbers
HEADER_OR_DATA = "give --no-header, or --header if it names the columns"


class Hints(NamedTuple):
    """What is known of a header before it is read."""

    present: bool | None = None  # whether there is a header, if the user has said
    names: Sequence[str] = ()  # the names that it is expected to hold
    optional: bool = False  # whether a first row that looks like data is taken for data, unasked
    missing: Collection[str] = ()  # the spellings of a missing value
    values: Collection[str] = ()  # the training table's categories, which are no names


def find_layout(source: Lines, hints: Hints, faults: TableFaults) -> TextLayout:
    """Finds a file's layout from its first lines. If that is unclear, adds a fault and guesses."""
    lines, name = _first_lines(source), source.name
    alone = None if hints.present is False else delimited.one_column(lines, name)
    for sample in [alone] if alone else delimited.samples(lines, name):
        top = _FirstRecords(sample, lines, hints)
        if sample.separator != BLANKS or hints.present is False or top.explains_its_rows():
            break
    if not top.records:
        raise file_error(name, None, "there is no row of column names")
    if hints.present is False:
        return top.without_header()
    header = top.likeliest_header()
    is_series, is_data = top.is_series_or_data(header), top.is_data(header)
    could_be_data = is_series or is_data or top.has_known_category(header)
    if hints.present or top.is_expected(header) or not could_be_data:
        return top.below(header)._replace(is_ambiguous=top.is_ambiguous_count(header))
    # A first row with none of the expected names is data: as a header it would match nothing.
    if hints.optional and (is_data or hints.names) and not top.hits(header):
        return top.without_header()
    cause = "this row looks like data" if is_data else "this row could be data"
    is_header = is_series and not hints.optional  # otherwise advise what cannot lose a row
    line = f"{name}:{header.line}: {cause}: {HEADER_OR_DATA}"
    faults.add(line, "--header" if is_header else "--no-header")
    return top.below(header) if is_header else top.without_header()


def _first_lines(lines: Lines) -> list[str]:
    """Reads enough lines to find the separator and the header in."""
    found: list[str] = []
    filled = size = 0
    with closing(lines):
        while filled <= delimited.SAMPLE_RECORDS and len(found) < TITLE_LINES:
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


class _FirstRecords:
    """The first records of a file, judged by the rows that follow them."""

    def __init__(self, sample: Sample, lines: list[str], hints: Hints) -> None:
        self._separator, self._lines = sample.separator, lines
        self._expected = set(map(folded, hints.names))
        self._missing, self._values = hints.missing, hints.values
        self._width, _ = usual_width([r for r in sample.body if not r.is_comment] or sample.body)
        self.records = [
            record
            for record in map(self._without_sign, sample.records)
            if not record.is_comment or len(record.cells) == self._width > 1
        ]
        self._rows = [record.cells for record in sample.body if len(record.cells) == self._width]
        columns = list(zip(*self._rows, strict=True))
        self._numeric = [any(is_number(c) or _has_unit(c) for c in column) for column in columns]
        self._filled = sum(any(map(str.strip, column)) for column in columns)

    def likeliest_header(self) -> TextRecord:
        """Picks the header. Titles, details of an export and names of groups may stand above it."""
        above: list[TextRecord] = []
        for record in self.records:
            above.append(record)
            is_row = self.is_data(record) or not (any(self._numeric) or record.is_comment)
            if is_row and _named(record) >= self._filled:
                break
        if self._expected and not any(map(self.hits, above)):
            words = [r for r in self.records if not any(map(is_number, r.cells)) and self.hits(r)]
            above += words if len(words) == 1 else []

        def merit(record: TextRecord) -> tuple[int, ...]:
            names, is_data = min(_named(record), self._filled), self.is_data(record)
            hits = len(self.hits(record)) if not is_data or self.is_expected(record) else 0
            is_plain = not any(map(is_number, record.cells))
            is_wide = names >= min(2, self._filled)
            return hits, is_wide and not is_data, names, is_plain, not record.is_comment

        return max(above, key=merit)

    def hits(self, record: TextRecord) -> set[str]:
        """Returns the expected names that a record holds."""
        return self._expected.intersection(map(folded, _titles(record)))

    def is_expected(self, record: TextRecord) -> bool:
        """Says whether a record holds one expected word, or all the names that are expected."""
        hits = self.hits(record)
        return bool(hits) and (hits == self._expected or not all(map(is_number, hits)))

    def is_data(self, record: TextRecord) -> bool:
        """Says whether a record has mostly numbers in the numeric columns, and no usual names."""
        cells = self._in_numeric_columns(record)
        numbers = [cell for cell in cells if is_number(cell)]
        if record.is_comment or _count_up_from(numbers, 0) or self._is_series(record):
            return False
        is_all_missing = any(self._numeric) and not self._present(record.cells)
        return len(numbers) > len(cells) / 2 or is_all_missing

    def is_series_or_data(self, record: TextRecord) -> bool:
        """Says whether a record's numeric columns hold rising numbers, which may be years."""
        cells = self._in_numeric_columns(record)
        is_plain = all(map(is_number, cells)) and not _count_up_from(cells, 0)
        return is_plain and not record.is_comment and self._is_series(record)

    def has_known_category(self, record: TextRecord) -> bool:
        """Says whether a record looks like data because it holds a known category.

        A category is known if its column has it again, or the training table has it. The record
        must also have only numbers in the numeric columns.
        """
        rows = [row.cells for row in self.records if row.line > record.line]
        again = [a for row in rows for a, b in zip(record.cells, row, strict=False) if a == b]
        again += [cell for cell in record.cells if cell.strip() in self._values]
        words = [cell for cell in self._present(again) if not is_number(cell)]
        return bool(words) and all(map(is_number, self._in_numeric_columns(record)))

    def _present(self, cells: Sequence[str]) -> list[str]:
        return [cell for cell in map(str.strip, cells) if cell not in self._missing]

    def _in_numeric_columns(self, record: TextRecord) -> list[str]:
        """Lists a record's cells in the numeric columns, with 0.5 for any amount or date."""
        cells = self._present(list(compress(record.cells, self._numeric)))
        return ["0.5" if _has_unit(cell) else cell for cell in cells]

    def _is_series(self, record: TextRecord) -> bool:
        """Says whether a record's numbers rise, and are many or far above all those below."""
        if not _rises(record.cells, 2):
            return False
        if _rises(record.cells, RISING_NAMES):
            return not any(_rises(row, RISING_NAMES) for row in self._rows[-1:])
        rows = [row.cells for row in self.records[1:]] if record is self.records[0] else []
        first, below = plain_values(record.cells), plain_values(chain(*rows))
        is_far = len(rows) >= ROWS_TO_JUDGE_SIZE and first[0] > 5 * max(map(abs, below or first))
        return is_far and all(value.is_integer() for value in first)

    def is_ambiguous_count(self, header: TextRecord) -> bool:
        """Says whether a header of 0, 1, 2, as pandas writes it, could also be a row of data."""
        cells = self._in_numeric_columns(header)
        below = (cell.strip().lstrip("-") for row in self._rows for cell in row if is_number(cell))
        is_few = _count_up_from(cells, 0) and len(cells) < RISING_NAMES
        is_few = is_few and all(map(is_number, self.hits(header)))
        return is_few and (len(cells) < 3 or all(map(str.isdigit, below)))

    def explains_its_rows(self) -> bool:
        """Says whether splitting at blanks gives the header as many cells as the rows have."""
        if not self.records:
            return False
        header = self.likeliest_header()
        is_one_name = folded(" ".join(header.cells)) in self._expected
        return len(self.below(header).titles) == self._width and not is_one_name

    def below(self, header: TextRecord) -> TextLayout:
        titles = ["", *_titles(header)] if self._has_row_names(header) else _titles(header)
        return TextLayout(self._separator, titles, header.line + header.height)

    def without_header(self) -> TextLayout:
        """Returns the layout with no header. The rows begin below any comments and titles."""

        def is_title(record: TextRecord) -> bool:
            if len(record.cells) == self._width:
                first, *rest = map(str.strip, record.cells)
                is_words = self._numeric[0] and not (is_number(first) or first in self._missing)
                return record.is_comment or (is_words and bool(rest) and not any(rest))
            is_words = any(self._numeric) and not is_number(record.cells[0])
            return len(record.cells) == 1 or (is_words and not self.is_data(record))

        first = next((r for r in self.records if not is_title(r)), self.records[-1])
        width = self._width - all(not row[-1].strip() for row in self._rows)  # a last separator
        above = "".join(self._lines[: first.line - 1]).strip(f'{self._separator}" \n')
        line = first.line if above or width == 1 else 1  # rows of empty cells may come first
        return TextLayout(self._separator, list(map(str, range(width))), line, named=False)

    def _has_row_names(self, header: TextRecord) -> bool:
        """Says whether each row has a name before its cells, as from R's write.table."""
        rows = [record for record in self.records if record.line > header.line]
        usual = Counter(len(row.cells) for row in rows).most_common(1)
        if not usual or usual[0][0] != len(header.cells) + 1:
            return False
        names = [row.cells[0] for row in rows]
        if len(set(names)) < len(names) or not any(row.cells[-1].strip() for row in rows):
            return False
        if all(self._lines[record.line - 1].startswith('"') for record in (header, *rows)):
            return True
        are_names = _count_up_from(names, 1) or not any(map(is_number, names))
        return are_names and self._separator != "," and len(header.cells) > 1

    def _without_sign(self, record: TextRecord) -> TextRecord:
        """Joins a comment's # to its first word, where splitting at blanks has separated them."""
        if self._separator == BLANKS and record.cells[0] == "#" and len(record.cells) > 1:
            return record._replace(cells=[f"# {record.cells[1]}", *record.cells[2:]])
        return record


def _has_unit(cell: str) -> bool:
    return not is_number(cell) and (is_amount(cell) or is_moment(cell))


def _titles(record: TextRecord) -> list[str]:
    first, *rest = record.cells
    return [cell.strip() for cell in (first.removeprefix("# "), *rest)]


def _named(record: TextRecord) -> int:
    """Counts the cells that are not empty. The first always counts: row names have no title."""
    return 1 + sum(bool(cell.strip()) for cell in record.cells[1:])


def _count_up_from(cells: list[str], first: int) -> bool:
    return bool(cells) and all(cell.strip() == str(j) for j, cell in enumerate(cells, first))


def _rises(cells: list[str], fewest: int) -> bool:
    values = plain_values(cells)
    return len(values) >= fewest and all(a < b for a, b in pairwise(values))
