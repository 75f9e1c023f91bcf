"""Reads and writes the files in which benchmarks keep their vectors and true neighbours.

A TEXMEX file (.fvecs, .bvecs, .ivecs) has each row's length before it, as 32 bits. One of the
billion-scale benchmarks (.fbin, .f16bin, .u8bin, .i8bin, .ibin) has the numbers of rows and columns
once, at its start. All are little-endian. They have no magic number, so the name decides.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from knn.arrays import Integers, RangeRows, RowSource, Values, each_piece
from knn.errors import KnnError, file_error
from knn.formats.input import check_expansion, ending_of, file_of, refusing
from knn.limits import MAX_DIMENSIONS
from knn.metrics import metric_classes
from knn.metrics.inner_product import InnerProduct
from knn.metrics.minkowski import Euclidean
from knn.metrics.sphere import Cosine
from knn.system import log

PREFIXED = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
HEADED = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}
OF_ROWS = ".ivecs", ".ibin", ".bin", ".npy"  # the endings of files that hold the neighbours' rows

# ann-benchmarks' names for the metrics that have another here.
METRICS = {"angular": Cosine.name, "dot": InnerProduct.name, "ip": InnerProduct.name}


def is_vectors(path: str) -> bool:
    return ending_of(path) in PREFIXED | HEADED or file_of(path) != path


def open_vectors(path: str) -> RowSource:
    """Returns unchecked rows in their own type. They are mapped if the file allows it."""
    if (file := file_of(path)) != path:
        return _data_set(file, path[len(file) + 1 :])
    if (size := os.path.getsize(path)) < 5:
        raise file_error(path, None, "this is empty, or is a stream and cannot be mapped")
    content, ending = np.asarray(np.memmap(path, np.uint8, "r")), ending_of(path)
    dtype = np.dtype((PREFIXED | HEADED)[ending])
    if ending in HEADED:
        n, d = content[:8].view("<u4").tolist() if size >= 8 else (0, 0)
        if cropped := re.search(r"\.crop_nb_(\d+)$", path):  # it may have the whole file's header
            n = min(n, int(cropped[1]))
        _check_size(path, size, d, 8 + n * d * dtype.itemsize)
        return np.ndarray((n, d), dtype, content, 8)
    d = int(content[:4].view("<i4")[0])
    row_bytes = 4 + max(d, 0) * dtype.itemsize
    n = -(-size // row_bytes)
    _check_size(path, size, d, n * row_bytes)
    lengths = np.ndarray(n, "<i4", content, 0, (row_bytes,))

    def check(rows: slice) -> None:
        if (is_other := lengths[rows] != d).any():
            row = rows.start + int(is_other.argmax())
            raise file_error(path, None, f"row {row} has the length {lengths[row]}, and not {d}")

    each_piece(check, n, d)
    return np.ndarray((n, d), dtype, content, 4, (row_bytes, dtype.itemsize))


def _check_size(path: str, size: int, d: int, expected: int) -> None:
    if not 1 <= d <= MAX_DIMENSIONS:
        raise file_error(path, None, f"not a {ending_of(path)} file: its rows have {d} values")
    if size != expected:
        state = "is cut short" if size < expected else "goes on after its rows"
        raise file_error(path, None, f"the file {state}: {size:,} bytes, and not {expected:,}")


def metric_of(path: str) -> str | None:
    """Returns the metric that an HDF5 file names in its attribute `distance`, if it has one."""
    with _hdf5(file := file_of(path)) as h5py, h5py.File(file, "r") as content:
        named = content.attrs.get("distance")
    if named is None:
        return None
    name = (named.decode(errors="replace") if isinstance(named, bytes) else str(named)).lower()
    name = METRICS.get(name, name)
    if name not in metric_classes() or metric_classes()[name].takes_bits:
        cause = f"its attribute 'distance' is {name!r}, which the commands lack: give --metric"
        raise file_error(file, None, cause)
    if name != Euclidean.name:
        log.warning("%s: measuring by %s, as its attribute 'distance' says", file, name)
    return name


@contextmanager
def _hdf5(path: str) -> Iterator[Any]:
    """Gives h5py, for reading the file at `path`. That is refused if h5py fails on it."""
    try:
        import h5py
    except ImportError:
        raise KnnError("HDF5 files need h5py: pip install h5py") from None
    os.stat(path)  # raises the usual error for a bad path
    cause = "this HDF5 file is damaged or cut short, or is not HDF5"
    with refusing(path, cause, OSError, KeyError, RuntimeError, TypeError, ValueError):
        yield h5py


def _data_set(path: str, name: str) -> RowSource:
    with _hdf5(path) as h5py:
        file = h5py.File(path, "r")
        if not isinstance(rows := file.get(name), h5py.Dataset):
            known = ", ".join(map(repr, list(file)[:20]))
            raise file_error(path, None, f"there is no data set {name!r}; it has {known}")
        is_matrix = rows.ndim == 2 and 1 <= rows.shape[1] <= MAX_DIMENSIONS
        if not is_matrix or rows.dtype.kind not in "biuf":
            cause = f"{name!r} is not a matrix of numbers: {rows.shape}, {rows.dtype}"
            raise file_error(path, None, cause)
        # h5py converts a type that NumPy lacks, such as bfloat16. Only reading does that.
        is_plain = rows.file == file and rows.id.get_type() == h5py.h5t.py_create(rows.dtype)
        if is_plain and (offset := rows.id.get_offset()) is not None:
            return np.asarray(np.memmap(path, rows.dtype, "r", offset, rows.shape))

    def read(place: slice) -> Values:
        with _hdf5(path):
            return np.asarray(rows[place])

    check_expansion(path, os.path.getsize(path), rows.nbytes)
    return RangeRows(rows.shape, read)


def rows_header(path: str, q: int, k: int) -> bytes:
    """Returns what a file of q × k rows begins with."""
    if ending_of(path) == ".npy":
        header: dict[str, Any] = {"descr": "<i8", "fortran_order": False, "shape": (q, k)}
        np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
        return content.getvalue()
    return b"" if ending_of(path) in PREFIXED else np.array([q, k], "<u4").tobytes()


def rows_bytes(path: str, rows: Integers) -> bytes:
    """Returns some queries' part of such a file."""
    if ending_of(path) in PREFIXED:
        rows = np.insert(rows, 0, rows.shape[1], axis=1)
    return rows.astype("<i8" if ending_of(path) == ".npy" else "<i4").tobytes()
