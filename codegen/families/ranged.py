"""Brute force for many small groups in one launch: each query has its own range of the points."""

from collections.abc import Iterator
from functools import cached_property

from codegen.families import simd, sweep_gpu
from codegen.recipe import Amount, Launch, Recipe
from codegen.shape import Shape
from codegen.target import Target


class RangedSimd(simd.Simd):
    template = "cpu/ranged"
    queries_per_item = 64

    @cached_property
    def recipe(self) -> Recipe:
        arguments = f"{self.points} queries ranges last panels allowed fillers keys"
        groups = [Amount("last", per=self.queries_per_item)]
        panels = Amount("q", 4 * self.shape.d * self.query_panel, per=self.queries_per_item)
        launch = Launch(self, "search", self.arguments(arguments), 1, groups)
        return Recipe("ranged", [launch], scratch={"panels": panels})


class RangedSweep(sweep_gpu.GroupSweep):
    is_ranged = True

    @cached_property
    def recipe(self) -> Recipe:
        arguments = self.arguments(f"{self.points} ranges queries allowed fillers keys")
        return Recipe("ranged", [Launch(self, "search", arguments, self.group, [Amount("last")])])


def _for_cpu(shape: Shape, target: Target) -> Iterator[RangedSimd]:
    yield RangedSimd(shape, target.vector_width, vectors=2, rows=8 if target.registers >= 32 else 4)


def _for_gpu(shape: Shape, target: Target) -> Iterator[RangedSweep]:
    whole = next(sweep_gpu.candidates(shape, target))
    yield RangedSweep(shape, min(whole.group, 64), whole.width)


KERNELS = {
    "cpu": simd.SIMD._replace(candidates=_for_cpu),
    "gpu": sweep_gpu.KERNELS[0]._replace(candidates=_for_gpu),
}
