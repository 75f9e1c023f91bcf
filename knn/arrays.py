"""The arrays that pass between the layers, and rows that need not be in memory."""

import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Longs = NDArray[np.int64]
Keys = NDArray[np.int64]  # neighbours, as knn.runtime.keys packs them
Labels = NDArray[np.int32]  # whole numbers, in the order that breaks a tied vote
Choice = slice | Longs  # a range of rows, or a few by number

LARGEST_FLOAT = np.finfo(np.float32).max
ALIGNMENT = 128  # bytes; what OpenCL asks of memory that a device uses in place
VALUES_IN_A_PIECE = 1 << 17  # they stay in cache


class RowSource(Protocol):
    """A checked float32 matrix, or something that gives parts of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, choice: Choice, /) -> Floats: ...


class LazyRows:
    """A RowSource that calls `read` each time that rows are asked for."""

    def __init__(self, shape: tuple[int, ...], read: Callable[[Any], Floats]) -> None:
        self.shape = shape
        self._read = read

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, choice: Choice, /) -> Floats:
        return self._read(choice)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised array that a kernel may read as whole vectors."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def pieces(d: int, first: int, last: int) -> Iterator[slice]:
    """Ranges that cover the rows first..last-1, each small enough to convert or copy."""
    step = max(1, VALUES_IN_A_PIECE // d)
    return (slice(start, min(start + step, last)) for start in range(first, last, step))


def converted(rows: NDArray[Any], convert: Callable[[Any], NDArray[Any]]) -> Floats:
    """The rows passed through `convert` a piece at a time, and rounded to float32."""
    result = aligned_empty(rows.shape, np.float32)
    for piece in pieces(rows.shape[1], 0, len(rows)):
        result[piece] = convert(rows[piece])
    return result


def sample_rows(n: int, count: int) -> Longs:
    """Up to `count` distinct rows out of n, in order. They depend on n and `count` alone.

    One comes from each equal stretch, at an irregular place, so that neither sorted nor
    periodic data misleads.
    """
    if n <= count:
        return np.arange(n)
    edges = np.arange(count + 1) * n // count
    return np.asarray(edges[:-1] + np.arange(count) * 0.6180339887 % 1 * np.diff(edges), np.int64)


def is_mapped(rows: object) -> bool:
    """Whether this is a view of a mapped file."""
    while isinstance(rows, np.ndarray | memoryview):
        rows = rows.base if isinstance(rows, np.ndarray) else rows.obj
    return isinstance(rows, mmap.mmap)
