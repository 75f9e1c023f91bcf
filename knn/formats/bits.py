"""Rows of bits, as bool or packed in bytes, to and from the words that an index holds."""

from typing import Any, NamedTuple

import numpy as np

from codegen.shape import ceil_div
from knn.arrays import Values, aligned_empty, each_piece
from knn.errors import InputError
from knn.formats.arrays import refuse_masked
from knn.formats.containers import unwrapped

MAX_BITS = 30_000  # kernels count them in 15 bits


class Bits(NamedTuple):
    """The form in which an index was given its points."""

    length: int  # of a row, in bits
    are_packed: bool

    @classmethod
    def of(cls, rows: Values) -> "Bits":
        are_packed = rows.dtype == np.uint8
        return cls(rows.shape[1] * (8 if are_packed else 1), are_packed)

    def words(self, rows: Values, what: str) -> Values:
        """A copy in words of 32 bits, padded with zeros."""
        own, size = Bits.of(rows), ceil_div(self.length, 8)
        is_alike = own.are_packed == self.are_packed
        if ceil_div(own.length, 8) != size or (is_alike and own.length != self.length):
            raise InputError(f"{what} have {own.length:,} bits, but the index has {self.length:,}")
        if own.length > self.length and (rows[:, -1] & 0xFF >> self.length % 8).any():
            raise InputError(f"{what} have more than the index's {self.length:,} bits")
        padded = aligned_empty((len(rows), 4 * ceil_div(size, 4)), np.uint8, np.zeros)

        def copy(piece: slice) -> None:
            padded[piece, :size] = rows[piece] if own.are_packed else np.packbits(rows[piece], 1)

        each_piece(copy, *rows.shape)
        return padded.view(np.uint32)

    def as_given(self, words: Values) -> Values:
        packed = words.view(np.uint8)[:, : ceil_div(self.length, 8)]
        return packed if self.are_packed else np.unpackbits(packed, 1, self.length).view(bool)


def as_bits(values: Any, what: str) -> tuple[Values, bool]:
    """Rows of bool or of bytes, and whether they were a single one in one dimension."""
    refuse_masked(values, what)
    try:
        rows = np.asarray(unwrapped(values, what))
    except ValueError as error:
        raise InputError(f"{what} must be rows of bits, all of one length") from error
    if rows.dtype.kind in "iuf" and rows.dtype != np.uint8 and np.isin(rows, (0, 1)).all():
        rows = rows.astype(bool)
    if rows.dtype not in (np.dtype(bool), np.dtype(np.uint8)):
        raise InputError(f"{what} must be bool, or uint8 as numpy.packbits gives, not {rows.dtype}")
    is_one = rows.ndim == 1
    rows = rows[None] if is_one else rows
    if rows.ndim != 2:
        raise InputError(f"{what} must be a 2-D array with a row each, not of shape {rows.shape}")
    if not 1 <= (length := Bits.of(rows).length) <= MAX_BITS:
        raise InputError(f"{what} must have 1 to {MAX_BITS:,} bits, not {length:,}")
    return rows, is_one
