"""A job's bytes, wherever they come from: mapped, or else unpacked and recoded to UTF-8."""

import codecs
import errno
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from typing import BinaryIO

import numpy as np

from knn.errors import InputError, file_error

PIECE = 1 << 20  # bytes read at once
SCANNED = 1 << 17  # bytes compared at once, which stay in cache
HELD_IN_MEMORY = 64 << 20  # bytes of a stream; a longer one goes to a temporary file
GZIP = b"\x1f\x8b"
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\x93NUMPY": "a NumPy array",
    b"{\\rtf": "rich text",
}


class Text:
    """Bytes with a name. Places are offsets; lines are counted only for a message."""

    def __init__(self, name: str, data: bytes | mmap.mmap) -> None:
        self.name = name
        self.data = data

    def fault(self, offset: int, cause: str) -> InputError:
        return file_error(self.name, self.line_at(offset), cause)

    def line_at(self, offset: int) -> int:
        """The line that holds a byte. LF, CRLF and CR each end one."""
        codes = np.frombuffer(self.data, np.uint8)
        line = 1
        for start in range(0, offset, SCANNED):
            stop = min(start + SCANNED, offset)
            line += int(np.count_nonzero(codes[start:stop] == ord("\n")))
            if self.data.find(b"\r", start, stop) >= 0:
                following = codes[start + 1 : stop + 1]
                returns = codes[start : start + len(following)] == ord("\r")
                line += int(np.count_nonzero(returns & (following != ord("\n"))))
        return line

    def release(self, start: int, stop: int) -> None:
        """Lets the system take back the memory of a part that has been read."""
        if isinstance(self.data, mmap.mmap) and start < stop:
            start -= start % mmap.PAGESIZE
            with suppress(OSError):
                self.data.madvise(mmap.MADV_DONTNEED, start, stop - start)


def load_text(path: str, check_start: Callable[[Text], object]) -> Text:
    """The text of a file, or of standard input for `-`.

    `check_start` sees the beginning of a long stream, and may refuse it before the rest is read.
    """
    name = "standard input" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            at_start = stat.S_ISREG(os.fstat(file.fileno()).st_mode) and file.tell() == 0
            head = file.read(64)
            _refuse_other_formats(name, head)
            if at_start and not head.startswith(GZIP) and not _wide_encoding(head):
                try:
                    return Text(name, _map(file))
                except (OSError, ValueError) as error:  # it is empty, or cannot be mapped
                    if getattr(error, "errno", None) == errno.ENOMEM:
                        raise
            pieces = _recoded(name, _unpacked(name, head, file))
            return Text(name, _collect(name, pieces, check_start))
    except OSError as error:
        cause = "it does not fit in memory" if error.errno == errno.ENOMEM else error.strerror
        raise file_error(name, None, f"cannot read: {cause}") from error


def _map(file: BinaryIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _refuse_other_formats(name: str, head: bytes) -> None:
    for magic, kind in OTHER_FORMATS.items():
        if head.startswith(magic):
            raise file_error(name, None, f"this file is {kind}; a job is plain text, or gzip")


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    zeros = [byte == 0 for byte in head[:4]]  # a job begins with ASCII
    if zeros == [False, True] * 2:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False] * 2 else None


class _Rewound:
    """A stream with the bytes that were already taken put back."""

    def __init__(self, head: bytes, file: BinaryIO) -> None:
        self.head = head
        self.file = file

    def read(self, size: int) -> bytes:
        taken, self.head = self.head[:size], self.head[size:]
        return taken + self.file.read(size - len(taken))


def _unpacked(name: str, head: bytes, file: BinaryIO) -> Iterator[bytes]:
    stream = _Rewound(head, file)
    if not head.startswith(GZIP):
        yield from iter(lambda: stream.read(PIECE), b"")
        return
    import gzip
    import zlib

    try:
        with gzip.GzipFile(fileobj=stream, mode="rb") as unpacked:  # type: ignore[call-overload]
            yield from iter(lambda: unpacked.read(PIECE), b"")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        cause = "cut short" if isinstance(error, EOFError) else "damaged"
        raise file_error(name, None, f"the gzip data is {cause}") from error


def _recoded(name: str, pieces: Iterator[bytes]) -> Iterator[bytes]:
    first = next(pieces, b"")
    _refuse_other_formats(name, first)
    pieces = chain([first], pieces)
    if encoding := _wide_encoding(first):
        # What cannot be decoded is no number, and is reported as such with its line.
        return (text.encode() for text in codecs.iterdecode(pieces, encoding, "replace"))
    return pieces


def _collect(
    name: str, pieces: Iterator[bytes], check_start: Callable[[Text], object]
) -> bytes | mmap.mmap:
    held: list[bytes] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size - len(piece) < 2 * PIECE <= size:
            check_start(Text(name, b"".join(held)))
        if size > HELD_IN_MEMORY:
            return _spill(name, held, pieces)
    return b"".join(held)


def _spill(name: str, held: list[bytes], rest: Iterator[bytes]) -> mmap.mmap:
    import tempfile

    with ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(held)
            held.clear()
            file.writelines(rest)
            file.flush()
        except OSError as error:
            cause = f"cannot keep a copy in TMPDIR: {error.strerror}"
            raise file_error(name, None, cause) from error
        return _map(file)
