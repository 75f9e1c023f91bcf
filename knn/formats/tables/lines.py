"""A text table's lines, decoded."""

import codecs
from collections import deque
from functools import partial

import numpy as np

from knn.errors import InputError, file_error
from knn.limits import LINE_RULE, MAX_LINE_BYTES
from knn.system import log

FEED = ord("\n")
CHECKED_BYTES = 64 << 10  # at a time, which stay in cache


class Lines:
    """A text's lines, counted, and checked for what no table holds."""

    def __init__(self, path: str, encoding: str, name: str) -> None:
        self._text = open(path, encoding=encoding, errors="surrogateescape")  # noqa: SIM115
        self._name, self.next = name, 1

    def read(self, size: int = 0) -> str:
        """`size` characters and the rest of their line, with a line feed at its end."""
        try:
            block, end = self._text.read(size), self._text.readline(MAX_LINE_BYTES + 1)
        except UnicodeError as error:
            raise self._unreadable(None) from error
        if len(end) > MAX_LINE_BYTES:
            raise file_error(self._name, self.next + block.count("\n"), LINE_RULE)
        block += end
        if (nul := block.find("\0")) >= 0:
            cause = "a NUL byte: the file is damaged, or is not a table"
            raise file_error(self._name, self.next + block.count("\n", 0, nul), cause)
        block += "\n" * (block[-1:] not in "\n")
        try:
            self.data = block.encode()  # the same in UTF-8
        except UnicodeEncodeError as error:  # a surrogate stands for a byte that did not decode
            raise self._unreadable(self.next + block.count("\n", 0, error.start)) from error
        self.next += int(np.count_nonzero(np.frombuffer(self.data, np.uint8) == FEED))
        return block

    def close(self) -> None:
        self._text.close()

    def _unreadable(self, line: int | None) -> InputError:
        cause = f"this cannot be read as {self._text.encoding}: name its encoding with --encoding"
        return file_error(self._name, line, cause)


def checked_encoding(path: str, form: str, name: str) -> str:
    """That form of Unicode, unless the file was taken for UTF-8 and is not."""
    try:
        with open(path, "rb") as file:
            pieces = iter(partial(file.read, CHECKED_BYTES), b"") if form == "utf-8" else ()
            deque(codecs.iterdecode(pieces, form), 0)
    except UnicodeDecodeError as error:
        if b"\0" not in error.object:
            log.warning(
                "%s is not UTF-8; reading it as Windows-1252 (--encoding names another)", name
            )
        return "cp1252"
    return form
