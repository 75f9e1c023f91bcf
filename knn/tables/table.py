"""A table's column names, a part of its rows, and the messages about what is wrong with them."""

import re
import shlex
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from knn.arrays import Flags, Longs
from knn.checks.columns import folded
from knn.errors import InputError, file_error
from knn.formats.input import refusing
from knn.tables.spelling import is_number

NAMES_SHOWN = 8
LINES_SHOWN = 50
FILL, SKIP = "--missing mean", "--missing skip"


class Names:
    """A file's column names and their positions."""

    def __init__(
        self, file: str, places: Iterable[tuple[str, int]], *, named: bool, is_text: bool = False
    ) -> None:
        self.file, self.is_text = file, is_text
        self.lists: dict[str, list[str]] = {}  # the columns that were made from each list
        self.named = named  # or else the columns are called 0, 1, 2 and so on
        self._advice = "; if the first row is data, give --no-header" if is_text and named else ""
        self.places: dict[str, int] = {}
        for title, place in places:
            if self.places.setdefault(title, place) != place:
                raise file_error(file, None, f"two columns are called {title!r}{self._advice}")
        self.columns = list(self.places)

    def match(self, wanted: str) -> str | None:
        """Finds the column of that name, or the only one that differs just in case and punctuation.

        -1 is the last column, if none has that name.
        """
        if wanted in self.places:
            return wanted
        if re.fullmatch("-[1-9][0-9]{0,6}", wanted) and -int(wanted) <= len(self.columns):
            return self.columns[int(wanted)]
        return self._alike.get(folded(wanted))

    def matches(self, wanted: str) -> list[str]:
        """Does what `match` does, but the name of a list stands for all its columns."""
        if (column := self.match(wanted)) is not None:
            return [column]
        return next((self.lists[n] for n in self.lists if folded(n) == folded(wanted)), [])

    def find(self, wanted: str) -> str:
        """Does what `match` does, but refuses a name that is not there."""
        if (column := self.match(wanted)) is None:
            raise file_error(self.file, None, self.lacks([wanted]))
        return column

    def lacks(self, wanted: Sequence[str]) -> str:
        """Words the message for columns that are not there."""
        if self.matches(wanted[0]):
            return f"column {wanted[0]!r} holds lists, which can only be coordinates"
        subject = "there is no column" if len(wanted) == 1 else "there are no columns"
        advice = self._advice if all(map(is_number, wanted)) else ""
        return f"{subject} {listed(wanted, 50)} among {listed(self.columns)}{advice}"

    @cached_property
    def _alike(self) -> dict[str, str | None]:
        alike: dict[str, str | None] = {}
        for name in self.columns if self.named else []:
            alike[folded(name)] = None if folded(name) in alike else name
        return alike


class Cell(NamedTuple):
    """A cell that a message speaks of."""

    where: str
    column: str
    text: str

    def __str__(self) -> str:
        return f"{self.where}: column {self.column!r} holds {self.text[:40]!r}"


@dataclass(frozen=True)
class Table:
    """Some rows of a file. All the cells of a text file are text, or null if they are empty."""

    names: Names
    frame: pl.DataFrame  # columns are named by position: Polars takes a name like ^y$ for a regex
    lines: Longs  # where each row starts, or in a binary file its number
    is_empty: Flags | np.bool_ = np.False_  # flags the rows like `,,`
    # The columns that must not be used, by position. Each has the row to blame, and the cause.
    unreadable: Mapping[int, tuple[int, str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.frame.height

    def cells(self, columns: Sequence[str]) -> pl.DataFrame:
        """Returns the columns that have exactly these names."""
        return self.frame[[str(self._place(column)) for column in columns]]

    def column(self, column: str) -> pl.Series:
        return self.frame.to_series(self._place(self.names.find(column)))

    def text(self, column: str, *, is_whole: bool = True) -> pl.Series:
        """Returns a column as text. `is_whole` says that the file has no other rows."""
        cells = self.column(column)
        cause = f"column {column!r} holds {cells.dtype}, not numbers or text"
        with refusing(self.names.file, cause, pl.exceptions.PolarsError):
            return as_text(cells, is_whole=is_whole)

    def cell(self, row: int, column: str) -> Cell:
        cells = self.column(column)
        value = cells.dtype if cells.dtype.is_nested() else cells[row]
        return Cell(self.where(row), column, "" if value is None else str(value).strip())

    def where(self, row: int) -> str:
        """Names the file and the line of a row, or its number in a file that has no lines."""
        return f"{self.names.file}{':' if self.names.is_text else ': row '}{self.lines[row]}"

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.where(row)}: {cause}")

    def _place(self, column: str) -> int:
        if (place := self.names.places[column]) in self.unreadable:
            raise self.error(*self.unreadable[place])
        return place


def listed(names: Sequence[str], most: int = NAMES_SHOWN) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def as_text(cells: pl.Series, *, is_whole: bool = True) -> pl.Series:
    """Converts cells to stripped text. If `is_whole` and all floats are integers, drops `.0`."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        integers = cells.cast(pl.Int64, strict=False)
        cells = integers if is_whole and integers.eq_missing(cells).all() else cells
    elif cells.dtype == pl.Duration:
        cells = cells.dt.to_string()
    return cells.cast(pl.String).str.strip_chars().fill_null("")


class TableFaults:
    """Collects a command's faults. At the end of a `with` block, one error lists them all."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, str] = {}
        self._options: dict[Hashable, Sequence[str]] = {}
        self.missing_spellings: set[str] = set()  # the ones that were seen, such as NA

    def add(self, line: str, *options: str, key: Hashable = None) -> None:
        """Adds a fault, and the options that resolve it. Each `key` keeps only its first line."""
        self._lines.setdefault(key or line, line)
        self._options[key or line] = options

    def __enter__(self) -> "TableFaults":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not self._lines or not isinstance(error, InputError | None):
            return
        lines = list(self._lines.values())
        if len(lines) > LINES_SHOWN:
            lines[LINES_SHOWN - 1 :] = [f"and {len(lines) - LINES_SHOWN + 1:,} more such columns"]
        lines += [str(error)] if error else []
        options = [each for options in self._options.values() for each in options]
        if FILL in options:  # it leaves out a row without a label too
            options = [each for each in options if each != SKIP]
        if any(each.startswith("--na ") for each in options):  # it replaces the usual spellings
            options += [option("--na", each) for each in sorted(self.missing_spellings) if each]
        if options:
            lines.append(f"to go on, add: {' '.join(dict.fromkeys(options))}")
        raise InputError("\n".join(lines)) from error


def option(name: str, value: str) -> str:
    """Spells an option as it is typed in a shell."""
    return f"{name} {shlex.quote(value)}"
