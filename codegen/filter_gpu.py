"""The integer filter for a GPU: the matrix rung's register tiles, on 8-bit codes."""

from collections.abc import Iterator
from dataclasses import dataclass

from codegen.dots import native_dot, portable_dot
from codegen.filter import Coded
from codegen.matrix import Product, layouts
from codegen.shape import Shape, ceil_div
from codegen.target import Target


@dataclass(frozen=True)
class GpuFilter(Coded, Product):
    template = "filter_gpu"
    driver = "codesieve"

    @property
    def words(self) -> int:
        return self.slabs * self.depth  # those after the codes stay zero

    @property
    def encoded_together(self) -> int:
        return 1  # so neighbouring work-items write neighbouring words

    @property
    def panel(self) -> int:
        return self.query_panel

    @property
    def tile(self) -> int:
        return self.point_panel


def candidates(shape: Shape, target: Target) -> Iterator[GpuFilter]:
    native = native_dot(target.instructions(), 8) if target.kind == "gpu" else None
    dot = native or portable_dot(8, width=1)
    for layout in layouts(ceil_div(shape.d, dot.per_word), target):
        yield GpuFilter(shape, *layout, dot, components=0, width=4)
