"""What the GPU families that read their rows in panels have in common."""

import math
from dataclasses import dataclass
from typing import ClassVar

from codegen.program import Family, Program
from codegen.shape import Shape

# Rows are padded to whole panels, so very long rows get narrow ones.
LARGEST_PANEL = 1 << 22  # floats


@dataclass(frozen=True)
class Panelled(Family):
    """Its kernel `arrange` lays rows out as [panel][dimension][row in panel]."""

    centred: ClassVar[bool] = False  # whether `arrange` takes a centre to subtract

    group: int  # work-items in a work-group

    @property
    def query_panel(self) -> int:
        """Queries in a panel, which are those of one work-group."""
        raise NotImplementedError

    @property
    def point_panel(self) -> int:
        """Training points in a panel."""
        raise NotImplementedError

    @property
    def height(self) -> int:
        """Floats that a row takes in its panel."""
        return self.shape.d


@dataclass(frozen=True)
class Merge(Program):
    """Measures the points that a kernel marked, and merges them into sorted lists of any length."""

    template = "merge"

    shape: Shape
    group: int  # work-items of a query, and candidates in a batch

    @property
    def label(self) -> str:
        return f"merge-d{self.shape.d}-k{self.shape.k}"

    @property
    def width(self) -> int:
        """Floats in the widest load that is aligned in every row."""
        return math.gcd(self.shape.d, 4)


@dataclass(frozen=True)
class Marking(Panelled):
    """Its kernel `mark` keeps no neighbours: it sets a bit for each point that may be one."""

    driver = "sieve"

    @property
    def merge(self) -> Merge:
        # A stage marks about k points for each query.
        return Merge(self.shape, min(self.group, 64 if self.shape.k <= 64 else 256))

    @property
    def helpers(self) -> tuple[Program, ...]:
        return (self.merge,)


def power_of_two_within(*limits: int) -> int:
    """The largest power of two that exceeds none of the limits, or 1."""
    return 1 << max(min(limits), 1).bit_length() - 1
