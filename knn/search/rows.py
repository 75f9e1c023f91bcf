"""Points or queries that need not be in memory: the search asks for a range at a time."""

import mmap
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Floats

Choice = slice | NDArray[np.int64]  # a range of rows, or a few by number

VALUES_IN_A_PIECE = 1 << 18


class Rows(Protocol):
    """A checked float32 matrix (see knn.arrays.as_matrix), or something that gives parts of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, choice: Choice, /) -> Floats: ...


class Converted:
    """The rows of `source`, passed through `convert` each time that they are asked for."""

    def __init__(self, source: Rows | NDArray[Any], convert: Callable[[Any], Floats]) -> None:
        self.shape = source.shape
        self._source = source
        self._convert = convert

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, choice: Choice, /) -> Floats:
        return self._convert(self._source[choice])


class Chosen:
    """Some of the rows of `source`, by number."""

    def __init__(self, source: Rows, numbers: NDArray[np.int64]) -> None:
        self.shape = len(numbers), source.shape[1]
        self._source = source
        self._numbers = numbers

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, choice: Choice, /) -> Floats:
        return self._source[self._numbers[choice]]


def pieces(rows: Rows | NDArray[Any]) -> Iterator[slice]:
    """Ranges that cover the rows, each small enough to convert or copy."""
    step = max(1, VALUES_IN_A_PIECE // max(rows.shape[1], 1))
    return (slice(first, first + step) for first in range(0, len(rows), step))


def in_memory(rows: object) -> bool:
    return isinstance(rows, np.ndarray) and not is_mapped(rows)


def is_mapped(rows: object) -> bool:
    """Whether this is a view of a mapped file."""
    while isinstance(rows, np.ndarray | memoryview):
        rows = rows.base if isinstance(rows, np.ndarray) else rows.obj
    return isinstance(rows, mmap.mmap)
