"""A file's decimal mark, which decides whether 1,200 is twelve hundred."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl

from knn.arrays import Flags
from knn.formats.tables.faults import Fault, Faults
from knn.formats.tables.reader import TableFile
from knn.formats.tables.spelling import DOUBTFUL, GAP, MARKED, SPACED
from knn.system import log

FIRST_ROWS = 16  # nearly always show the mark
OTHER_MARK = {".": ",", ",": "."}


def stacked(frame: pl.DataFrame) -> pl.Series:
    """Columns of text end to end, without the space around their cells."""
    return pl.concat(frame.get_columns()).str.strip_chars().fill_null("")


def tidied(cells: pl.Series) -> pl.Series:
    """With a plain minus sign, and without spaces or apostrophes between thousands."""
    cells = cells.str.replace("−", "-", literal=True)
    if (spaced := cells.str.contains(SPACED)).any():
        return cells.str.replace_all(GAP, "").zip_with(spaced, cells)
    return cells


class Marks:
    """What some columns of a file show. It is read up to the first number that leaves no doubt.

    `other` is the same for the file that this one is compared with, column for column.
    """

    def __init__(self, file: TableFile, columns: Sequence[str], faults: Faults) -> None:
        self._file, self._columns, self._faults = file, columns, faults
        self.other: Marks | None = None
        layout = file.layout
        self._separator = layout.separator if layout and len(layout.titles) > 1 else None
        # Of a file that leaves doubt: the first number like 1,200 with each mark, and by column
        # whether it has one, whether one ends in 0, and the digits of its longest whole number.
        self._doubts: dict[str, Fault] = {}
        self._doubtful, self._padded = np.zeros((2, len(columns)), bool)
        self._digits = np.zeros(len(columns), np.int64)

    @cached_property
    def decimal(self) -> str:
        """The file's mark. Where it cannot be told, that is among the faults."""
        if self._shown or not self._doubts:
            return self._shown or "."
        theirs = self.other._shown if self.other else None
        if theirs and self.other and self.other._separator == self._separator:
            return theirs
        (mark, doubt), *rest = self._doubts.items()
        if not rest and self._is_decimal(mark, theirs):
            if mark == "," != theirs:
                self._warn(doubt, "decimals, and not thousands")
            return mark
        # A writer of three decimals would not leave 950 bare, and another would not write 1,200.
        if not rest and mark != theirs and (self._padded & (self._digits == 3)).any():
            self._warn(doubt, "thousands, as whole numbers stand beside it")
            return OTHER_MARK[mark]
        whole = str(doubt.cell).replace(mark, "")
        cause = f"which is ambiguous: {mark!r} may mark thousands or decimals"
        remedy = f"write {whole}, or {doubt.cell}0 for the fraction"
        self._faults.add(self._file.name, doubt, f"{cause} ({remedy})")
        return mark

    def _is_decimal(self, mark: str, theirs: str | None) -> bool:
        """Whether the mark is the usual one with this separator, and nothing speaks against it."""
        if self._separator == ",":
            return mark == "."
        if theirs:
            return mark == theirs
        large = np.zeros_like(self._doubtful)
        if self.other:
            shared = min(len(large), len(self.other._digits))
            large[:shared] = self.other._digits[:shared] > 3
        beside_whole = (self._digits > 0) | large
        if self._separator == ";":
            return not (self._doubtful & beside_whole).any()
        return mark == "." and not (self._padded & beside_whole).any()

    def _warn(self, doubt: Fault, meaning: str) -> None:
        log.warning("%s: taking the mark in %r for %s", doubt.where, doubt.cell, meaning)

    @cached_property
    def _shown(self) -> str | None:
        """The mark of the first number that can be read in one way only."""
        kinds = self._file.top.cells(self._columns).dtypes if self._columns else []
        places = [place for place, kind in enumerate(kinds) if kind == pl.String]
        columns = [self._columns[place] for place in places]
        for part in chain([self._file.top], self._file.parts()) if columns else ():
            for frame in part.cells(columns).head(FIRST_ROWS), part.cells(columns):
                cells = tidied(stacked(frame))

                def grid(flags: pl.Series, frame: pl.DataFrame = frame) -> Flags:
                    return flags.to_numpy().reshape(frame.width, frame.height).T

                doubtful = grid(cells.str.contains(DOUBTFUL))
                point, comma = (grid(cells.str.contains(MARKED[m])) & ~doubtful for m in ".,")
                if (sure := point | comma).any():
                    return "." if point.flat[sure.argmax()] else ","
            for mark in ".,":
                if (found := doubtful & grid(cells.str.contains(mark, literal=True))).any():
                    row, j = divmod(int(found.argmax()), frame.width)
                    doubt = Fault(part.where(row), columns[j], cells[j * frame.height + row])
                    self._doubts.setdefault(mark, doubt)
            self._doubtful[places] |= doubtful.any(axis=0)
            self._padded[places] |= (doubtful & grid(cells.str.ends_with("0"))).any(axis=0)
            digits = cells.str.extract("^[-+]?([0-9]+)$").str.len_bytes().fill_null(0)
            self._digits[places] = np.maximum(self._digits[places], grid(digits).max(0, initial=0))
        return None
