"""The arrays that pass between the layers, and rows that need not be in memory."""

import gc
import math
import mmap
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from knn.system.cores import cores

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Values = NDArray[Any]  # coordinates as they were given: finite, and within float32's range
Distances = NDArray[np.floating[Any]]  # 24 bits of mantissa; float64 if the range needs it
Integers = NDArray[np.integer[Any]]
Longs = NDArray[np.int64]
Flags = NDArray[np.bool_]
Keys = NDArray[np.int64]  # neighbours, as knn.runtime.keys packs them
Labels = NDArray[np.int32]  # whole numbers, in the order that breaks a tied vote
Span = tuple[int, int]  # the rows first..last-1
Choice = slice | Longs  # a range of rows, or a few by number

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)  # dtypes compare faster than the types
ROUNDING = 2.0**-24  # the largest relative error of rounding to float32
LARGEST_FLOAT = np.finfo(np.float32).max
ALIGNMENT = 128  # bytes; what OpenCL asks of memory that a device uses in place
VALUES_IN_A_PIECE = 1 << 17  # so many stay in cache
FEW_VALUES = 10_000  # for more, BLAS would wake its threads
VALUES_PER_THREAD = 3 << 20
MOST_THREADS = 8  # more would not make the memory faster
CONTAINERS = np.ndarray, dict, list, tuple, weakref.WeakKeyDictionary


class RowSource(Protocol):
    """A checked matrix, or an object that gives its rows on request."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, choice: Choice, /) -> Values: ...


class LazyRows:
    """A RowSource that calls `read` each time that rows are asked for."""

    def __init__(self, shape: tuple[int, ...], read: Callable[[Any], Values]) -> None:
        self.shape, self._read = shape, read

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, choice: Choice, /) -> Values:
        return self._read(choice)


class RangeRows(LazyRows):
    """Lazy rows whose `read` takes only a slice. Rows that lie close are read together."""

    def __getitem__(self, choice: Choice, /) -> Values:
        if isinstance(choice, slice):
            return self._read(slice(*choice.indices(len(self))[:2]))
        wanted, places = np.unique(choice, return_inverse=True)
        buckets = wanted // max(1, VALUES_IN_A_PIECE // math.prod(self.shape[1:]))
        runs = np.split(wanted, np.flatnonzero(np.diff(buckets)) + 1) if len(wanted) else []
        parts = (self._read(slice(int(run[0]), int(run[-1]) + 1))[run - run[0]] for run in runs)
        return np.concatenate([self[:0], *parts])[places]


def chosen(points: RowSource, rows: Choice) -> RowSource:
    """Selects some of the rows, which are read when they are asked for."""
    select: Callable[[Choice], RowSource] | None = getattr(points, "chosen", None)
    if select:  # packed rows, which stay packed
        return select(rows)
    if not isinstance(rows, slice):
        return LazyRows((len(rows), points.shape[1]), lambda choice: taken(points, rows[choice]))
    if isinstance(points, np.ndarray):
        return points[rows]
    span = range(len(points))[rows]

    def read(choice: Choice) -> Values:
        if isinstance(choice, slice):
            return points[span[choice].start : span[choice].stop]
        return points[choice + span.start]

    return points if len(span) == len(points) else LazyRows((len(span), points.shape[1]), read)


def taken(points: RowSource, rows: Longs) -> Values:
    return points.take(rows, axis=0) if isinstance(points, np.ndarray) else points[rows]


def aligned_empty(
    shape: tuple[int, ...], dtype: DTypeLike, allocate: Callable[..., Values] = np.empty
) -> NDArray[Any]:
    """Makes a new array that a kernel may read as whole vectors."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT)


