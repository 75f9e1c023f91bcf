"""A table's columns as numbers, however they are spelled."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from knn.arrays import Doubles, Flags, Values
from knn.formats.arrays import in_range
from knn.formats.tables.cutter import Plain
from knn.formats.tables.faults import Fault, Faults
from knn.formats.tables.marks import OTHER_MARK, Marks, stacked, tidied
from knn.formats.tables.reader import TableFile
from knn.formats.tables.spelling import MARKED, MISSING, is_number
from knn.formats.tables.table import Table

EXACT_WHOLE = 2.0**53  # from here on, a double skips whole numbers
DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|\d\d? \w{3,9} \d{4}|\d\d?:\d\d")
MANY_NAMES = 20  # so many different cells, and none twice, are no categories


class NumberReader:
    """Reads some columns from each part of a file. `report` then says which cannot be used."""

    def __init__(self, file: TableFile, columns: Sequence[str], faults: Faults) -> None:
        self.columns, self._file, self._faults = list(columns), file, faults
        self.marks = Marks(file, columns, faults)
        self._mark: str | None = None  # until a cell has one
        self.present, self._unusable = np.zeros((2, len(columns)), np.int64)  # cells, by column
        self._first_faults: dict[int, Fault] = {}
        self.first_gaps: dict[int, Fault] = {}

    def parts(self) -> Iterator[Table]:
        """The file's. Text that is plain numbers in its first rows is parsed as that at once."""
        if not (self._file.layout and self.columns):
            return self._file.parts()
        top = self._file.top.cells(self.columns)
        self._whole(top)
        kind = pl.Float64() if self._mark else pl.Int64()
        if has_commas := self._mark == ",":
            top = top.select(pl.all().str.replace(",", ".", literal=True))
        kinds = {
            int(cells.name): kind
            for cells, values in zip(top, top.cast(kind, strict=False), strict=True)
            if cells.null_count() == values.null_count()
        }
        return self._file.parts(Plain(kinds, has_commas))

    def read(self, part: Table) -> Values:
        """A matrix, with NaN for what is missing and 0 for what is no number.

        It is of float32 if the file is, and of long doubles if whole numbers need them.
        """
        if not self.columns or not len(part):
            return np.empty((len(part), len(self.columns)))
        frame = self._cells(part)
        if set(frame.dtypes) <= {pl.Float32(), pl.Float64(), pl.Int64()}:
            matrix = frame.to_numpy(order="c", writable=True)
            matrix = matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64)
        else:
            matrix = self._parsed(frame := _readable(frame))
        self.present += len(part)
        if matrix.min() > -EXACT_WHOLE and matrix.max() < EXACT_WHOLE:  # so none is NaN
            return matrix
        gaps = np.isnan(matrix)
        if part.spelled and (abs(matrix) >= EXACT_WHOLE).any():
            frame = part.spelled()[frame.columns]
        unusable = ~(gaps | in_range(matrix))
        self.present -= gaps.sum(axis=0)
        self._unusable += unusable.sum(axis=0)
        for flags, firsts in (gaps, self.first_gaps), (unusable, self._first_faults):
            for j in set(np.flatnonzero(flags.any(axis=0)).tolist()) - firsts.keys():
                row = int(flags[:, j].argmax())
                cell = None if flags is gaps else str(frame[row, j]).strip()
                firsts[j] = Fault(part.where(row), self.columns[j], cell)
        matrix[unusable] = 0
        return _with_every_digit(matrix, frame)

    def is_text(self, place: int) -> bool:
        """Whether most of a column's cells are no numbers."""
        return bool(2 * self._unusable[place] > self.present[place])

    def report(self, places: Sequence[int], *, advise: bool) -> None:
        """Adds those columns' faults. `advise` names the options for a column of text."""
        for place in filter(self._first_faults.__contains__, places):
            fault = self._first_faults[place]
            cause = self._cause(fault, advise and self.is_text(place))
            self._faults.add(self._file.name, fault, cause)

    def _cause(self, fault: Fault, is_text: bool) -> str:
        cell, mark = str(fault.cell), self._mark or "."
        if is_number(cell):
            if OTHER_MARK[mark] in cell and not re.match(MARKED[mark], cell):
                return f"which is ambiguous (the file's other numbers have {mark!r} for decimals)"
            return "which is too large for single precision"
        if not is_text:
            return "which is not a number"
        if DATE.match(cell):
            return "which is a date or a time (save it as a number, or --ignore leaves it out)"
        cells = self._file.top.column(fault.column)
        if cells.dtype.is_nested():
            return "which is not a number (--ignore leaves it out)"
        if cells.n_unique() == len(cells) > MANY_NAMES:
            return "which is not a number (--id or --ignore leaves it out)"
        return "which is not a number (--categorical codes it, --ignore leaves it out)"

    def _cells(self, part: Table) -> pl.DataFrame:
        for column in part.uneven.keys() & set(self.columns):
            cause = f"the list in {column.removesuffix('[0]')!r} has another length than the first"
            raise part.error(part.uneven[column], f"{cause} (--ignore leaves it out)")
        return part.cells(self.columns)

    def _whole(self, frame: pl.DataFrame) -> pl.DataFrame | None:
        """Its text as whole numbers, until a cell has a decimal mark, which is then settled."""
        texts = [name for name, kind in frame.schema.items() if kind == pl.String]
        if texts and not self._mark:
            whole = frame.cast(dict.fromkeys(texts, pl.Int64), strict=False)
            if not (others := [name for name in texts if whole[name].has_nulls()]):
                return whole
            if frame[others].select(pl.any_horizontal(pl.all().str.contains("[.,]")).any()).item():
                self._mark = self.marks.decimal
        return None

    def _parsed(self, frame: pl.DataFrame) -> Doubles:
        """NaN stands for what is missing, and infinity for what is no number."""
        if (whole := self._whole(frame)) is not None:
            return whole.cast(pl.Float64).to_numpy(order="c", writable=True)
        texts = [name for name, kind in frame.schema.items() if kind == pl.String]
        values = frame.cast(pl.Float64, strict=False)
        if self._mark != ",":
            texts = [name for name in texts if values[name].null_count() > frame[name].null_count()]
        matrix = values.to_numpy(order="c", writable=True)  # a null becomes NaN
        if texts:
            numbers = _loosely_spelled(stacked(frame[texts]), self._mark or ".")
            places = list(map(frame.get_column_index, texts))
            matrix[:, places] = numbers.reshape(len(texts), -1).T
        return matrix


