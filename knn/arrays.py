"""The arrays that pass between the layers, and rows that need not be in memory."""

import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from knn.system.cores import cores

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Values = NDArray[Any]  # coordinates as they were given: finite, and within float32's range
Distances = NDArray[np.floating[Any]]  # with 24 bits, in float64 where the range may need it
Integers = NDArray[np.integer[Any]]
Longs = NDArray[np.int64]
Flags = NDArray[np.bool_]
Keys = NDArray[np.int64]  # neighbours, as knn.runtime.keys packs them
Labels = NDArray[np.int32]  # whole numbers, in the order that breaks a tied vote
Choice = slice | Longs  # a range of rows, or a few by number

LARGEST_FLOAT = np.finfo(np.float32).max
ALIGNMENT = 128  # bytes; what OpenCL asks of memory that a device uses in place
VALUES_IN_A_PIECE = 1 << 17  # they stay in cache
VALUES_PER_THREAD = 3 << 20
MOST_THREADS = 8  # the memory is no faster for more


class RowSource(Protocol):
    """A checked matrix, or something that gives parts of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, choice: Choice, /) -> Values: ...


class LazyRows:
    """A RowSource that calls `read` each time that rows are asked for."""

    def __init__(self, shape: tuple[int, ...], read: Callable[[Any], Values]) -> None:
        self.shape = shape
        self._reader = read

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, choice: Choice, /) -> Values:
        return self._read(choice)

    def _read(self, choice: Any) -> Values:
        return self._reader(choice)


class RangeRows(LazyRows):
    """The same for a `read` that takes only a slice. Rows that lie close are read together."""

    def __getitem__(self, choice: Choice, /) -> Values:
        if isinstance(choice, slice):
            return self._read(slice(*choice.indices(len(self))[:2]))
        wanted, places = np.unique(choice, return_inverse=True)
        stretches = wanted // max(1, VALUES_IN_A_PIECE // math.prod(self.shape[1:]))
        runs = np.split(wanted, np.flatnonzero(np.diff(stretches)) + 1) if len(wanted) else []
        parts = (self._read(slice(int(run[0]), int(run[-1]) + 1))[run - run[0]] for run in runs)
        return np.concatenate([self[:0], *parts])[places]


def chosen(points: RowSource, rows: Longs) -> RowSource:
    """Some of the rows, read when they are asked for."""
    return LazyRows((len(rows), points.shape[1]), lambda choice: taken(points, rows[choice]))


def taken(points: RowSource, rows: Longs) -> Values:
    return points.take(rows, axis=0) if isinstance(points, np.ndarray) else points[rows]


def aligned_empty(
    shape: tuple[int, ...], dtype: DTypeLike, allocate: Callable[..., Values] = np.empty
) -> NDArray[Any]:
    """A new array that a kernel may read as whole vectors."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def pieces(d: int, first: int, last: int) -> Iterator[slice]:
    """Ranges that cover the rows first..last-1, each small enough to convert or copy."""
    step = max(1, VALUES_IN_A_PIECE // d)
    return (slice(start, min(start + step, last)) for start in range(first, last, step))


def each_piece(work: Callable[[slice], object], n: int, d: int, passes: int = 1) -> None:
    """Calls `work` for each piece of n rows, and raises the first fault.

    It takes threads where that pays, for work that makes so many `passes` over a piece.
    """

    def stretch(first: int, last: int) -> None:
        for piece in pieces(d, first, last):
            work(piece)

    if (threads := min(n * d * passes // VALUES_PER_THREAD, MOST_THREADS)) < 2:
        return stretch(0, n)
    from concurrent.futures import ThreadPoolExecutor

    threads = min(threads, cores())
    edges = [n * share // threads for share in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(stretch, edges, edges[1:]))


def converted(rows: RowSource, convert: Callable[[Any], NDArray[Any]], d: int = 0) -> Floats:
    """The rows passed through `convert` a piece at a time, and rounded to float32.

    `d` is the number of columns that it gives, if that is another.
    """
    result = aligned_empty((len(rows), d or rows.shape[1]), np.float32)
    each_piece(
        lambda piece: np.copyto(result[piece], convert(rows[piece]), "unsafe"), *result.shape
    )
    return result


def is_single(values: Values) -> bool:
    """Whether float32 holds them exactly."""
    with np.errstate(all="ignore"):
        return bool((values.astype(np.float32).astype(values.dtype) == values).all())


def sample_rows(n: int, count: int) -> Longs:
    """Up to `count` distinct rows out of n, in order. They depend on n and `count` alone.

    One comes from each equal stretch, at an irregular place, so that neither sorted nor
    periodic data misleads.
    """
    if n <= count:
        return np.arange(n)
    edges = np.arange(count + 1) * n // count
    return np.asarray(edges[:-1] + np.arange(count) * 0.6180339887 % 1 * np.diff(edges), np.int64)


def mapping_of(rows: object) -> mmap.mmap | None:
    """The mapped file or the shared memory that this is a view of."""
    while isinstance(rows, np.ndarray | memoryview):
        rows = rows.base if isinstance(rows, np.ndarray) else rows.obj
    return rows if isinstance(rows, mmap.mmap) else None


def is_mapped(rows: object) -> bool:
    return mapping_of(rows) is not None
