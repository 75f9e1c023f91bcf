"""Reads a table's columns as numbers, by the file's conventions for decimals and dates."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl

from knn.arrays import LARGEST_FLOAT, Doubles, Flags, Values
from knn.checks.digits import LARGE
from knn.tables import spelling
from knn.tables.delimited import BLANKS
from knn.tables.reader import MARK_NAMES, TableFile
from knn.tables.spelling import DAY_FIRST, MARKED, MONTH_FIRST, PLAIN, UNIT, is_number, stacked
from knn.tables.table import Cell, Table, option

# A cell counts for the first pattern that it matches. A name with a question mark is ambiguous.
MARKS = {f"{mark}?": rf"^[-+]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$" for mark in ".,"} | MARKED
_DATE = r"^(?:{})[-/.](?:{})[-/.](?:\d{{4}}|\d\d)\b".format
_MONTH, _DAY = r"0?\d|1[0-2]", r"1[3-9]|[23]\d"
ORDERS = {
    "either": "|".join(_DATE(f"0?{month}", f"0?{month}") for month in range(1, 13)),
    "?": _DATE(_MONTH, _MONTH),
    DAY_FIRST: _DATE(_DAY, _MONTH),
    MONTH_FIRST: _DATE(_MONTH, _DAY),
}

FEW_WORDS = 3  # up to this many words among numbers may be typos, or mean a missing value
WITH_UNIT = r"^[-+]?[0-9][0-9.,]*\s*[^0-9\s.,:/-]{1,6}$"


class Conventions:
    """Says if 1,200 is twelve hundred in a file, and if 01/02/2024 is in January in a column.

    The first cell that can be read in only one way decides. If there is none, the `other` table
    (the queries for the points, and the reverse) may decide. `columns` maps each numeric column of
    the training table to its name in this file.
    """

    def __init__(self, file: TableFile, columns: Mapping[str, str]) -> None:
        self._file, self._columns = file, columns
        self.other: Conventions | None = None
        layout = file.layout
        self._separator = layout.separator if layout and len(layout.titles) > 1 else None
        self._orders: dict[str, str] = {}

    def decimal_mark(self) -> str:
        """Returns the decimal mark. If that is ambiguous, adds a fault and returns the likelier."""
        if mark := self._file.decimal_mark or self._own_mark():
            return mark
        if not self._marks:
            return "."
        is_alike = self.other and len({self._separator, self.other._separator} - {None}) < 2
        if self.other and is_alike and (mark := self.other._own_mark()):
            return mark
        name, cell = next(iter(self._marks.items()))
        thousands, decimals = ("point", "comma") if name == ",?" else ("comma", "point")
        cause = f"give --decimal {thousands} for thousands, or --decimal {decimals} for decimals"
        likelier = thousands if self._separator == ";" else "point"
        self._file.faults.add(f"{cell}, which is ambiguous: {cause}", f"--decimal {likelier}")
        return MARK_NAMES[likelier]

    def date_order(self, column: str) -> str:
        """Returns the order of day and month. If it cannot be told, that is a fault."""
        if column not in self._orders:
            found = self._dates(column)
            theirs = self.other._dates(column) if self.other and "?" in found else {}
            orders = [each for each in (*found, *theirs) if each in (DAY_FIRST, MONTH_FIRST)]
            if "?" in found and not orders:
                cause = "which may have the day or the month first (write dates as 2024-01-31)"
                self._file.faults.add(f"{found['?']}, {cause}", option("--ignore", column))
            self._orders[column] = orders[0] if orders else DAY_FIRST
        return self._orders[column]

    def _own_mark(self) -> str | None:
        """Returns the mark that this file shows by itself, if it shows one."""
        if shown := MARKED.keys() & self._marks.keys():
            return shown.pop()
        # Commas or blanks between the cells go with a decimal point, and so do dollars and pounds.
        comma = self._marks.get(",?")
        is_usual = re.match(r"[-(]?[$£]", comma.text) if comma else ".?" in self._marks
        return "." if self._separator in (",", BLANKS) and is_usual else None

    @cached_property
    def _marks(self) -> dict[str, Cell]:
        return self._first_matches(list(self._columns.values()), MARKS, list(MARKED))

    def _dates(self, column: str) -> dict[str, Cell]:
        own = [self._columns[column]] if column in self._columns else []
        return self._first_matches(own, ORDERS, [DAY_FIRST, MONTH_FIRST])

    def _first_matches(
        self, columns: Sequence[str], patterns: Mapping[str, str], decisive: Sequence[str]
    ) -> dict[str, Cell]:
        """Finds a cell for each pattern, reading only until one of the `decisive` has matched."""
        found: dict[str, Cell] = {}
        columns = [each for each in columns if self._file.top.column(each).dtype == pl.String]
        for part in chain([self._file.top], self._file.parts()) if columns else ():
            cells = spelling.tidied(stacked(part.cells(columns)))
            for name, pattern in patterns.items():
                if (matches := cells.str.contains(pattern)).any():
                    place, row = divmod(matches.arg_true()[0], len(part))
                    found.setdefault(name, part.cell(row, columns[place]))
                    if name in decisive:
                        return found
                    cells = cells.set(matches, "")
        return found


class NumberReader:
    """Parses some columns of each part of a file. Bad cells are added to the file's faults.

    `columns` maps each numeric column of the training table to its name in this file. `to_fill` is
    the option to suggest for missing values.
    """

    def __init__(self, file: TableFile, columns: Mapping[str, str], to_fill: str) -> None:
        self._file, self._names, self.columns = file, list(columns), list(columns.values())
        self.conventions = Conventions(file, columns)
        self._to_fill = [] if file.options.missing else [to_fill]
        self._mark: str | None = None  # the decimal mark, once a cell has needed it
        self._units: dict[int, dict[str, Cell]] = {}  # by column, the first cell with each unit
        self.first_gaps: dict[int, Cell] = {}  # each column's first missing cell, empty rows aside
        self._has_plain = np.zeros(len(columns), bool)
        self._words: dict[int, set[str]] = {}  # by column, some of the cells that are no numbers

    def read(self, part: Table) -> Values:
        """Returns a matrix with NaN for what is missing, and 0 for what is no number.

        The matrix is float32 if the file is, long double if its digits need that, and else float64.
        """
        if not self.columns or not len(part):
            return np.empty((len(part), len(self.columns)))
        frame = _as_numbers_or_text(part.cells(self.columns))
        matrix, sizes = self._parsed(frame, part), np.zeros(len(self.columns))
        if not (matrix.min() > -LARGE and matrix.max() < LARGE):  # also true if any value is NaN
            is_gap, is_bad = np.isnan(matrix).T & ~part.is_empty, abs(matrix) > LARGEST_FLOAT
            for j in np.flatnonzero(is_gap.any(axis=1)).tolist():
                if j not in self.first_gaps:
                    self.first_gaps[j] = part.cell(int(is_gap[j].argmax()), self.columns[j])
            for j in np.flatnonzero(is_bad.any(axis=0)).tolist():
                self._refuse(part, j, is_bad[:, j], frame.to_series(j))
            matrix[is_bad] = 0
            sizes = np.fmax.reduce(abs(matrix))
        precise = matrix
        for j in spelling.columns_at_risk(matrix, sizes):
            if spelling.RESCALED.isdisjoint(self._units.get(j, ())):
                cells, mark = frame.to_series(j), self._mark or "."
                exact = spelling.exact_column(cells, matrix[:, j], mark, self._file.name)
                if exact is not None:
                    precise = precise.astype(np.longdouble, copy=False)
                    precise[:, j] = exact
        return precise

    def units(self) -> dict[str, str]:
        """Returns the unit of each column that has a number. A second unit in one is a fault."""
        found = {name: PLAIN for name, has in zip(self._names, self._has_plain, strict=True) if has}
        for j, cells in self._units.items():
            name, (unit, *others) = self._names[j], cells
            remedy = option("--ignore", name)
            if others:
                cause = f"though it has {unit} elsewhere (give it one unit)"
                self._file.faults.add(f"{cells[others[0]]}, {cause}", remedy)
            elif name in found and not spelling.do_units_agree(unit, PLAIN):
                cause = f"though it has {PLAIN} too (give it one unit)"
                self._file.faults.add(f"{cells[unit]}, {cause}", remedy)
            found[name] = unit
        return found

    def _parsed(self, frame: pl.DataFrame, part: Table) -> Doubles:
        """Returns a matrix with NaN for what is missing, and infinity for what is no number."""
        texts = [name for name, kind in frame.schema.items() if kind == pl.String]
        values = frame
        if texts and not self._mark:  # whole numbers need no search for the decimal mark
            values = frame.cast(dict.fromkeys(texts, pl.Int64), strict=False)
            others = [name for name in texts if values[name].has_nulls()]
            if others and stacked(frame[others]).str.contains("[.,]").any():
                self._mark, values = self.conventions.decimal_mark(), frame
        if set(frame.dtypes) != {pl.Float32()}:
            values = values.cast(pl.Float64, strict=False)
        matrix: Doubles = values.to_numpy(order="c", writable=True)  # a null becomes NaN
        is_plain = ~np.isnan(matrix)
        if self._mark != "," and not self._file.missing.numbers:
            has_nan = set(np.array(frame.columns)[~is_plain.all(axis=0)])
            texts = [name for name in texts if name in has_nan]
        if texts:
            cells, places = stacked(frame[texts]), list(map(frame.get_column_index, texts))
            numbers = spelling.as_numbers(cells, self._mark or ".")
            numbers[self._file.missing.flags(cells, numbers)] = np.nan
            has_unit = cells.str.contains(UNIT).fill_null(False).to_numpy() | np.isinf(numbers)
            numbers, has_unit = numbers.reshape(len(texts), -1), has_unit.reshape(len(texts), -1)
            for i in np.flatnonzero(has_unit.any(axis=1)).tolist():
                self._note_units(part, places[i], cells.slice(i * len(part), len(part)), numbers[i])
            matrix[:, places], is_plain[:, places] = numbers.T, ~(has_unit | np.isnan(numbers)).T
        self._has_plain |= is_plain.any(axis=0)
        return matrix

    def _note_units(self, part: Table, j: int, cells: pl.Series, values: Doubles) -> None:
        """Records a column's units. In `values`, replaces the infinity of each date by its days."""
        units, is_other = cells.str.extract(f"({UNIT})"), np.isinf(values)
        if cells.filter(is_other).str.contains(spelling.MOMENT).any():
            has_order = cells.str.contains(spelling.YEAR_LAST).any()
            order = self.conventions.date_order(self._names[j]) if has_order else DAY_FIRST
            days, kinds = spelling.as_days(cells, order)
            values[is_other] = days.filter(is_other).fill_null(np.inf).to_numpy()
            units = kinds.zip_with(pl.Series(is_other), units)
        units = units.set(pl.Series(~np.isfinite(values)), None)
        for unit in units.drop_nulls().unique(maintain_order=True):
            cell = part.cell((units == unit).arg_true()[0], self.columns[j])
            self._units.setdefault(j, {}).setdefault(unit, cell)

    def _refuse(self, part: Table, j: int, is_bad: Flags, cells: pl.Series) -> None:
        """Adds a fault for a column's first bad cell, with options that resolve all of them."""
        cell, mark = part.cell(int(is_bad.argmax()), self.columns[j]), self._mark or "."
        words = self._words.setdefault(j, set())
        bad = cells.filter(is_bad).cast(pl.String).str.strip_chars()
        words.update(bad.unique().head(FEW_WORDS + 1))
        options, cause = [option("--ignore", self._names[j])], "is not a number"
        if len(words) <= FEW_WORDS and self._file.layout:
            options = [*(option("--na", word) for word in sorted(words)), *self._to_fill]
            cause += " (correct it, or --na takes it for a missing value)"
        elif re.match(WITH_UNIT, cell.text):
            cause = "is a number with a unit (remove the unit, or --ignore leaves the column out)"
        else:
            cause += " (correct it, or --ignore leaves the column out)"
        has_mark, fits_mark = re.search("[.,]", cell.text), re.match(MARKED[mark], cell.text)
        if is_number(cell.text) and has_mark and not fits_mark:
            cause = f"is ambiguous (elsewhere {mark!r} marks the decimals)"
        elif is_number(cell.text):
            cause = "is too large for single precision"
        elif spelling.is_moment(cell.text):
            cause = "is not a valid date or time, or orders day and month unlike those above"
        key = self._file.name, cell.column
        self._file.faults.add(f"{cell}, which {cause}", *options, key=key)


def _as_numbers_or_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Converts Parquet's other types: durations to days, and the rest to text."""
    for name, kind in frame.schema.items():
        if kind == pl.String or kind.is_numeric() or kind == pl.Boolean:
            continue
        if kind.is_nested() or kind == pl.Binary:
            cells = pl.Series(name, [str(kind)] * len(frame))
        elif kind == pl.Duration:
            cells = frame[name].dt.total_microseconds() / spelling.MICROSECONDS_IN_A_DAY
        elif kind == pl.Time:
            cells = frame[name].dt.to_string("%T%.f")
        else:
            cells = frame[name].cast(pl.String)
        frame = frame.with_columns(cells)
    return frame
