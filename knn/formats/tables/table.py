"""Some rows of a table: their named columns, as text or as numbers."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knn.errors import InputError, file_error

SPREADSHEET_ERROR = r"^#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)$"
MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
NAMES_SHOWN = 8
COMMA = pl.all().str.contains(",", literal=True)


@dataclass(frozen=True)
class Table:
    """A file's columns. Cells of a text file stay text until numbers are asked for."""

    name: str  # of the file
    frame: pl.DataFrame
    lines: NDArray[np.int64] | None = None  # where each row starts, in a text file
    separator: str | None = None
    named: bool = True  # or else the columns are called 0, 1, 2 and so on
    first: int = 0  # the row of the file that this begins with, where there are no lines

    def __len__(self) -> int:
        return self.frame.height

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    def match(self, wanted: str) -> str | None:
        """The column of that name, or the only one that differs just in case and punctuation."""
        return self._exact.get(wanted, self._alike.get(_folded(wanted)))

    @cached_property
    def _exact(self) -> dict[str, str]:
        names = self.columns
        from_the_end = {} if self.named else {str(j - len(names)): c for j, c in enumerate(names)}
        return from_the_end | {name: name for name in names}

    @cached_property
    def _alike(self) -> dict[str, str | None]:
        alike: dict[str, str | None] = {}
        for name in self.columns if self.named else []:
            alike[_folded(name)] = None if _folded(name) in alike else name
        return alike

    def find(self, wanted: str) -> str:
        """As `match`, for a column that must be there."""
        if (column := self.match(wanted)) is not None:
            return column
        names = ", ".join(map(repr, self.columns[:NAMES_SHOWN]))
        more = " and more" if len(self.columns) > NAMES_SHOWN else ""
        raise file_error(self.name, None, f"there is no column {wanted!r} among {names}{more}")

    def error(self, row: int, cause: str) -> InputError:
        """The error for a row, counted from 0. It names the line, where the file has lines."""
        if self.lines is None:
            return file_error(self.name, None, f"row {self.first + row + 1}: {cause}")
        return file_error(self.name, int(self.lines[row]), cause)

    def text(self, column: str, *, required: bool = True) -> list[str]:
        """A column as it is spelled, less surrounding space. `required` refuses empty cells."""
        cells = self._cells(column := self.find(column))
        missing = (cells == "") | cells.str.contains(SPREADSHEET_ERROR)
        if required and missing.any():
            raise self.error(missing.arg_true()[0], f"column {column!r} has no value")
        return cells.to_list()

    def labels(self, column: str) -> list[str]:
        """A column of text that can be written one to a line."""
        broken = self._cells(self.find(column)).str.contains(r"[\r\n]")
        if broken.any():
            raise self.error(broken.arg_true()[0], "the label has a line break in it")
        return self.text(column)

    def spelled(self, column: str, values: list[Any]) -> list[str]:
        """Values of a column as `text` gives them. Floats lose their point if all are whole."""
        if not (dtype := self.frame[column].dtype).is_float():
            return values
        return replace(self, frame=pl.DataFrame({"x": pl.Series(values, dtype=dtype)})).text("x")

    def counts_rows(self, column: str) -> bool:
        """Whether a column holds whole numbers that are all different, as ids are."""
        whole = self._cells(column).cast(pl.Int64, strict=False)
        return not whole.has_nulls() and whole.n_unique() == len(self)

    def numbers(
        self, columns: Sequence[str], has_decimal_commas: Callable[[], bool]
    ) -> NDArray[np.float64]:
        """The columns as a matrix, with values in the range of single precision."""
        frame = self.frame[[self.find(column) for column in columns]]
        for column, kind in frame.schema.items():
            if not (kind.is_numeric() or kind in (pl.String, pl.Boolean)):
                frame = frame.with_columns(self._cells(column))
        values = frame.cast(pl.Float64, strict=False)
        if loose := [column.name for column in values if column.has_nulls()]:
            values = values.with_columns(self._loosely_spelled(loose, has_decimal_commas))
        matrix = values.to_numpy(order="c")  # a null becomes NaN
        with np.errstate(over="ignore"):
            usable = np.isfinite(matrix.astype(np.float32))
        if not usable.all():
            row, place = divmod(int(usable.argmin()), frame.width)
            raise self._not_a_number(row, frame.columns[place], matrix[:, place])
        return matrix

    def _cells(self, column: str) -> pl.Series:
        cells = self.frame[column]
        if cells.dtype.is_float():
            whole = cells.cast(pl.Int64, strict=False)
            cells = whole if (whole == cells).all(ignore_nulls=False) else cells.fill_nan(None)
        try:
            return cells.cast(pl.String).str.strip_chars().fill_null("")
        except pl.exceptions.PolarsError as error:
            cause = f"column {column!r} holds {cells.dtype}, not numbers or text"
            raise file_error(self.name, None, cause) from error

    def _loosely_spelled(
        self, columns: list[str], has_decimal_commas: Callable[[], bool]
    ) -> pl.DataFrame:
        """Numbers with spaces around them, decimal commas, a typographic minus, true or false."""
        cells = pl.DataFrame([self._cells(column) for column in columns])
        spelling = pl.all().str.to_lowercase().str.replace("−", "-", literal=True)
        if self.separator and _anywhere(cells, COMMA) and has_decimal_commas():
            spelling = spelling.str.replace(",", ".", literal=True)
        spelling = spelling.replace({"true": "1", "false": "0"})
        return cells.select(spelling.cast(pl.Float64, strict=False))

    def decimal_marks(self, columns: Sequence[str]) -> set[str]:
        """Those that these columns of text surely use: 1,234 alone could be a thousand."""
        frame = self.frame[[self.find(column) for column in columns]]
        comma = COMMA
        if self.separator != ";":
            comma &= ~pl.all().str.strip_chars().str.contains(MAYBE_THOUSANDS)
        tests = {",": comma, ".": pl.all().str.contains(r"\d\.\d")}
        return {mark for mark, test in tests.items() if _anywhere(frame, test)}

    def _not_a_number(self, row: int, column: str, values: NDArray[np.float64]) -> InputError:
        cell = self._cells(column)[row]
        if not cell:
            return self.error(row, f"column {column!r} has no value")
        only_text = bool(np.isnan(values).all())
        if np.isfinite(values[row]):
            cause = "which is too large for single precision"
        elif re.fullmatch(r"[-+]?\d[\d.\s']*[,.\s'][\d,.]+", cell):
            cause = "which is ambiguous: save numbers with one decimal mark and no digit groups"
        else:
            cause = "which is not a number" + "; --ignore leaves a column out" * only_text
        return self.error(row, f"column {column!r} holds {cell[:40]!r}, {cause}")


def _anywhere(frame: pl.DataFrame, test: pl.Expr) -> bool:
    return bool(frame.select(pl.any_horizontal(test).any()).item())


def _folded(name: str) -> str:
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())
