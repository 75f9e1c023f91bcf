"""A saved index: a header, the points as little-endian float32 rows, and a CRC-32 of both.

Nothing in it depends on a device. What a kernel builds from the points is quick to build again.
"""

import math
import os
import stat
import struct
import zlib

import numpy as np

from knn.arrays import Floats, aligned_empty
from knn.errors import file_error
from knn.formats.output import open_output
from knn.limits import MAX_DIMENSIONS
from knn.runtime.memory import require_memory

MAGIC = b"knnindex"
VERSION = 1
HEADER = struct.Struct("<8sQQQd24s")  # magic, version, n, d, p (NaN for none), the metric's name
CHECKSUM = struct.Struct("<I")


def write_index(path: str, points: Floats, metric: str, p: float | None) -> None:
    header = HEADER.pack(
        MAGIC, VERSION, *points.shape, math.nan if p is None else p, metric.encode()
    )
    body = np.ascontiguousarray(points, "<f4").data.cast("B")
    with open_output(path) as output:
        output.write(header)
        output.write(body)  # type: ignore[arg-type]  # a view serves as bytes do, without a copy
        output.write(CHECKSUM.pack(zlib.crc32(body, zlib.crc32(header))))


def read_index(path: str) -> tuple[Floats, str, float | None]:
    """The points, the metric's name and its p."""
    damaged = file_error(path, None, "the saved index is damaged or cut short")
    with open(path, "rb") as file:
        header = file.read(HEADER.size)
        if not header.startswith(MAGIC):
            raise file_error(path, None, "this is not a saved index")
        if len(header) < HEADER.size:
            raise damaged
        _, version, n, d, p, metric = HEADER.unpack(header)
        if version > VERSION:
            cause = f"the index has format {version}, and this knn reads {VERSION}: upgrade knn"
            raise file_error(path, None, cause)
        status, size = os.fstat(file.fileno()), HEADER.size + 4 * n * d + CHECKSUM.size
        if stat.S_ISREG(status.st_mode) and status.st_size != size:
            raise damaged
        if n < 1 or not 1 <= d <= MAX_DIMENSIONS:
            raise damaged
        require_memory(size, path)
        points = aligned_empty((n, d), "<f4")
        file.readinto(body := points.data.cast("B"))
        if file.read() != CHECKSUM.pack(zlib.crc32(body, zlib.crc32(header))):
            raise damaged
    return points, metric.rstrip(b"\0").decode("ascii", "replace"), None if math.isnan(p) else p
