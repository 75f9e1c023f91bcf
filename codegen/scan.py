"""Brute force for a GPU in which each work-item owns its queries. Three rungs are presets of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from codegen.ladder import MOST_KEYS_IN_REGISTERS
from codegen.panels import LARGEST_PANEL, Marking, Panelled, power_of_two_within
from codegen.power import Power
from codegen.shape import Shape
from codegen.target import KIB, Target

TILE_BYTES = 8 * KIB  # leaves room for as many work-groups as the registers allow
LARGEST_TILE = 256  # points
MERGE_BYTES_PER_ITEM = 32  # of local memory, at most
SPARE_REGISTERS = 48  # for addresses, counters and operands in flight


@dataclass(frozen=True)
class Scan(Panelled):
    """Keeps each query's neighbours in registers."""

    template = "scan"
    driver = "scan"
    run: ClassVar[int] = 16  # points that a query meets between two looks at its neighbours
    marks: ClassVar[bool] = False

    queries: int  # of a work-item
    tile: int  # points in a panel
    depth: int  # dimensions of a tile that local memory holds at once; 0 leaves it unused
    split: bool  # whether work-groups share the points when there are few queries

    @property
    def query_panel(self) -> int:
        return self.group * self.queries

    @property
    def point_panel(self) -> int:
        return self.tile

    @property
    def step(self) -> int:
        """Dimensions in one pass of an unrolled loop."""
        if Power(self.shape.power).wide:
            return 1
        return self.shape.d if self.shape.d <= 8 else 4


@dataclass(frozen=True)
class MarkingScan(Marking, Scan):
    """For more neighbours than registers hold."""

    run = 32
    marks = True


def coalesced(shape: Shape, target: Target) -> Iterator[Scan]:
    for group in (128, 64, 256):
        yield _fitted(shape, target, group, queries=1, local=False)


def tiled(shape: Shape, target: Target) -> Iterator[Scan]:
    for group in (128, 64, 256):
        yield _fitted(shape, target, group, queries=1, local=True)


def blocked(shape: Shape, target: Target) -> Iterator[Scan]:
    family = _family(shape)
    per_query = family.run + (0 if family.marks else 2 * shape.k)
    fitting = [
        count for count in (2, 4, 3) if count * per_query + SPARE_REGISTERS <= target.registers
    ]
    # A CPU has no such budget: it runs the default that a large GPU would.
    for queries in (*(fitting if target.kind == "gpu" else (2, 4)), 1):
        for group in (128, 64, 256):
            yield _fitted(shape, target, group, queries, local=True, split=True)


def _family(shape: Shape) -> type[Scan]:
    return Scan if shape.k <= MOST_KEYS_IN_REGISTERS else MarkingScan


def _fitted(
    shape: Shape, target: Target, group: int, queries: int, *, local: bool, split: bool = False
) -> Scan:
    """The nearest parameters that the device's limits and the length of a row allow."""
    family = _family(shape)
    group = power_of_two_within(
        group,
        target.max_group,
        target.local_bytes // MERGE_BYTES_PER_ITEM,
        LARGEST_PANEL // (shape.d * queries),
    )
    floats = min(TILE_BYTES, target.local_bytes) // 4
    tile = max(family.run, power_of_two_within(LARGEST_TILE, floats // shape.d))
    depth = min(shape.d, floats // tile) if local else 0
    return family(shape, group, queries, tile, depth, split)
