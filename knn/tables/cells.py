"""Reads the numbers, categories and labels that a command uses, in one pass over a table."""

import sys
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from knn.arrays import Flags, Labels, RowSource, is_single
from knn.formats.dataset import Method, Origin
from knn.formats.labels import encode_spellings, same_look, same_value
from knn.formats.spool import Pile
from knn.limits import POLE_DEGREES
from knn.plan.budget import host_memory
from knn.system import log
from knn.tables.numbers import NumberReader
from knn.tables.reader import TableFile
from knn.tables.spelling import Missing
from knn.tables.table import FILL, SKIP, Cell, Table, as_text, counted, listed

NO_CODE = -1  # of a missing cell

ADVICE = {
    SKIP: f"{SKIP} leaves the row out",
    FILL: f"{FILL} fills it in, {SKIP} leaves the row out",
}
WHY_LEFT_OUT = {None: "being empty", "skip": "a missing value", "mean": "a missing label"}


class CategoryReader:
    """Numbers a column's distinct cells in the order in which they come."""

    def __init__(self, column: str, missing: Missing) -> None:
        self.column, self._missing = column, missing
        self.never_missing: Sequence[str] = []  # the training table's categories
        self._codes: dict[str, int] = {}
        self._kind: pl.DataType = pl.String()
        self.first_gap: Cell | None = None  # the first missing cell in a row that is not empty
        self.first_break: Cell | None = None  # the first cell with a line break in it

    def read(self, part: Table) -> Labels:
        """Returns the code of each row's cell."""
        self._kind = part.column(self.column).dtype
        cells = part.text(self.column, is_whole=False)
        spellings, known = cells.unique(maintain_order=True), self._codes
        places = cells.cast(pl.Enum(spellings)).to_physical().to_numpy()
        missing = set(spellings.filter(self._missing.flags(spellings))) - set(self.never_missing)
        numbers = [NO_CODE if c in missing else known.setdefault(c, len(known)) for c in spellings]
        codes = np.array(numbers, np.int32).take(places)
        if not self.first_gap and (gaps := (codes == NO_CODE) & ~part.is_empty).any():
            self.first_gap = part.cell(int(gaps.argmax()), self.column)
        if not self.first_break and (breaks := spellings.str.contains(r"[\r\n]").to_numpy()).any():
            self.first_break = part.cell(int(breaks[places].argmax()), self.column)
        return codes

    def advice(self, usual: str) -> str:
        """Words the advice for the first missing value, which may be real: NA is North America."""
        spelling = self.first_gap.text if self.first_gap else ""
        is_word = spelling and spelling in self._missing.spellings
        return f"{usual}, --na '' makes {spelling!r} a value" if is_word else usual

    def spellings(self) -> list[str]:
        """Lists the cells by their codes. Floats lose their point if all are whole."""
        if not self._kind.is_float():
            return list(self._codes)
        return as_text(pl.Series(list(self._codes), dtype=pl.String).cast(self._kind)).to_list()


def distinct(spellings: Sequence[str], file: TableFile, what: str) -> tuple[list[str], Labels]:
    """Returns the distinct values in order, and each spelling's place among them.

    Spellings such as Cat and cat are a fault, unless --look-alikes merges or keeps them.
    """
    look_alikes = file.options.look_alikes
    names, codes = encode_spellings(spellings, same_value if look_alikes == "keep" else same_look)
    for spelling, code in zip(spellings, codes.tolist(), strict=True):
        if look_alikes is None and same_value(spelling) != same_value(names[code]):
            cause = f"{names[code]!r} and {spelling!r} could be one of the {what}, or two"
            line = f"{file.name}: {cause}: give --look-alikes merge or --look-alikes keep"
            file.faults.add(line, "--look-alikes merge", key=(file.name, what))
    return names, codes


