"""Reads CSV, TSV, Parquet and .npy files."""

import io
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knn.errors import file_error
from knn.formats.input import open_input
from knn.formats.tables.delimited import read_cells
from knn.formats.tables.table import Table

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(path: str) -> Table:
    """Reads a file, or standard input for `-`. Its content tells the format, not its name."""
    with open_input(path) as source:
        name, data = source.name, source.stream.read()
    if data.startswith(WORKBOOKS):
        raise file_error(name, None, "this is a workbook or an archive: save the sheet as CSV")
    if data.startswith(b"\x93NUMPY"):
        return _from_npy(data, name)
    if data.startswith(b"PAR1") and b"\0" in data:
        return _from_parquet(data, name)
    return _from_text(data, source.encoding, name)


def _from_text(data: bytes, encoding: str, name: str) -> Table:
    header, frame, lines, separator = read_cells(data, encoding, name)
    names: dict[str, str] = {}
    for column, title in zip(frame, header, strict=True):
        if title in names:
            raise file_error(name, None, f"two columns are called {title!r}")
        if title or column.str.contains(r"\S").any():
            names[title] = column.name
    frame = frame[list(names.values())]
    frame.columns = list(names)
    return Table(name, frame, lines, separator)


def _from_parquet(data: bytes, name: str) -> Table:
    try:
        frame = pl.read_parquet(data)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise file_error(name, None, "damaged Parquet data") from error
    return Table(name, frame.drop("__index_level_0__", strict=False))  # pandas' row numbers


def _from_npy(data: bytes, name: str) -> Table:
    try:
        array: NDArray[Any] = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy's header parser raises many kinds
        raise file_error(name, None, "a damaged .npy file, or one of Python objects") from error
    fields = array.dtype.names
    if array.ndim not in ((1,) if fields else (1, 2)):
        raise file_error(name, None, f"an array of shape {array.shape} is not a table")
    if fields:
        columns = {field: array[field] for field in fields}
    else:
        columns = {str(j): c for j, c in enumerate(array.T if array.ndim == 2 else [array])}
    for title, column in columns.items():
        if column.dtype.kind not in "biufU" or column.ndim != 1 or column.dtype == np.longdouble:
            raise file_error(name, None, f"column {title!r} holds {column.dtype}")
        columns[title] = column.astype(column.dtype.newbyteorder("="))
    return Table(name, pl.DataFrame(columns), named=bool(fields))
