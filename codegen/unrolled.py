"""The baseline, specialised: unrolled distances, and the query and its neighbours in registers."""

from collections.abc import Iterator
from dataclasses import dataclass

from codegen.ladder import MOST_KEYS_IN_REGISTERS
from codegen.program import Family
from codegen.shape import Shape
from codegen.target import Target

LONGEST_QUERY_IN_REGISTERS = 64


@dataclass(frozen=True)
class Unrolled(Family):
    template = "unrolled"
    driver = "naive"

    group: int  # work-items in a work-group

    @property
    def query_in_registers(self) -> bool:
        return self.shape.d <= LONGEST_QUERY_IN_REGISTERS

    @property
    def keys_in_registers(self) -> bool:
        return self.shape.k <= MOST_KEYS_IN_REGISTERS


def candidates(shape: Shape, target: Target) -> Iterator[Unrolled]:
    for group in (128, 64, 256) if target.kind == "gpu" else (8,):
        yield Unrolled(shape, min(group, target.max_group))
