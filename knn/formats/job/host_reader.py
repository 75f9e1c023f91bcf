"""The reader in Python. It reads any job file, a part at a time, and words all the errors."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from knn.errors import InputError
from knn.formats.job import dialect
from knn.formats.job.dialect import WHITE_SPACE, are_among, cleaned, tokens_in
from knn.formats.job.outline import Outline, Records
from knn.formats.job.text import Text
from knn.limits import MAX_NUMBER_CHARACTERS

Fault = tuple[int, str]  # the token to blame, and the cause


class TextPart:
    """The bytes start..stop-1 of a job, split into tokens. Its length is their number."""

    def __init__(self, text: Text, outline: Outline, start: int, stop: int) -> None:
        self._text, self._start, self._is_lined = text, start, outline.lined
        self._header, self._separator, self._mark = outline.header, outline.separator, outline.mark
        self._clean = cleaned(text.data[start:stop])
        self._spaced = dialect.spaced(self._clean, self._separator)
        self._begins, self._ends = tokens_in(self._spaced, WHITE_SPACE)

    def __len__(self) -> int:
        return len(self._begins)

    def read(self, value: int, records: Records) -> None:
        """Parses the part into `records`. It begins with the job's value number `value`."""
        valid, cause = min(self._misplaced(value), default=(len(self), None))
        records.store(value, self._values(valid, self._header.label_places(value)))
        if cause:
            raise self._fault(valid, cause)

    def _fault(self, token: int, cause: str) -> InputError:
        return self._text.fault(self._start + int(self._begins[token]), cause)

    def _in_gaps(self, characters: bytes) -> NDArray[np.intp]:
        """Counts these characters between each token and the one before it."""
        places = np.flatnonzero(are_among(self._clean, characters))
        return np.bincount(np.searchsorted(self._begins, places), minlength=len(self) + 1)[:-1]

    def _misplaced(self, value: int) -> Iterator[Fault]:
        """Yields the first misplaced token for each kind of error in the layout."""
        header, separator = self._header, self._separator
        room = max(header.values - value, 0)
        if self._is_lined:
            opens_line = self._in_gaps(b"\r\n") > 0
            opens_line[:1] = True
            firsts = np.flatnonzero(opens_line)
            widths = np.diff(firsts, append=len(self))
            wanted = header.d + (value + firsts < header.first_value(header.n))
            for line in np.flatnonzero((widths != wanted) & (firsts < room))[:1]:
                first, width = int(firsts[line]), int(widths[line])
                yield first, self._wrong_width(first, width, value + first)
                return
            if separator != b" ":
                between = self._in_gaps(separator)
                for token in np.flatnonzero((between != 1) & ~opens_line)[:1]:
                    lacking = "a value" if between[token] else dialect.shown(separator)
                    yield int(token), f"{lacking} is missing between two others on this line"
        if len(self) > room:
            yield room, self._excess(self._spaced[self._begins[room] : self._ends[room]])

    def _excess(self, token: bytes) -> str:
        try:
            dialect.number(token, self._mark)
        except dialect.NumberError:
            return f"{dialect.shown(token)} follows the last query; begin a remark with #"
        return f"more queries than the header's q = {self._header.q:,}"

    def _wrong_width(self, first: int, width: int, value: int) -> str:
        header = self._header
        line = self._spaced[self._begins[first] : self._ends[first + width - 1]]
        try:
            for token in line.split(maxsplit=header.d + 1)[: header.d + 1]:
                dialect.number(token, self._mark)
        except dialect.NumberError as error:
            return str(error)  # such as column names, which say more than their count
        record, _ = header.place(value)
        if record < header.n:
            wanted, what = header.d + 1, f"point {record + 1:,} of {header.n:,}, with its label"
        else:
            wanted, what = header.d, f"query {record - header.n + 1:,} of {header.q:,}"
        found = f"{width:,} value{'s' * (width != 1)}"
        return f"{found} where {wanted:,} belong{'s' * (wanted == 1)} ({what})"

    def _values(self, count: int, labels: slice) -> NDArray[np.float64]:
        """Converts and checks the first `count` tokens, all at once if they are plain and valid."""
        mark, header = self._mark, self._header
        spaced = self._spaced[: self._ends[count - 1] if count else 0]
        plain = not spaced.translate(None, b"0123456789+-eE" + mark + WHITE_SPACE)
        if plain and (self._ends - self._begins).max(initial=0) <= MAX_NUMBER_CHARACTERS:
            with suppress(ValueError):
                tokens = spaced.replace(b",", b".").split()
                values = np.fromiter(map(float, tokens), np.float64, count)
                found = values[labels]
                if (np.abs(values) < dialect.FLOAT32_OVERFLOW).all() and (
                    (found >= 0) & (found < header.labels) & (found == np.floor(found))
                ).all():
                    return values

        values, label_places = np.empty(count), range(count)[labels]
        for index, token in enumerate(spaced.split()):
            try:
                if index in label_places:
                    values[index] = dialect.label(token, mark, header.labels)
                else:
                    values[index] = dialect.coordinate(token, mark)
            except dialect.NumberError as error:
                raise self._fault(index, str(error)) from error
        return values
