"""The filters: short codes give a lower bound, and the formula sees only the survivors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from codegen.dots import Dot, native_dot, portable_dot
from codegen.program import Family
from codegen.shape import Shape, ceil_div, clamp, round_up
from codegen.simd import vector_width
from codegen.target import KIB, Target

CHUNK_BYTES = 16 * KIB
MOST_COMPONENTS = 128


@dataclass(frozen=True)
class Coded(Family):
    """A kernel that compares codes. Its program also holds `encode`, which makes them."""

    dot: Dot
    components: int  # features of a projected vector, its residual norm included; 0 for none
    width: int  # floats in a vector

    @property
    def features(self) -> int:
        """The numbers of a vector that are coded."""
        return self.components or self.shape.d

    @property
    def words(self) -> int:
        """Of a coded vector. Features are coded four at a time."""
        return ceil_div(self.features, 4) * 4 // self.dot.per_word

    @property
    def sketched(self) -> bool:
        """Whether a candidate is checked against a byte per coordinate before it is measured."""
        return False

    def most_survivors(self, n: int) -> int:
        """For a query with more, brute force is cheaper."""
        return min(1024 + 2 * self.shape.k + n // (3 if self.sketched else 16), 2**31 - 1)

    @property
    def encoded_together(self) -> int:
        """Vectors that a work-item of `encode` takes."""
        return 6 if self.components else 16

    @property
    def panel(self) -> int:
        """Queries whose words are interleaved."""
        raise NotImplementedError

    @property
    def tile(self) -> int:
        """Points whose words are interleaved."""
        raise NotImplementedError


@dataclass(frozen=True)
class Filter(Coded):
    template = "filter"
    driver = "filter"

    vectors: int  # of queries in a register tile
    rows: int  # points in a register tile
    panels: int  # tiles of queries that a work-item takes over each chunk

    @property
    def panel(self) -> int:
        return self.dot.width * self.vectors

    @property
    def tile(self) -> int:
        return self.rows

    @property
    def queries_per_item(self) -> int:
        return self.panel * self.panels

    @property
    def chunk(self) -> int:
        """Points whose codes stay in cache while every panel passes over them."""
        return round_up(clamp(CHUNK_BYTES // (4 * self.words), 64, 512), self.rows)

    @property
    def backlog(self) -> int:
        """Candidates that a query may have waiting after a chunk."""
        return 1000 + 4 * self.shape.k

    @property
    def sketched(self) -> bool:
        return bool(self.components) or (self.dot.bits == 8 and self.shape.d >= 192)

    @property
    def sketch_bytes(self) -> int:
        return round_up(self.shape.d + 8, 16)


def _candidates(bits: int, components: int, shape: Shape, target: Target) -> Iterator[Filter]:
    width = vector_width(target)
    dot = native_dot(target.instructions(), bits) if target.kind == "cpu" and bits < 32 else None
    # Without an instruction for bytes, a projection is fastest on floats.
    dot = dot or portable_dot(32 if components else bits, width)
    tiles = [(2, 8), (2, 12), (4, 4)] if target.registers >= 32 else [(2, 4), (2, 6), (1, 8)]
    if target.registers >= 32 and shape.d <= 96:
        tiles.insert(
            0, tiles.pop()
        )  # a hit costs less in fewer rows, while the panel fits the cache
    for vectors, rows in tiles:
        yield Filter(shape, dot, components, width, vectors, rows, panels=8 // max(vectors, 2))


bytes_ = partial(_candidates, 8, 0)
shorts = partial(_candidates, 16, 0)
floats = partial(_candidates, 32, 0)
projected64 = partial(_candidates, 8, 64)
projected128 = partial(_candidates, 8, MOST_COMPONENTS)
