"""A saved index: a header, the live points as they were given, and a CRC-32 of both.

Nothing in it depends on a device. What a kernel builds from the points is quick to build again.
"""

import json
import math
import os
import stat
import struct
import zlib
from typing import Any

import numpy as np

from codegen.shape import ceil_div
from knn.arrays import RangeRows, RowSource, aligned_empty, pieces
from knn.errors import InputError, file_error
from knn.formats import pickles
from knn.formats.arrays import as_points
from knn.formats.output import Output, open_output
from knn.formats.stored import Stored
from knn.limits import MAX_DIMENSIONS
from knn.metrics import metric_named
from knn.standardise import Scale
from knn.system.memory import require_memory

MAGIC = b"knnindex"
VERSION = 2
HEADER = struct.Struct("<8sQQQd24s")  # magic, version, n, d, p (NaN for none), the metric's name
DETAILS = struct.Struct("<3sBI")  # the points' type, flags, the bytes of the columns' names
HAS_REMOVED = 2  # the flag 1 marked unit vectors, which are read like any others
ROWS = struct.Struct("<Q")  # so far, removed ones too; a bit for each follows
CHECKSUM = struct.Struct("<I")
TYPES = b"<f4", b"<f8", b"<i8", b"<u8"


def write_index(path: str, stored: Stored) -> None:
    with open_output(path) as output:
        store(output, stored)


def store(output: Output, stored: Stored) -> None:
    points, table = _storable(stored.points), _table_with_scale(stored)
    p = math.nan if stored.metric.p is None else stored.metric.p
    described = stored.columns if table is None else {"columns": stored.columns, "table": table}
    dtype, names = points[:0].dtype.newbyteorder("<"), json.dumps(described).encode()
    if len(names) >= 1 << 32:
        raise InputError("an index has room for 4 GiB of names and ids")
    header = HEADER.pack(MAGIC, VERSION, *points.shape, p, stored.metric.name.encode())
    flags = 0 if stored.held is None else HAS_REMOVED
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
        dtype, flags, length, rows = TYPES[0], 0, 0, 0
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
    fields = {"points": points, "metric": metric, "p": None if math.isnan(p) else p}
    try:
        return from_state(fields | {"columns": columns, "held": held, "table": table})
    except InputError as error:
        raise file_error(path, None, str(error)) from error


def as_state(stored: Stored) -> dict[str, Any]:
    """What a pickle holds."""
    fields = {"points": stored.points[:], "metric": stored.metric.name, "p": stored.metric.p}
    more = {"columns": stored.columns, "held": stored.held, "table": _table_with_scale(stored)}
    return pickles.stamped(fields | more)


def from_state(state: dict[str, Any]) -> Stored:
    """It undoes `as_state`. Earlier formats have fewer fields."""
    state = pickles.checked(state)
    metric = metric_named(state["metric"], state["p"])
    points = as_points(state["points"], is_ours=True)
    metric.check(points, "points")
    scale, table = None, state.get("table")
    if table is not None:
        try:
            table = {**table}
            if parts := table.pop("scale", None):
                scale = Scale(*np.array(parts, np.float64).reshape(2, points.shape[1]))
        except (TypeError, ValueError) as error:
            raise InputError("the saved index is damaged") from error
    return Stored(points, metric, state.get("columns"), state.get("held"), scale, table)


def _table_with_scale(stored: Stored) -> dict[str, Any] | None:
    if stored.table is None:
        return None
    return stored.table | {"scale": stored.scale and [part.tolist() for part in stored.scale]}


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
