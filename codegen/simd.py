"""Brute force for a CPU: a query per vector lane, register tiles and cache blocking."""

from collections.abc import Iterator
from dataclasses import dataclass

from codegen.program import Family
from codegen.shape import Shape, clamp
from codegen.target import KIB, Target

CHUNK_BYTES = 16 * KIB


@dataclass(frozen=True)
class Simd(Family):
    template = "simd"
    driver = "simd"

    width: int  # queries in a vector
    vectors: int  # vectors of queries in a register tile
    rows: int  # training points in a register tile
    panels: int = 4  # tiles of queries that one work-item takes over each chunk

    @property
    def panel(self) -> int:
        """Queries in a register tile."""
        return self.width * self.vectors

    @property
    def queries_per_item(self) -> int:
        return self.panel * self.panels

    @property
    def chunk(self) -> int:
        """Training points that stay in cache while every panel passes over them."""
        return self.rows * clamp(CHUNK_BYTES // (4 * self.shape.d * self.rows), 4, 256)


def vector_width(target: Target) -> int:
    """The width of the CPU families, which also run where the device has no vectors."""
    return clamp(target.width, 4, 16)


def candidates(shape: Shape, target: Target) -> Iterator[Simd]:
    # A tile's sums, its queries, a broadcast and the differences in flight share the registers.
    tiles = [(2, 8), (2, 12), (1, 16)] if target.registers >= 32 else [(2, 4), (2, 5), (1, 8)]
    for vectors, rows in tiles:
        yield Simd(shape, vector_width(target), vectors, rows)
