"""Reads CSV, TSV, Parquet and .npy files, some rows at a time."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knn.arrays import Doubles
from knn.errors import file_error
from knn.formats.input import check_expansion, open_input, reopened
from knn.formats.tables.delimited import Delimited
from knn.formats.tables.table import Table
from knn.limits import MAX_COLUMNS

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
PART_BYTES = 4 << 20  # of the file
COLUMN_BYTES = 32 << 10  # in a part of a wide table, since each column costs Polars some time
LEAST_PART_BYTES, MOST_PART_BYTES = 64 << 10, 64 << 20
PARTS_IN_A_CAP = 48  # as cells and as numbers, a part takes many times its bytes


class TableFile:
    """A file, or standard input for `-`. Its content tells the format, not its name."""

    def __init__(self, path: str, memory: int | None = None) -> None:
        with open_input(path) as source:
            self.name, head = source.name, source.head
            if head.startswith(WORKBOOKS):
                raise file_error(
                    self.name, None, "this is a workbook or an archive: save the sheet as CSV"
                )
            self._file = reopened(source)
        weakref.finalize(self, self._file.close)
        self._memory, self._path = memory, f"/proc/self/fd/{self._file.fileno()}"
        self._parts: Callable[[], Iterator[Table]]
        if head.startswith(b"\x93NUMPY"):
            self._parts = self._npy_parts
        elif head.startswith(b"PAR1") and b"\0" in head:
            self._parts = self._parquet_parts
        else:
            self._parts = self._text_parts(Delimited(self._path, source.encoding, self.name))
        first = list(islice(self._parts(), 2))
        self.top = first[0]  # the first rows, and the columns
        self._is_short = len(first) == 1

    def parts(self) -> Iterator[Table]:
        """All the rows, from the first."""
        return iter([self.top]) if self._is_short else self._parts()

    def whole(self, columns: Sequence[str] = ()) -> Table:
        """All the rows at once, of these columns or else of all."""
        names = list(map(self.top.find, columns)) or self.top.columns
        frames, lines = zip(
            *((part.frame[names], part.lines) for part in self.parts()), strict=True
        )
        joined = None if self.top.lines is None else np.concatenate(lines)
        return replace(self.top, frame=pl.concat(frames), lines=joined)

    def numbers(self, columns: Sequence[str]) -> Iterator[tuple[Table, Doubles]]:
        """Each part, and these columns of it as a matrix."""

        @cache
        def has_decimal_commas() -> bool:
            marks = [part.decimal_marks(columns) for part in self.parts()]
            return set().union(*marks) == {","}

        return ((part, part.numbers(columns, has_decimal_commas)) for part in self.parts())

    def _part_bytes(self, columns: int) -> int:
        if columns > MAX_COLUMNS:
            raise file_error(self.name, None, f"there are more than {MAX_COLUMNS:,} columns")
        most = self._memory // PARTS_IN_A_CAP if self._memory else MOST_PART_BYTES
        return max(
            LEAST_PART_BYTES, min(max(COLUMN_BYTES * columns, PART_BYTES), MOST_PART_BYTES, most)
        )

    def _text_parts(self, text: Delimited) -> Callable[[], Iterator[Table]]:
        names: dict[str, str] = {}  # one without a title must have a cell in the first rows

        def parts() -> Iterator[Table]:
            for frame, lines in text.rows(self._part_bytes(len(text.titles))):
                for column, title in zip(frame, text.titles, strict=True) if not names else ():
                    if title or column.str.contains(r"\S").any():
                        if title in names:
                            raise file_error(self.name, None, f"two columns are called {title!r}")
                        names[title] = column.name
                frame = frame[list(names.values())]
                frame.columns = list(names)
                yield Table(self.name, frame, lines, text.separator)

        return parts

    def _parquet_parts(self) -> Iterator[Table]:
        try:
            table = pl.scan_parquet(self._path).drop("__index_level_0__", strict=False)  # pandas'
            n, d = table.select(pl.len()).collect().item(), len(table.collect_schema())
            check_expansion(self.name, self._file.seek(0, 2), n * d)
            step = max(1, (2 if self._memory else 16) * self._part_bytes(d) // (8 * max(d, 1)))
            for first in range(0, max(n, 1), step):
                yield Table(self.name, table.slice(first, step).collect(), first=first)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise file_error(self.name, None, "damaged Parquet data") from error

    def _npy_parts(self) -> Iterator[Table]:
        array = self._mapped()
        fields = array.dtype.names
        if array.ndim not in ((1,) if fields else (1, 2)):
            raise file_error(self.name, None, f"an array of shape {array.shape} is not a table")
        d = len(fields) if fields else array.shape[1] if array.ndim == 2 else 1
        step = max(1, self._part_bytes(d) // (4 * max(d, 1)))
        for first in range(0, max(len(array), 1), step):
            rows = self._mapped()[first : first + step]  # anew, so that its pages are given back
            if fields:
                columns = {field: rows[field] for field in fields}
            else:
                columns = {str(j): c for j, c in enumerate(rows.T if rows.ndim == 2 else [rows])}
            for title, column in columns.items():
                if (
                    column.dtype.kind not in "biufU"
                    or column.ndim != 1
                    or column.dtype == np.longdouble
                ):
                    raise file_error(self.name, None, f"column {title!r} holds {column.dtype}")
                columns[title] = column.astype(column.dtype.newbyteorder("="))
            yield Table(self.name, pl.DataFrame(columns), named=bool(fields), first=first)

    def _mapped(self) -> NDArray[Any]:
        try:
            return np.asarray(np.load(self._path, "r", allow_pickle=False))
        except Exception as error:  # NumPy's header parser raises many kinds
            cause = "a damaged .npy file, or one of Python objects"
            raise file_error(self.name, None, cause) from error
