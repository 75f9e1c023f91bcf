"""How a job file spells its numbers and separates them, and what in it is no value.

The kernel and the host's reader must both agree with this.
"""

import codecs
import math
import re

import numpy as np
from numpy.typing import NDArray

from knn.formats.input import not_in
from knn.limits import MAX_NUMBER_CHARACTERS

WHITE_SPACE = b" \t\n\r\v\f"
LINE_END = re.compile(rb"[\r\n]")

# Patterns of comments, by their sign. A pattern that begins with its sign is much faster.
COMMENTS = {
    b"#": (rb'"#(?<![^\s,;|]..)[^\r\n]*', rb"#(?<![^\s,;|].)[^\r\n]*"),
    b"/": (rb"//(?<![^\s,;|]..)[^\r\n]*",),
    b"%": (rb"(?<![^\r\n])[ \t]*%[^\r\n]*",),
}
_QUOTED = rb'(?<![^\s,;|])"[ \t]*([^\s";|]*)[ \t]*"(?![^\s,;|])'
# No-break, thin and ideographic spaces.
_WIDE_BLANK = rb"\xc2\xa0|\xe2\x80[\x80-\x8a\xaf]|\xe3\x80\x80"
_PROTECTED = b"\xff"  # a comma inside quotes; never a byte of UTF-8

FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least that rounds to infinity
SHOWN_CHARACTERS = 40  # of a token in a message

_NUMBER = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ORDINARY = re.compile(_NUMBER)
_NOT_FINITE = rb"(?i)[-+]?(?:nan(?:\(\w*\))?|inf(?:inity)?|1\.#(?:inf|ind|qnan)\d*)"
_GROUPED = rb"[-+]?[1-9]\d{0,2}(?:[,.']\d{3})+(?:[,.]\d*)?"
_MARKS = {b".": "point", b",": "comma"}


def cleaned(text: bytes) -> bytes:
    """Blanks out the comments and quotes in whole lines. Line ends keep their offsets."""
    if not text.isascii():
        text = re.sub(rb"(?<![^\r\n])" + codecs.BOM_UTF8, _blanks, text)  # in joined files
        text = re.sub(_WIDE_BLANK, _blanks, text.replace(_PROTECTED, b"\xfe"))
    for sign, patterns in COMMENTS.items():
        for pattern in patterns if sign in text else ():
            text = re.sub(pattern, _blanks, text)
    if b'"' not in text:
        return text
    return text.replace(b'"', b" ") if _plainly_quoted(text) else re.sub(_QUOTED, _unquoted, text)


def spaced(clean: bytes, separator: bytes) -> bytes:
    """Replaces the separators in cleaned text by spaces."""
    return clean.translate(bytes.maketrans(separator + _PROTECTED, b" ,"))


def separator_of(line: bytes) -> bytes:
    """Finds the separator of a cleaned line that holds at least two values.

    Commas separate unless blanks alone do so somewhere, as in `1 0,5 0,25`.
    """
    for separator in (b";", b"|"):
        if separator in line:
            return separator
    return b"," if b"," in line and not re.search(rb"[^\s,]\s+[^\s,]", line) else b" "


def are_among(text: bytes, characters: bytes) -> NDArray[np.bool_]:
    table = bytes(code in characters for code in range(256))
    return np.frombuffer(text.translate(table), np.bool_)


def tokens_in(text: bytes, gaps: bytes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns where each token begins and where it ends. `gaps` are the characters between."""
    outside = are_among(gaps[:1] + text + gaps[:1], gaps)
    edges = np.flatnonzero(outside[1:] != outside[:-1])
    return edges[::2], edges[1::2]


def _plainly_quoted(text: bytes) -> bool:
    """Whether all quotes stand in pairs round whole values, with no blank or separator inside."""
    firsts, ends = tokens_in(text, WHITE_SPACE + b",;|")
    lasts = ends - 1
    quotes = np.frombuffer(text, np.uint8) == ord('"')
    pairs = np.count_nonzero(quotes[firsts] & quotes[lasts] & (firsts < lasts))
    return bool(2 * pairs == np.count_nonzero(quotes))


def _blanks(match: re.Match[bytes]) -> bytes:
    return b" " * len(match[0])


def _unquoted(match: re.Match[bytes]) -> bytes:
    return match[1].replace(b",", _PROTECTED).ljust(len(match[0]))


class NumberError(ValueError):
    """A token cannot be used. The message is the cause, without a place."""


class MarkError(NumberError):
    """A token would be a number with the other decimal mark."""


def number(token: bytes, mark: bytes) -> float:
    """Returns the nearest double to a token whose decimal mark is `mark`."""
    if len(token) > MAX_NUMBER_CHARACTERS:
        raise NumberError(
            f"{shown(token)} is longer than a number may be, {MAX_NUMBER_CHARACTERS:,} characters"
        )
    if mark == b"." and _ORDINARY.fullmatch(token):
        return float(token)
    # A typographic minus, and Fortran's exponent.
    plain = token.replace("−".encode(), b"-").translate(bytes.maketrans(b"dD,", b"ee."))
    other = b"," if mark == b"." else b"."
    if re.fullmatch(_NUMBER, plain) and other not in token:
        return float(plain)
    if re.fullmatch(_NOT_FINITE, token):
        raise NumberError(f"{shown(token)} is not a finite number")
    if re.fullmatch(_NUMBER, plain):
        raise MarkError(
            f"{shown(token)} has a {_MARKS[other]}, but this file's decimal mark is the "
            f"{_MARKS[mark]}; use one mark, and no thousands separators"
        )
    if "\ufffd" in token.decode(errors="replace"):
        raise NumberError(f"{shown(token)} is not a number, and {not_in('utf-8')}")
    hint = "; write it without thousands separators" if re.fullmatch(_GROUPED, token) else ""
    raise NumberError(f"{shown(token)} is not a number{hint}")


def coordinate(token: bytes, mark: bytes) -> float:
    value = number(token, mark)
    if abs(value) >= FLOAT32_OVERFLOW:
        raise NumberError(f"{shown(token)} is too large for single precision")
    return value


def label(token: bytes, mark: bytes, labels: int) -> float:
    value = number(token, mark)
    if math.isfinite(value) and not value.is_integer():
        raise NumberError(f"a label must be a whole number, not {shown(token)}")
    if not 0 <= value < labels:
        raise NumberError(f"label {shown(token)[1:-1]} is outside 0..{labels - 1}")
    return value


def shown(token: bytes) -> str:
    """Quotes a token for a message: short, on one line, and safe for a terminal."""
    text = token[: 4 * SHOWN_CHARACTERS].decode(errors="replace")
    return repr(text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 3] + "...")
