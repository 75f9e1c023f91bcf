"""What a search kernel is specialised for."""

from dataclasses import dataclass, field
from typing import NamedTuple

EUCLIDEAN = 2.0


@dataclass(frozen=True)
class Shape:
    """Dimensions, neighbours and the Minkowski power of the metric. Never n or q."""

    d: int
    k: int
    power: float = EUCLIDEAN
    # Of the general tier, whose sources take d and k as arguments. Stored names hold the repr.
    general: bool = field(default=False, repr=False)

    @property
    def in_words(self) -> str:
        return f"d = {self.d} and k = {self.k}"


class AnyShape(NamedTuple):
    """What a template sees of a general shape. So d and k cannot reach the source by mistake."""

    power: float

    @property
    def general(self) -> bool:
        return True

    @property
    def in_words(self) -> str:
        return "any d and k"


def ceil_div(count: int, size: int) -> int:
    """How many pieces of `size` hold `count` things."""
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    """The first multiple of `size` that is at least `count`."""
    return ceil_div(count, size) * size


def power_of_two_within(*limits: int) -> int:
    """The largest power of two that exceeds none of the limits, or 1."""
    return 1 << max(min(limits), 1).bit_length() - 1


def clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))
