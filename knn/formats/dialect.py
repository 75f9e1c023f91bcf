"""How a file separates its values, and what in it is not a value."""

import codecs
import re
from typing import NamedTuple

LINE_END = re.compile(rb"[\r\n]")

_COMMENT = rb"(?<![^\s,;|])(?:\"?#|//)[^\r\n]*|(?<![^\r\n])[ \t]*%[^\r\n]*"
_QUOTED = rb'(?<![^\s,;|])"[ \t]*([^\s";|]*)[ \t]*"(?![^\s,;|])'
# No-break, thin and ideographic spaces.
_WIDE_BLANK = rb"\xc2\xa0|\xe2\x80[\x80-\x8a\xaf]|\xe3\x80\x80|(?<![\x80-\xff])\xa0"
_PROTECTED = b"\xff"  # a comma inside quotes; never a byte of UTF-8


class Dialect(NamedTuple):
    separator: bytes  # b" " stands for blanks and tabs alone
    mark: bytes = b"."  # the decimal mark

    def spaced(self, clean: bytes) -> bytes:
        """Cleaned text with white space alone between its tokens."""
        return clean.translate(bytes.maketrans(self.separator + _PROTECTED, b" ,"))


def cleaned(text: bytes) -> bytes:
    """Whole lines with comments and quotes blanked out. Every value keeps its offset."""
    if not text.isascii():
        text = re.sub(rb"(?<![^\r\n])" + codecs.BOM_UTF8, _blanks, text)  # of files put together
        text = re.sub(_WIDE_BLANK, _blanks, text.replace(_PROTECTED, b"\xfe"))
    if has_comment(text):
        text = re.sub(_COMMENT, _blanks, text)
    if b'"' in text:
        text = re.sub(_QUOTED, _unquoted, text)
    return text


def has_comment(text: bytes) -> bool:
    """False if there surely is none."""
    return b"#" in text or b"%" in text or b"/" in text


def separator_of(line: bytes) -> bytes:
    """The separator of a cleaned line that holds at least two values.

    Commas separate unless blanks alone do so somewhere, as in `1 0,5 0,25`.
    """
    for separator in (b";", b"|"):
        if separator in line:
            return separator
    return b"," if b"," in line and not re.search(rb"[^\s,]\s+[^\s,]", line) else b" "


def _blanks(match: re.Match[bytes]) -> bytes:
    return b" " * len(match[0])


def _unquoted(match: re.Match[bytes]) -> bytes:
    return match[1].replace(b",", _PROTECTED).ljust(len(match[0]))
