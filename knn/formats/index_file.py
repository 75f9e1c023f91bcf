"""A saved index: a header, the points as they were given, and a CRC-32 of both.

Nothing in it depends on a device. What a kernel builds from the points is quick to build again.
"""

import json
import math
import os
import stat
import struct
import zlib
from typing import NamedTuple

import numpy as np

from knn.arrays import RowSource, aligned_empty, pieces
from knn.errors import file_error
from knn.formats.arrays import Names
from knn.formats.output import open_output
from knn.limits import MAX_DIMENSIONS
from knn.runtime.memory import require_memory

MAGIC = b"knnindex"
VERSION = 2
HEADER = struct.Struct("<8sQQQd24s")  # magic, version, n, d, p (NaN for none), the metric's name
DETAILS = struct.Struct("<3s?I")  # the points' type, `normalised`, the bytes of the columns' names
CHECKSUM = struct.Struct("<I")
TYPES = b"<f4", b"<f8", b"<i8", b"<u8"


class Stored(NamedTuple):
    """All that an index is made from."""

    points: RowSource
    metric: str
    p: float | None
    columns: Names = None
    normalised: bool = False  # format 1 kept only float32 unit vectors for the cosine metric


def write_index(path: str, stored: Stored) -> None:
    points, p = stored.points, math.nan if stored.p is None else stored.p
    dtype, names = points[:0].dtype.newbyteorder("<"), json.dumps(stored.columns).encode()
    header = HEADER.pack(MAGIC, VERSION, *points.shape, p, stored.metric.encode())
    header += DETAILS.pack(dtype.str.encode(), stored.normalised, len(names)) + names
    with open_output(path) as output:
        output.write(header)
        checksum = zlib.crc32(header)
        for piece in pieces(points.shape[1], 0, len(points)):
            output.write(body := np.asarray(points[piece], dtype).tobytes())
            checksum = zlib.crc32(body, checksum)
        output.write(CHECKSUM.pack(checksum))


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
        dtype, normalised, length = TYPES[0], metric == "cosine", 0
        if version > 1:
            header += (details := file.read(DETAILS.size))
            dtype, normalised, length = DETAILS.unpack(details.ljust(DETAILS.size))
        if n < 1 or not 1 <= d <= MAX_DIMENSIONS or dtype not in TYPES:
            raise damaged
        status = os.fstat(file.fileno())
        size = len(header) + length + int(dtype[2:]) * n * d + CHECKSUM.size
        if stat.S_ISREG(status.st_mode) and status.st_size != size:
            raise damaged
        require_memory(size, path)
        names, points = file.read(length), aligned_empty((n, d), dtype.decode())
        file.readinto(body := points.data.cast("B"))
        if file.read() != CHECKSUM.pack(zlib.crc32(body, zlib.crc32(header + names))):
            raise damaged
    try:
        columns = json.loads(names or "null")
        columns = None if columns is None else list(map(str, columns))
    except (ValueError, TypeError, RecursionError) as error:
        raise damaged from error
    return Stored(points, metric, None if math.isnan(p) else p, columns, normalised)
