"""Loads a job's bytes. A plain file is mapped, and any other is unpacked and recoded to UTF-8."""

import errno
import mmap
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

import numpy as np

from knn.errors import InputError, file_error
from knn.formats.input import PIECE_BYTES, Input, as_text, in_utf8, not_in, open_input, other_format
from knn.formats.job.dialect import COMMENTS
from knn.limits import LINE_RULE, MAX_LINE_BYTES

GLANCE_BYTES = 1 << 16  # enough to tell how a line, or most files, are written
SCANNED_BYTES = 1 << 17  # compared at a time, so that they stay in cache
HELD_BYTES = 64 << 20  # of a stream; a longer one goes to a temporary file


class Text:
    """A file's bytes and its name. Positions are offsets; lines are counted only for a message."""

    def __init__(self, name: str, data: bytes | mmap.mmap) -> None:
        self.name = name
        self.data = data

    def fault(self, offset: int, cause: str) -> InputError:
        """Returns an error with the line that holds a byte. LF, CRLF and CR each end a line."""
        codes = np.frombuffer(self.data, np.uint8)
        line = 1
        for start in range(0, offset, SCANNED_BYTES):
            stop = min(start + SCANNED_BYTES, offset)
            line += int(np.count_nonzero(codes[start:stop] == ord("\n")))
            if self.data.find(b"\r", start, stop) >= 0:
                following = codes[start + 1 : stop + 1]
                returns = codes[start : start + len(following)] == ord("\r")
                line += int(np.count_nonzero(returns & (following != ord("\n"))))
        return file_error(self.name, line, cause)

    def line_start(self, offset: int, start: int, stop: int) -> int:
        """Finds the first start of a line from `offset` on, within start..stop-1."""
        if offset <= start:
            return start
        for first in range(offset - 1, stop, GLANCE_BYTES):
            last = min(first + GLANCE_BYTES, stop)
            feed = self.data.find(b"\n", first, last)
            back = self.data.find(b"\r", first, last if feed < 0 else feed)
            if feed >= 0 or back >= 0:
                return (feed if back < 0 else back) + 1
        return stop

    def spans(self, start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
        """Cuts a range after line ends, into parts of `size` bytes or a little more."""
        while start < stop:
            yield start, (start := self.line_start(start + size, start, stop))

    def parts(
        self, start: int, stop: int, size: int, separator: bytes | None
    ) -> Iterator[tuple[int, int]]:
        """Cuts a range like `spans`, and refuses a line that is too long.

        Given a `separator`, it also cuts inside a long line, unless that has a comment.
        """
        for first, last in self.spans(start, stop, size):
            while separator and last - first > 2 * size:
                cut = re.compile(rb"[ \t%b](?=[-+.\d])" % separator)
                found = cut.search(self.data, first + size, min(last, first + MAX_LINE_BYTES))
                part = self.data[first : found.end()] if found else b""
                has_comment = any(sign in part for sign in COMMENTS)
                if not found or has_comment or (b'"' in part and part.count(b'"') % 2):
                    break
                yield first, (first := found.end())
            if last - first > size + MAX_LINE_BYTES:
                raise self.fault(first + size, LINE_RULE)
            yield first, last

    def release(self, start: int, stop: int) -> None:
        """Lets the system take back the memory of a part that has been read."""
        if isinstance(self.data, mmap.mmap) and start < stop and hasattr(mmap, "MADV_DONTNEED"):
            start -= start % mmap.PAGESIZE
            with suppress(OSError):
                self.data.madvise(mmap.MADV_DONTNEED, start, stop - start)


def load_text(path: str, check_start: Callable[[Text], object], encoding: str | None) -> Text:
    """Loads the text of a file, or of standard input for `-`.

    `check_start` sees the beginning of a long stream, and may refuse it before the rest is read.
    """
    try:
        with open_input(path) as source:
            if kind := other_format(source):
                refusal = f"this file is {kind}; a job is plain text, or gzip"
                raise file_error(source.name, None, refusal)
            pieces = iter(partial(source.stream.read, PIECE_BYTES), b"")
            if (encoding := source.encoding(encoding)) not in ("utf-8", "utf-8-sig"):
                pieces = _recoded(source, encoding)
            elif source.mappable:
                try:
                    return Text(source.name, _map(source.stream))
                except (OSError, ValueError) as error:  # it is empty, or cannot be mapped
                    if getattr(error, "errno", None) == errno.ENOMEM:
                        raise
            return Text(source.name, _collect(source.name, pieces, check_start))
    except OSError as error:
        cause = "it does not fit in memory" if error.errno == errno.ENOMEM else error.strerror
        raise file_error(error.filename, None, f"cannot read: {cause}") from error


def _recoded(source: Input, encoding: str) -> Iterator[bytes]:
    line = 1
    try:
        for piece in iter(partial(as_text(source.stream, encoding).read, PIECE_BYTES), ""):
            yield in_utf8(piece, encoding, source.name, line)
            line += piece.count("\n")
    except UnicodeError as error:
        raise file_error(source.name, None, not_in(encoding)) from error


def _map(file: IO[bytes]) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _collect(
    name: str, pieces: Iterator[bytes], check_start: Callable[[Text], object]
) -> bytes | mmap.mmap:
    import tempfile

    with tempfile.SpooledTemporaryFile(HELD_BYTES) as copy:
        for piece in pieces:
            before = copy.tell()
            try:
                copy.write(piece)
                copy.flush()
            except OSError as error:
                cause = f"cannot keep a copy in TMPDIR: {error.strerror}"
                raise file_error(name, None, cause) from error
            if before < 2 * PIECE_BYTES <= copy.tell():
                copy.seek(0)
                check_start(Text(name, copy.read()))
        if copy.tell() > HELD_BYTES:
            return _map(copy)
        copy.seek(0)
        return copy.read()
