"""A saved index: a header, the live points as they were given, and a CRC-32 of both.

Nothing in it depends on a device. What a kernel builds from the points is quick to build again.
"""

import json
import math
import os
import stat
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from codegen.shape import ceil_div
from knn.arrays import Flags, RangeRows, RowSource, aligned_empty, pieces
from knn.errors import InputError, file_error
from knn.formats.columns import Names
from knn.formats.output import Output, open_output
from knn.limits import MAX_DIMENSIONS
from knn.system.memory import require_memory

MAGIC = b"knnindex"
VERSION = 2
HEADER = struct.Struct("<8sQQQd24s")  # magic, version, n, d, p (NaN for none), the metric's name
DETAILS = struct.Struct("<3sBI")  # the points' type, two flags, the bytes of the columns' names
NORMALISED, HAS_REMOVED = 1, 2
ROWS = struct.Struct("<Q")  # so far, removed ones too; a bit for each follows
CHECKSUM = struct.Struct("<I")
TYPES = b"<f4", b"<f8", b"<i8", b"<u8"


class Stored(NamedTuple):
    """All that an index is made from."""

    points: RowSource
    metric: str
    p: float | None
    columns: Names = None
    normalised: bool = False  # format 1 kept only float32 unit vectors for the cosine metric
    held: Flags | None = None  # whether each row so far is among the points, unless all are
    table: Any = None  # JSON, in which knn-search says how the points came from a table


def write_index(path: str, stored: Stored) -> None:
    with open_output(path) as output:
        store(output, stored)


def store(output: Output, stored: Stored) -> None:
    points, table = _storable(stored.points), stored.table
    p = math.nan if stored.p is None else stored.p
    described = stored.columns if table is None else {"columns": stored.columns, "table": table}
    dtype, names = points[:0].dtype.newbyteorder("<"), json.dumps(described).encode()
    if len(names) >= 1 << 32:
        raise InputError("an index has room for 4 GiB of names and ids")
    header = HEADER.pack(MAGIC, VERSION, *points.shape, p, stored.metric.encode())
    flags = NORMALISED * stored.normalised + HAS_REMOVED * (stored.held is not None)
    header += DETAILS.pack(dtype.str.encode(), flags, len(names))
    if stored.held is not None:
        header += ROWS.pack(len(stored.held)) + np.packbits(stored.held).tobytes()
    output.write(header := header + names)
    checksum = zlib.crc32(header)
    for piece in pieces(points.shape[1], 0, len(points)):
        output.write(body := np.asarray(points[piece], dtype).tobytes())
        checksum = zlib.crc32(body, checksum)
    output.write(CHECKSUM.pack(checksum))


def is_index(path: str) -> bool:
    """Only a regular file is looked into, since a stream would lose its start."""
    if path == "-" or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_index(path: str) -> Stored:
    damaged = file_error(path, None, "the saved index is damaged or cut short")
    with open(path, "rb") as file:
        header = file.read(HEADER.size)
        if not header.startswith(MAGIC):
            raise file_error(path, None, "this is not a saved index")
        if len(header) < HEADER.size:
            raise damaged
        _, version, n, d, p, name = HEADER.unpack(header)
        if version > VERSION:
            cause = f"the index has format {version}, and this knn reads {VERSION}: upgrade knn"
            raise file_error(path, None, cause)
        metric = name.rstrip(b"\0").decode("ascii", "replace")
        dtype, flags, length, rows = TYPES[0], NORMALISED * (metric == "cosine"), 0, 0
        if version > 1:
            header += (details := file.read(DETAILS.size))
            dtype, flags, length = DETAILS.unpack(details.ljust(DETAILS.size))
        if flags & HAS_REMOVED:
            header += (count := file.read(ROWS.size))
            (rows,) = ROWS.unpack(count.ljust(ROWS.size))
        if not (n or rows) or not 1 <= d <= MAX_DIMENSIONS or dtype not in TYPES:
            raise damaged
        status, bits = os.fstat(file.fileno()), ceil_div(rows, 8)
        size = len(header) + bits + length + int(dtype[2:]) * n * d + CHECKSUM.size
        if stat.S_ISREG(status.st_mode) and status.st_size != size:
            raise damaged
        require_memory(size + rows, path)
        header += (packed := file.read(bits)) + (names := file.read(length))
        points = aligned_empty((n, d), dtype.decode())
        file.readinto(body := points.reshape(-1).view(np.uint8).data)
        if file.read() != CHECKSUM.pack(zlib.crc32(body, zlib.crc32(header))):
            raise damaged
    held = np.unpackbits(np.frombuffer(packed, np.uint8), count=rows).view(bool) if rows else None
    if held is not None and np.count_nonzero(held) != n:
        raise damaged
    try:
        columns, table = json.loads(names or "null"), None
        if isinstance(columns, dict):
            columns, table = columns["columns"], columns["table"]
        columns = None if columns is None else list(map(str, columns))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise damaged from error
    power = None if math.isnan(p) else p
    return Stored(points, metric, power, columns, bool(flags & NORMALISED), held, table)


def _storable(points: RowSource) -> RowSource:
    """The file has no long doubles."""
    if points[:0].dtype.itemsize <= 8:
        return points
    for dtype in (np.int64, np.uint64):
        parts = (points[piece] for piece in pieces(points.shape[1], 0, len(points)))
        with np.errstate(invalid="ignore"):
            if all((part.astype(dtype) == part).all() for part in parts):
                return RangeRows(points.shape, lambda place: points[place].astype(dtype))  # noqa: B023
    cause = "a saved index cannot hold numbers of over 15 digits beside fractions"
    raise InputError(f"{cause}: count them from a later start, or standardise them")
