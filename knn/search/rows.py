"""Points or queries that need not be in memory: the search asks for a range at a time."""

import mmap
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Floats

Choice = slice | NDArray[np.int64]  # a range of rows, or a few by number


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


def in_memory(rows: object) -> bool:
    """Whether this is an array, and no view of a mapped file."""
    if not isinstance(rows, np.ndarray):
        return False
    while isinstance(rows, np.ndarray | memoryview):
        rows = rows.base if isinstance(rows, np.ndarray) else rows.obj
    return not isinstance(rows, mmap.mmap)
