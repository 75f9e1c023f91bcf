"""Reads Parquet files and arrays, some rows at a time."""

import math
import os
import sys
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from knn.arrays import RowSource
from knn.errors import file_error
from knn.formats.input import check_expansion, refusing
from knn.limits import MAX_COLUMNS
from knn.tables.table import Names, Table

PartBytes = Callable[[int], int]  # maps a number of columns to the bytes to read at a time

PANDAS_INDEX = "__index_level_0__"
DAMAGED_PARQUET = "damaged Parquet data"
POLARS_ERRORS = pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError


class Parquet:
    """A Parquet file. A column of lists of numbers, `v`, becomes the columns `v[0]`, `v[1]`...

    Any read may decode a whole row group, so `parts_at_once` parts are decoded together.
    """

    def __init__(self, path: str, name: str, part_bytes: PartBytes, parts_at_once: int) -> None:
        self._name, self._parts_at_once = name, parts_at_once
        with refusing(name, DAMAGED_PARQUET, *POLARS_ERRORS):
            self._table = pl.scan_parquet(path, glob=False).drop(PANDAS_INDEX, strict=False)
            self._n = self._table.select(pl.len()).collect().item()
            self._schema = self._table.collect_schema()
            check_expansion(name, os.path.getsize(path), self._n * len(self._schema))
            self._lengths = [self._length(j, kind) for j, kind in enumerate(self._schema.dtypes())]
        d = sum(length or 1 for length in self._lengths)
        check_expansion(name, os.path.getsize(path), self._n * d)
        self._step = max(1, part_bytes(d) // (4 * max(d, 1)))
        lists = {
            title: [f"{title}[{j}]" for j in range(length)]
            for title, length in zip(self._schema, self._lengths, strict=True)
            if length
        }
        titles = (column for title in self._schema for column in lists.get(title, [title]))
        self.names = Names(name, ((title, j) for j, title in enumerate(titles)), named=True)
        self.names.lists = lists

    def parts(self, most_rows: int = sys.maxsize) -> Iterator[Table]:
        step = min(self._step, most_rows)
        together = min(self._parts_at_once * step, most_rows)
        with refusing(self._name, DAMAGED_PARQUET, *POLARS_ERRORS):
            for start in range(0, max(self._n, 1), together):
                rows = self._table.slice(start, together).collect()
                for first in range(0, max(rows.height, 1), step):
                    yield self._part(rows.slice(first, step), start + first)

    def _part(self, rows: pl.DataFrame, first: int) -> Table:
        columns: list[pl.Series] = []
        unreadable = {}
        for cells, length in zip(rows, self._lengths, strict=True):
            if length and isinstance(cells.dtype, pl.List):
                if (differs := cells.list.len() != length).any():
                    cause = f"the list in {cells.name!r} has another length than the first"
                    cause += " (--ignore leaves it out)"
                    unreadable[len(columns)] = differs.arg_true()[0], cause
                    cells = cells.zip_with(~differs, cells.clear(len(cells)))
                cells = cells.list.to_array(length)
            columns += cells.arr.to_struct().struct.unnest().get_columns() if length else [cells]
        frame = pl.DataFrame({str(place): cells for place, cells in enumerate(columns)})
        return Table(self.names, frame, first + 1 + np.arange(rows.height), unreadable=unreadable)

    def _length(self, place: int, kind: pl.DataType) -> int:
        """Returns the length of a column's first list of numbers, or 0 if it has none."""
        if not isinstance(kind, pl.List | pl.Array) or not kind.inner.is_numeric():
            return 0
        for rows in (1, self._n):  # the first row is usually enough
            lists = self._table.select(pl.nth(place)).head(rows).drop_nulls().head(1).collect()
            if lists.height:
                return len(lists.item()) if len(lists.item()) <= MAX_COLUMNS else 0
        return 0


class Npy:
    """An array in a file. `load` gives it anew for each part, which releases the pages before."""

    def __init__(self, load: Callable[[], RowSource], name: str, part_bytes: PartBytes) -> None:
        self._load, self._name, array = load, name, load()
        fields = array[:0].dtype.names if array.shape else None
        if len(array.shape) not in ((1,) if fields else (1, 2)):
            raise file_error(name, None, f"an array of shape {array.shape} is not a table")
        self._n, d = len(array), len(fields) if fields else math.prod(array.shape[1:])
        self._step = max(1, part_bytes(d) // (4 * max(d, 1)))
        titles = fields or map(str, range(d))
        self.names = Names(name, ((t, j) for j, t in enumerate(titles)), named=bool(fields))

    def parts(self, most_rows: int = sys.maxsize) -> Iterator[Table]:
        for first in range(0, max(self._n, 1), step := min(self._step, most_rows)):
            rows = self._load()[first : first + step]
            if fields := rows.dtype.names:
                columns = [rows[field] for field in fields]
            else:
                columns = list(rows.T) if rows.ndim == 2 else [rows]
            for title, column in zip(self.names.columns, columns, strict=True):
                kind = column.dtype
                is_long_double = kind.kind == "f" and kind.itemsize > 8
                if kind.kind not in "biufU" or column.ndim != 1 or is_long_double:
                    raise file_error(self._name, None, f"column {title!r} holds {kind}")
            native = {str(j): c.astype(c.dtype.newbyteorder("=")) for j, c in enumerate(columns)}
            yield Table(self.names, pl.DataFrame(native), first + 1 + np.arange(len(rows)))


def mapped_npy(path: str, name: str) -> RowSource:
    # NumPy's header parser raises many kinds of error.
    with refusing(name, "a damaged .npy file, or one of Python objects", Exception):
        return np.asarray(np.load(path, "r", allow_pickle=False))
