"""Reads and writes a saved index: a header, the live points, further arrays, and checksums.

Nothing in it depends on a device, not even the codes that it may keep beside the points.
The header lists the further arrays by name. `_arrays` chooses those to write, and `restored`
gets each as a field.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from codegen.shape import ceil_div, round_up
from knn.arrays import ALIGNMENT, LazyRows, RowSource, Values, chosen, each_piece, pieces
from knn.checks.digits import require_long_double
from knn.errors import InputError, file_error
from knn.formats.output import Output, open_output
from knn.formats.state import details, restored
from knn.limits import MAX_DIMENSIONS
from knn.packed import BFLOAT16, as_array
from knn.stored import Stored
from knn.system.memory import require_memory

MAGIC = b"knnindex"
VERSION = 4
SPARSE = "sparse "  # begins the metric's name in the file of a SparseIndex
HEADER = struct.Struct("<8sQQQd24s")  # magic, version, n, d, p (NaN for none), the metric's name
DETAILS = struct.Struct("<3sBI")  # the points' type, flags, the bytes of the columns' names
HAS_REMOVED, HAS_GROUPS = 2, 4  # the flag 1 marked unit vectors, which are read like any others
ROWS = struct.Struct("<Q")  # the rows so far, removed ones too; a bit for each follows
CHECKSUM = struct.Struct("<I")
CHECKED_BYTES = 1 << 22  # per checksum; before version 3, one covered all the arrays
TYPES: dict[bytes, np.dtype[Any]] = {
    code.encode(): np.dtype(code)
    for code in ("<f4", "<f8", "<i8", "<u8", "<f2", "|i1", "|u1", "<u4")
} | {b"<b2": BFLOAT16.newbyteorder("<")}


def write_index(path: str, stored: Stored) -> None:
    with open_output(path) as output:
        store(output, stored)


def store(output: Output, stored: Stored) -> None:
    write_fields(output, stored, stored.metric.name, _arrays(stored))


def write_fields(output: Output, stored: Stored, name: str, arrays: dict[str, RowSource]) -> None:
    """Writes a file with that name for the metric. The first of the arrays is the points."""
    p = math.nan if stored.metric.p is None else stored.metric.p
    listed = [[key, _code_of(rows).decode(), *rows.shape] for key, rows in arrays.items()]
    fingerprints = stored.codes and [each.fingerprint for each in stored.codes.segments]
    described = details(stored) | {"arrays": listed[1:] or None, "fingerprints": fingerprints}
    names = json.dumps({key: each for key, each in described.items() if each is not None}).encode()
    if len(names) >= 1 << 32:
        raise InputError("an index has room for 4 GiB of names and ids")
    header = HEADER.pack(MAGIC, VERSION, *stored.points.shape, p, name.encode())
    flags = 0 if stored.held is None else HAS_REMOVED
    flags |= 0 if stored.groups is None else HAS_GROUPS
    header += DETAILS.pack(_code_of(arrays["points"]), flags, len(names))
    if stored.held is not None:
        header += ROWS.pack(len(stored.held)) + np.packbits(stored.held).tobytes()
    header += names
    if stored.groups is not None:
        header += stored.groups.astype("<i8").tobytes()
    output.write(header := header + bytes(-len(header) % ALIGNMENT))
    seed = zlib.crc32(header)
    checksums, room = [seed], CHECKED_BYTES
    for body in _bytes_of(arrays.values()):
        output.write(body)
        while len(body) > room:
            checksums[-1:] = zlib.crc32(body[:room], checksums[-1]), seed
            body, room = body[room:], CHECKED_BYTES
        checksums[-1], room = zlib.crc32(body, checksums[-1]), room - len(body)
    output.write(b"".join(map(CHECKSUM.pack, checksums)))


def _arrays(stored: Stored) -> dict[str, RowSource]:
    """Lists the matrices to write, the points first. A long double is split into two doubles."""
    points = stored.points
    arrays = {"points": points}
    if points[:0].dtype.itemsize > 8:
        high = LazyRows(points.shape, lambda rows: points[rows].astype(np.float64))
        rests = LazyRows(points.shape, lambda rows: (points[rows] - high[rows]).astype(np.float64))
        arrays = {"points": high, "remainders": rests}
    if codes := stored.codes:
        arrays["measures"] = codes.measures
        arrays["centres"] = np.array([segment.centre for segment in codes.segments])
        arrays |= {f"codes {place}": each.plane for place, each in enumerate(codes.segments)}
    return arrays


def _code_of(rows: RowSource) -> bytes:
    dtype = as_array(chosen(rows, slice(0, 0))).dtype.newbyteorder("<")
    return next(code for code, known in TYPES.items() if known == dtype)


def _bytes_of(arrays: Iterable[RowSource]) -> Iterator[bytes]:
    """Yields the matrices' bytes a piece at a time, with the zeros that align each one's start."""
    size = 0
    for rows in arrays:
        yield bytes(-size % ALIGNMENT)
        dtype = TYPES[_code_of(rows)]
        for piece in pieces(max(rows.shape[1], 1), 0, len(rows)):
            yield np.asarray(as_array(chosen(rows, piece)), dtype).tobytes()
        size = math.prod(rows.shape) * dtype.itemsize


def is_index(path: str) -> bool:
    """Whether a path is a saved index. A stream is not read, since it would lose its start."""
    if path == "-" or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_index(path: str, *, in_place: bool = False) -> Stored:
    """Reads and checks a saved index. With `in_place`, the points stay mapped in the file."""
    fields, version = read_fields(path, in_place=in_place)
    try:
        if fields["metric"].startswith(SPARSE):
            raise InputError("this is a sparse index, which knn.SparseIndex.load opens")
        if "remainders" in fields and fields["remainders"].any():
            require_long_double("points")
            fields["points"] = fields["points"].astype(np.longdouble) + fields["remainders"]
        return restored(fields, version, may_map=in_place)
    except InputError as error:
        raise file_error(path, None, str(error)) from error


def read_fields(path: str, *, in_place: bool = False) -> tuple[dict[str, Any], int]:
    """Returns the fields of an intact file, with its arrays mapped, and its version."""
    damaged = file_error(path, None, "the saved index is damaged or cut short")
    content = _content(path)
    if len(content) < HEADER.size:
        raise damaged
    _, version, n, d, p, name = HEADER.unpack_from(content.data)
    if version > VERSION:
        cause = f"the index has format {version}, and this knn reads {VERSION}: upgrade knn"
        raise file_error(path, None, cause)
    metric = name.rstrip(b"\0").decode("ascii", "replace")
    code, flags, length, rows, at = b"<f4", 0, 0, 0, HEADER.size
    try:
        if version > 1:
            (code, flags, length), at = DETAILS.unpack_from(content.data, at), at + DETAILS.size
        if flags & HAS_REMOVED:
            (rows,), at = ROWS.unpack_from(content.data, at), at + ROWS.size
    except struct.error as error:
        raise damaged from error
    if not (n or rows or version > 2) or not 1 <= d <= MAX_DIMENSIONS or code not in TYPES:
        raise damaged
    names_at = at + ceil_div(rows, 8)
    groups_at, groups_size = names_at + length, 8 * n if flags & HAS_GROUPS else 0
    start = round_up(groups_at + groups_size, ALIGNMENT if version > 2 else 1)
    require_memory(min(rows + length, len(content)), path)
    try:
        described = json.loads(content[names_at:groups_at].tobytes() or "null")
        fields = described if isinstance(described, dict) else {"columns": described}
        if fields.get("columns") is not None:
            fields["columns"] = list(map(str, fields["columns"]))
        listed: list[Any] = [["points", code.decode(), n, d], *fields.get("arrays", ())]
        end = start
        for key, its_code, height, width in listed:
            first = start + round_up(end - start, ALIGNMENT)
            fields[key] = np.ndarray((height, width), TYPES[str(its_code).encode()], content, first)
            end = first + fields[key].nbytes
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise damaged from error
    size = end - start
    step = CHECKED_BYTES if version > 2 else max(size, 1)
    if len(content) != end + CHECKSUM.size * max(ceil_div(size, step), 1):
        raise damaged
    require_memory(rows + length + (0 if in_place else size), path)
    if not _is_intact(content, start, size, step):
        raise damaged
    held = np.unpackbits(content[at:names_at], count=rows).view(bool) if rows else None
    if held is not None and np.count_nonzero(held) != n:
        raise damaged
    fields |= {"metric": metric, "p": None if math.isnan(p) else p, "held": held}
    if flags & HAS_GROUPS:
        fields["groups"] = content[groups_at : groups_at + groups_size].view("<i8")
    return fields, version


def _content(path: str) -> Values:
    """Maps or reads a file, and refuses one that does not begin as an index does."""
    with open(path, "rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise file_error(path, None, "this is not a saved index")
        if not os.path.isfile(path):
            return np.frombuffer(MAGIC + file.read(), np.uint8)
        return np.asarray(np.memmap(file, np.uint8, "r"))


def _is_intact(content: Values, start: int, size: int, step: int) -> bool:
    """Verifies the checksums. Each covers the header, and one `step` of the arrays' bytes."""
    seed, points = zlib.crc32(content[:start].data), content[start : start + size]
    expected = content[start + size :].view("<u4")
    found = np.empty_like(expected)

    def check(steps: slice) -> None:
        for i in range(steps.start, steps.stop):
            found[i] = zlib.crc32(points[i * step : (i + 1) * step].data, seed)

    each_piece(check, len(found), step)
    return bool((found == expected).all())