def _readable(frame: pl.DataFrame) -> pl.DataFrame:
    """The columns, each of numbers or of text."""
    for name, kind in frame.schema.items():
        if kind.is_nested() or kind == pl.Binary:
            frame = frame.with_columns(pl.Series(name, [str(kind)] * len(frame)))
        elif kind == pl.Duration:
            frame = frame.with_columns(frame[name].dt.to_string())
        elif not (kind.is_numeric() or kind in (pl.String, pl.Boolean)):
            frame = frame.cast({name: pl.String})
    return frame


def _loosely_spelled(cells: pl.Series, mark: str) -> Doubles:
    """Numbers with either mark and groups of thousands, a typographic minus, true and false."""
    if mark == ",":
        cells = cells.str.replace_many([",", "."], [".", ","])
    values = cells.cast(pl.Float64, strict=False)
    numbers: Doubles = values.to_numpy(writable=True)
    if values.has_nulls():
        odd: Flags = values.is_null().to_numpy()
        cells = tidied(cells.filter(odd))
        plain = cells.str.replace_all(",", "", literal=True)
        plain = plain.zip_with(cells.str.contains(MARKED["."]), cells).str.to_lowercase()
        values = plain.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
        is_missing = cells.str.contains(MISSING).to_numpy()
        numbers[odd] = np.where(is_missing, np.nan, values.fill_null(np.inf).to_numpy())
    return numbers


def _with_every_digit(matrix: Doubles, frame: pl.DataFrame) -> Values:
    """Timestamps in nanoseconds have more digits than a double."""
    precise: Values = matrix
    for place in np.flatnonzero((abs(matrix) >= EXACT_WHOLE).any(axis=0)).tolist():
        cells = frame.to_series(place)
        cells = cells.str.strip_chars() if cells.dtype == pl.String else cells
        for kind in () if cells.dtype.is_float() else (pl.Int64, pl.UInt64):
            whole = cells.cast(kind, strict=False)
            rows = whole.is_not_null().to_numpy() & (abs(matrix[:, place]) >= EXACT_WHOLE)
            exact = whole.filter(rows).to_numpy().astype(np.longdouble)
            if (exact != precise[rows, place]).any():
                precise = precise.astype(np.longdouble, copy=False)
                precise[rows, place] = exact
    return precise
