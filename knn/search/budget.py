"""How many points and queries fit in so many bytes."""

import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

from codegen.shape import Shape, ceil_div
from knn.errors import InputError
from knn.limits import free_memory

UNITS = "bkmgt"
RESERVE = 768 << 20  # bytes of address space that a runtime, its compiler and BLAS may yet take


class Budget(NamedTuple):
    """Bytes for the points, the queries, their keys and all that drivers derive from them."""

    total: int
    buffer: int  # for any one array

    def holds(self, n: int, d: int) -> bool:
        """Whether the points can stay, and leave a third for the queries."""
        return 3 * n * point_bytes(d) <= 2 * self.total

    def block(self, n: int, d: int, at_once: int = 1) -> int:
        """Points in a block. Blocks that pass through, `at_once` at a time, get half."""
        most = n if self.holds(n, d) else self.total // (2 * at_once * point_bytes(d))
        return max(1, min(most, self.buffer // (6 * (d + 1))))  # a tree pads its leaves

    def batch(self, n: int, shape: Shape, at_once: int = 1) -> int:
        """Queries in a batch, which gets what the points leave."""
        points = n * point_bytes(shape.d) if self.holds(n, shape.d) else self.total // 2
        most = (self.total - points) // (at_once * query_bytes(shape))
        return max(1, min(most, self.buffer // (2 * max(4 * shape.d, 8 * shape.k))))


def host_memory() -> int:
    """The bytes that a job may plan to use. Libraries crash where NumPy would report a lack."""
    free = free_memory()
    return max(free - RESERVE, free // 4)


def point_bytes(d: int) -> int:
    """A point, and its share of the largest thing built from it: a tree's leaves and boxes."""
    return 9 * d + 32


def query_bytes(shape: Shape) -> int:
    """A query in two layouts, and its keys: the best so far, the new ones, and their merge."""
    return 8 * shape.d + 32 * shape.k + 32


def least_bytes(shape: Shape) -> int:
    """The smallest total that takes one point and one query at a time."""
    return 3 * max(point_bytes(shape.d), query_bytes(shape))


def even_parts(first: int, last: int, most: int) -> Iterator[tuple[int, int]]:
    """The fewest ranges of at most `most` that cover first..last-1, alike in size."""
    count = last - first
    parts = ceil_div(count, most)
    for part in range(parts):
        yield first + count * part // parts, first + count * (part + 1) // parts


def byte_count(size: int | str) -> int:
    """A number of bytes, or a size such as 512M or 1.5GiB. Each unit is 1,024 of the one before."""
    count = 0
    if isinstance(size, str):
        pattern = r"\s*(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(?:([kmgt])(?:i?b)?|b)?\s*"
        if found := re.fullmatch(pattern, size.lower()):
            count = int(float(found[1]) * 1024 ** UNITS.index(found[2] or "b"))
    elif hasattr(size, "__index__") and not isinstance(size, bool):
        count = operator.index(size)
    if count < 1:
        raise InputError(f"memory must be a size such as 512M or 2G, not {size!r}")
    return count


def in_words(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(UNITS) - 1)
    return f"{size / 1024**power:.4g} {UNITS[power].upper()}iB" if power else f"{size} bytes"