def pieces(d: int, first: int, last: int) -> Iterator[slice]:
    """Yields ranges that cover the rows first..last-1, each small enough to convert or copy."""
    step = max(1, VALUES_IN_A_PIECE // d)
    return (slice(start, min(start + step, last)) for start in range(first, last, step))


def each_piece(work: Callable[[slice], object], n: int, d: int, passes: int = 1) -> None:
    """Calls `work` for each piece of n rows, and raises the first error.

    It uses threads where that pays, for work that makes so many `passes` over a piece.
    """

    def share(first: int, last: int) -> None:
        for piece in pieces(d, first, last):
            work(piece)

    threads = min(n * d * passes // VALUES_PER_THREAD, MOST_THREADS)
    if threads < 2 or not threading.main_thread().is_alive():  # no pool starts while Python exits
        return share(0, n)
    from concurrent.futures import ThreadPoolExecutor

    threads = min(threads, cores())
    edges = [n * each // threads for each in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(share, edges, edges[1:]))


def converted(rows: RowSource, convert: Callable[[Any], NDArray[Any]], d: int = 0) -> Floats:
    """Passes the rows through `convert` a piece at a time, and rounds them to float32.

    `d` is the number of columns that `convert` returns, if that differs.
    """
    result = aligned_empty((len(rows), d or rows.shape[1]), np.float32)
    each_piece(
        lambda piece: np.copyto(result[piece], convert(rows[piece]), "unsafe"), *result.shape
    )
    return result


def converted_lazily(rows: RowSource, convert: Callable[[Any], NDArray[Any]], d: int) -> RowSource:
    """Converts rows when they are asked for. A copy of them all is reused while it lives."""
    whole: weakref.ref[Floats] | None = None

    def read(choice: Choice) -> Floats:
        nonlocal whole
        if whole and (held := whole()) is not None:
            return held[choice] if isinstance(choice, slice) else taken(held, choice)
        result = converted(chosen(rows, choice), convert, d)
        if isinstance(choice, slice) and len(result) == len(rows):
            whole = weakref.ref(result)
        return result

    return LazyRows((len(rows), d), read)


def equal_rows(values: RowSource, rows: Longs, groups: Longs | None = None) -> tuple[Longs, Flags]:
    """Orders some rows so that copies follow one another, and flags the first of each run.

    Copies keep their order, and those in different `groups` count as different. Seldom, where two
    different rows have one digest, the copies of a row form more than one run.
    """
    n, d = len(rows), values.shape[1]
    weights, digests, is_first = np.sin(np.arange(1.0, d + 1)), np.empty(n), np.ones(n, bool)

    def digest(piece: slice) -> None:
        with np.errstate(under="ignore"):
            digests[piece] = np.einsum("ij,j->i", taken(values, rows[piece]), weights)

    def compare(piece: slice) -> None:
        places = 1 + piece.start + np.flatnonzero(is_alike[piece])
        differs = taken(values, rows[places]) != taken(values, rows[places - 1])
        is_first[places] = np.einsum("ij->i", differs)

    each_piece(digest, n, d)
    order = np.lexsort((digests,) if groups is None else (digests, groups))
    rows, is_alike = rows[order], np.diff(digests[order]) == 0
    if groups is not None:
        is_alike &= np.diff(groups[order]) == 0
    each_piece(compare, n - 1, 2 * d)
    return rows, is_first


def widened(values: Values) -> Values:
    """Converts values to float64, or to long doubles if they have more digits than that."""
    if values.dtype.kind in "iu" and values.size:
        is_long = not -(2**53) <= int(values.min()) <= int(values.max()) <= 2**53
    else:
        is_long = values.dtype == np.longdouble
    return values.astype(np.longdouble if is_long else np.float64, copy=False)


def to_24_bits(values: Doubles) -> Doubles:
    """Rounds as float32 does, but keeps the range of float64."""
    mantissas, exponents = np.frexp(values)
    with np.errstate(all="ignore"):
        return np.asarray(np.ldexp(mantissas.astype(np.float32), exponents, dtype=np.float64))


def is_small_and_finite(values: Any) -> bool:
    """Whether this is a small finite array that needs no other check, as in most small calls."""
    if type(values) is not np.ndarray or not 0 < values.size < FEW_VALUES:
        return False
    if not (values.dtype in (SINGLE, DOUBLE) and values.flags.carray):
        return False
    return float(np.vdot(values, values)) < 1e38  # so all are finite


def is_single(values: Values) -> bool:
    """Whether float32 holds the values exactly."""
    if values.dtype == SINGLE:
        return True
    with np.errstate(all="ignore"):
        return bool((values.astype(np.float32).astype(values.dtype) == values).all())


def sample_rows(n: int, count: int) -> Longs:
    """Picks up to `count` distinct rows out of n, in order. They depend on n and `count` alone.

    One comes from each equal share, at an irregular place, so that neither sorted nor
    periodic data misleads.
    """
    if n <= count:
        return np.arange(n)
    edges = np.arange(count + 1) * n // count
    return np.asarray(edges[:-1] + np.arange(count) * 0.6180339887 % 1 * np.diff(edges), np.int64)


def mapping_of(rows: object) -> mmap.mmap | None:
    """Finds the mapped file or the shared memory that this is a view of."""
    while isinstance(rows, np.ndarray | memoryview):
        rows = rows.base if isinstance(rows, np.ndarray) else rows.obj
    return rows if isinstance(rows, mmap.mmap) else None


def is_mapped(rows: object) -> bool:
    return mapping_of(rows) is not None


def held_bytes(owner: object, stop_at: type) -> int:
    """Adds up the arrays that knn's own objects lead to, each once. Mapped files do not count."""
    seen, pending = dict[int, object](), [owner]
    while pending:
        if id(item := pending.pop()) in seen or isinstance(item, stop_at) or is_mapped(item):
            continue
        if isinstance(item, np.ndarray) and isinstance(item.base, np.ndarray):
            pending.append(item.base)
        elif isinstance(item, CONTAINERS) or type(item).__module__.startswith("knn."):
            seen[id(item)] = item
            pending += gc.get_referents(item)
    return sum(item.nbytes for item in seen.values() if isinstance(item, np.ndarray))
