"""Brute force for a GPU at large d: a matrix product that bounds every distance from below."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from codegen.panels import LARGEST_PANEL, Marking, power_of_two_within
from codegen.shape import Shape, ceil_div
from codegen.target import Target

TILE = 8  # a work-item takes TILE queries by TILE points


@dataclass(frozen=True)
class Matrix(Marking):
    template = "matrix"
    centred = True

    depth: int  # dimensions in a slab, which passes through local memory as one

    @property
    def side(self) -> int:
        """A work-group is a square of work-items."""
        return math.isqrt(self.group)

    @property
    def query_panel(self) -> int:
        return TILE * self.side

    @property
    def point_panel(self) -> int:
        return self.query_panel

    @property
    def slabs(self) -> int:
        return ceil_div(self.shape.d, self.depth)

    @property
    def height(self) -> int:
        return self.slabs * self.depth + 1  # the norms come last

    @property
    def loads(self) -> int:
        """The float4s of a slab that each work-item fetches."""
        return ceil_div(self.depth * self.query_panel // 4, self.group)


def candidates(shape: Shape, target: Target) -> Iterator[Matrix]:
    for side, deepest in ((16, 8), (16, 16), (16, 4), (8, 8), (8, 4)):
        depth = ceil_div(shape.d, ceil_div(shape.d, deepest))  # equal slabs need least padding
        local_floats = 4 * depth + 1  # for each row: two slabs of each operand, and a threshold
        fitting = power_of_two_within(
            side,
            math.isqrt(target.max_group),
            target.local_bytes // (4 * TILE * local_floats),
            LARGEST_PANEL // (TILE * shape.d),
        )
        yield Matrix(shape, fitting**2, depth)