class TableCells:
    """A table's numbers and categories, before one-hot coding. A gap is NaN or NO_CODE.

    `own` maps each column of the training table to its name in this file. Data that does not fit in
    memory goes to temporary files. `read` sets the attributes below.
    """

    n, has_gaps = 0, False
    numbers: RowSource
    codes: dict[str, RowSource]  # by categorical column
    answers: RowSource  # the labels' codes, or the numbers that a regression averages
    units: dict[str, str]  # by numeric column

    def __init__(
        self,
        file: TableFile,
        own: Mapping[str, str],
        categorical: Collection[str],
        method: Method,
        id_column: str | None = None,
        label: str | None = None,
    ) -> None:
        numeric = {column: own[column] for column in own if column not in categorical}
        self.file, self.label, self._id_column, self._d = file, label, id_column, len(numeric)
        self._room = min(host_memory() // 4, (method.memory or sys.maxsize) // 8)
        self._are_places = method.metric.takes_places and self._d == 2
        self._to_fill = SKIP if self._are_places else FILL
        target = {label: label} if label is not None and method.regress else {}
        self.reader = NumberReader(file, numeric | target, self._to_fill)
        self.labels = None if label is None or target else CategoryReader(label, file.missing)
        self.categories = {c: CategoryReader(own[c], file.missing) for c in own if c in categorical}
        self._ids: list[pl.Series] = []

    def read(self) -> None:
        """Reads the file. Whatever cannot be used is added to its faults."""
        numbers, gaps = Pile((self._d,), np.float32, self._room), Pile((), np.int32, self._room)
        answers = Pile((), np.float64 if self.labels is None else np.int32, self._room)
        codes = {c: Pile((), np.int32, self._room // len(self.categories)) for c in self.categories}
        for part in self.file.parts():
            values = self.reader.read(part)
            own, is_gap = values[:, : self._d], np.isnan(values[:, : self._d])
            numbers.append(own.astype(np.float32, copy=False) if is_single(own[~is_gap]) else own)
            missing = is_gap.sum(axis=1, dtype=np.int32)
            for column, reader in self.categories.items():
                codes[column].append(coded := reader.read(part))
                missing += coded == NO_CODE
            gaps.append(missing)
            if self.labels is not None:
                answers.append(self.labels.read(part))
            elif self.label is not None:
                answers.append(values[:, self._d].astype(np.float64))
            if self._are_places and (beyond := abs(values[:, 0]) > POLE_DEGREES).any():
                cell = part.cell(int(beyond.argmax()), self.reader.columns[0])
                cause = "which is a latitude beyond 90 (haversine takes latitude, then longitude)"
                self.file.faults.add(f"{cell}, {cause}", key=(self.file.name, "latitude"))
            if self._id_column is not None:
                ids = part.column(self._id_column)
                self._ids.append(ids if ids.dtype.is_numeric() else part.text(self._id_column))
            self.n, self.has_gaps = self.n + len(part), self.has_gaps or bool(missing.any())

        self.numbers, self.answers, self._gaps = numbers.rows(), answers.rows(), gaps.rows()
        self.codes = {column: pile.rows() for column, pile in codes.items()}
        self.units = self.reader.units()
        if not self.file.options.missing:
            self._refuse_gaps()

    def origin(self, has_label: Flags | None = None) -> Origin:
        """Finds the rows to keep, and their ids. Without --missing, only empty rows have gaps."""
        is_kept, ids = has_label, pl.concat(self._ids) if self._ids else None
        if self.has_gaps and self.file.options.missing != "mean":
            is_kept = (self._gaps[:] == 0) & (True if has_label is None else has_label)
        return Origin.of(is_kept, ids if ids is None or ids.dtype.is_integer() else as_text(ids))

    def warn_of_changes(self, origin: Origin, fate: str) -> None:
        """Warns the user of a missing header, of rows left out, and of values filled in."""
        file, name, missing = self.file, self.file.name, self.file.options.missing
        if file.layout and not file.layout.named and file.guesses_header:
            log.warning("%s has no header, so its columns are numbered from 0", name)
        for line in file.total_lines:
            log.warning("%s:%d: left out a row of totals or averages", name, line)
        if origin.kept is not None:
            rows = f"{self.n - len(origin.kept):,} of {counted(self.n, 'row')}"
            log.warning("%s: %s %s for %s", name, fate, rows, WHY_LEFT_OUT[missing])
        kept = slice(None) if origin.kept is None else origin.kept
        if missing == "mean" and (count := int(self._gaps[kept].sum())):
            values = counted(count, "missing value")
            log.warning("%s: filled in %s with the points' mean", name, values)

    def _refuse_gaps(self) -> None:
        """Adds one line for the missing coordinates, and one for the missing labels."""
        readers = {each.column: each for each in (*self.categories.values(), self.labels) if each}
        gaps = [*self.reader.first_gaps.values(), *(each.first_gap for each in readers.values())]
        for is_label, remedy in (False, self._to_fill), (True, SKIP):
            if cells := [cell for cell in gaps if cell and (cell.column == self.label) == is_label]:
                (where, column, _), others = cells[0], [cell.column for cell in cells[1:]]
                usual = ADVICE[remedy]
                advice = readers[column].advice(usual) if column in readers else usual
                more = f". The same goes for {listed(others)}" if others else ""
                line = f"{where}: column {column!r} has no value ({advice}){more}"
                self.file.faults.add(line, remedy)
