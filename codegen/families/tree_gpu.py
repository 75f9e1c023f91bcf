"""The k-d tree on a GPU: a work-group walks it for each query."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from codegen.cost import Estimate, Workload
from codegen.families.tree import LEAF_POINTS, Tree, TreeBuild, estimates
from codegen.family import Kernel
from codegen.recipe import Recipe
from codegen.shape import Shape, power_of_two_within
from codegen.target import WARP, Target

GENERAL_LOCAL_KEYS = 128  # for which the general walk has room in local memory


@dataclass(frozen=True)
class GroupTree(Tree):
    """A work-group walks the tree for one query. Boxes and points are work-items."""

    template = "gpu/tree_gpu"

    list_space: str  # where the k best are kept: "local" or "global"

    @cached_property
    def recipe(self) -> Recipe:
        return self.walked(self.fan, 1, "allowed fillers keys")


def for_gpu(shape: Shape, target: Target) -> Iterator[GroupTree]:
    largest = power_of_two_within(target.max_group)
    build = TreeBuild(group=min(256 if target.kind == "gpu" else 16, largest))
    room = target.local_bytes // 64
    fits = shape.k <= GENERAL_LOCAL_KEYS <= room if shape.general else shape.k <= room
    space = "local" if fits else "global"
    for lanes in dict.fromkeys(min(size, largest) for size in (WARP, 2 * WARP)):
        yield GroupTree(shape, lanes, lanes, build, space)


def _cost(work: Workload, visited: float) -> Estimate:
    instructions = 40 * (work.shape.d + 5) * (visited + 4 * LEAF_POINTS)
    return Estimate(2e-3 + 2e-8 * work.n, work.on_gpu(instructions))


KERNELS = [
    Kernel(
        "tree-gpu", "gpu", "a k-d tree, walked by a work-group per query", for_gpu,
        partial(estimates, _cost), has_general_tier=True,
    )
]  # fmt: skip
