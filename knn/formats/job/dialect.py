"""How a file separates its values, and what in it is not a value."""

import codecs
import re

import numpy as np
from numpy.typing import NDArray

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
