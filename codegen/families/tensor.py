"""The integer filter on tensor cores: `filter-gpu`'s codes and bound, multiplied by `mma`."""

from collections.abc import Iterator
from dataclasses import dataclass

from codegen.cost import Estimate, Workload
from codegen.dots import mma_shape
from codegen.families import filter_gpu
from codegen.family import Kernel
from codegen.recipe import Amount, Launch, Layout
from codegen.shape import Shape, ceil_div, power_of_two_within
from codegen.target import WARP, Target

TILE = 64  # points that a warp multiplies by its queries at a time
STEP = 32  # dimensions of one product
# A tensor core's multiply-adds in the time of one ordinary instruction of one lane. By the cards'
# peaks that is about 8 on an RTX 3090 and 30 on an H100. No card has checked this rough value.
PRODUCTS_PER_INSTRUCTION = 12
INSTRUCTIONS_PER_PAIR = 3  # that start and test its sum


@dataclass(frozen=True)
class Tensor(filter_gpu.GpuCoded):
    """The parameters of `tensor`, in which a warp multiplies 32 queries by a tile of points."""

    template = "gpu/tensor"
    follow_shape = ("slabs",)
    lists_places = True

    depth: int  # steps in a slab, which passes through local memory as one
    slabs: int
    strip: int  # points of a work-group
    mma: str  # the shape of the instruction, or "" on a device without tensor cores

    @property
    def query_panel(self) -> int:
        return self.group

    @property
    def point_panel(self) -> int:
        return TILE

    @property
    def words(self) -> int:
        return self.slabs * self.depth * STEP // 4  # the padding stays zero

    @property
    def loads(self) -> int:
        """The 128-bit loads of a slab of points by each work-item."""
        return ceil_div(self.depth * STEP * TILE // 16, self.group)

    @property
    def pair_cost(self) -> int:
        return ceil_div(self.shape.d, PRODUCTS_PER_INSTRUCTION if self.mma else 1)

    @property
    def layout(self) -> Layout:
        parameters, buffers, _ = super().layout
        return Layout((*parameters, "in fragments"), buffers)

    def mark(self, operands: str) -> Launch:
        groups = [Amount("q", per=self.query_panel), Amount("end - begin", per=self.strip)]
        arguments = self.arguments(f"{operands} begin end q keys admitted marks pitch")
        return Launch(self, "mark", arguments, self.group, groups)


def candidates(shape: Shape, target: Target) -> Iterator[Tensor]:
    dot, mma = filter_gpu.dot_for(target), mma_shape(target.instructions())
    steps = ceil_div(shape.d, STEP)
    # With one slab the queries stay in registers. With more, two slabs of them must fit there.
    usual = 4 if steps <= 4 and not shape.general else 1 if mma == "m8n8k16" else 2
    tilings = (256, usual, 16), (256, usual, 64), (256, usual, 4), (128, usual, 16), (256, 3, 16)
    for most, deepest, tiles in tilings:
        group = max(WARP, power_of_two_within(most, target.max_group))
        slabs = ceil_div(steps, deepest)
        depth = deepest if shape.general else ceil_div(steps, slabs)
        yield Tensor(shape, group, dot, 0, 4, depth, slabs, tiles * TILE, mma)


def estimates(work: Workload) -> Iterator[Estimate]:
    return filter_gpu.coded_estimates(work, _instructions_per_pair)


def _instructions_per_pair(words: int) -> float:
    return 4 * words / PRODUCTS_PER_INSTRUCTION + INSTRUCTIONS_PER_PAIR


def suits(shape: Shape, target: Target) -> bool:
    return filter_gpu.suits(shape, target) and bool(mma_shape(target.instructions()))


KERNELS = [
    Kernel(
        "tensor", "gpu", "the same codes on tensor cores", candidates, estimates,
        suits, euclidean_only=True, has_general_tier=True,
    )
]  # fmt: skip
