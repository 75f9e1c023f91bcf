"""The baseline: one work-item per query, with d and k as arguments."""

from collections.abc import Iterator
from dataclasses import dataclass

from codegen.program import Family
from codegen.shape import Shape
from codegen.target import Target


@dataclass(frozen=True)
class Naive(Family):
    template = "naive"
    driver = "naive"

    group: int  # work-items in a work-group; a matter of the launch, not of the source

    @property
    def identity(self) -> str:
        return f"Naive(power={self.shape.power})"  # one binary serves every d and k

    @property
    def label(self) -> str:
        return self.template


def candidates(shape: Shape, target: Target) -> Iterator[Naive]:
    yield Naive(shape, group=min(128, target.max_group) if target.kind == "gpu" else 8)
