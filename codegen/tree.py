"""The pruned search: a k-d tree that is built on the device, in a CPU's form and a GPU's.

The tree is implicit. The points are permuted so that leaf i holds `leaf` consecutive ones, and
node i of each higher level has the nodes `fan * i` onwards below it. Only boxes are stored.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from codegen.program import Family, Program
from codegen.shape import Shape, ceil_div
from codegen.simd import vector_width
from codegen.target import Target

WARP = 32


@dataclass(frozen=True)
class TreeBuild(Program):
    """Builds the tree and finds queries' home leaves. d is an argument, so one binary serves."""

    template = "tree_build"

    group: int  # work-items that split one node together; 1 on a CPU

    @property
    def small_group(self) -> int:
        """The work-group of the kernels that give each work-item a leaf, a box or a query."""
        return min(self.group, 64) if self.group > 1 else 16


@dataclass(frozen=True)
class Tree(Family):
    """What the two forms share."""

    driver = "tree"

    leaf: int  # points in a leaf
    fan: int  # children of a node
    build: TreeBuild

    @property
    def helpers(self) -> tuple[Program, ...]:
        return (self.build,)

    @property
    def most_levels(self) -> int:
        return len(self.level_sizes(2**31))

    def level_sizes(self, n: int) -> list[int]:
        """The number of boxes on each level, from the leaves up to the root's children."""
        sizes = [ceil_div(n, self.leaf)]
        while sizes[-1] > self.fan:
            sizes.append(ceil_div(sizes[-1], self.fan))
        return sizes

    def geometry(self, queries: int) -> tuple[tuple[int], tuple[int]]:
        """The work-items and the work-group of a search."""
        raise NotImplementedError


@dataclass(frozen=True)
class VectorTree(Tree):
    """A work-item walks the tree for one query after another. Boxes and points are lanes."""

    template = "tree"

    width: int
    queries_per_item: int = 32

    def geometry(self, queries: int) -> tuple[tuple[int], tuple[int]]:
        return (ceil_div(queries, self.queries_per_item),), (1,)


@dataclass(frozen=True)
class GroupTree(Tree):
    """A work-group walks the tree for one query. Boxes and points are work-items."""

    template = "tree_gpu"

    list_space: str  # where the k best are kept: "local" or "global"

    def geometry(self, queries: int) -> tuple[tuple[int], tuple[int]]:
        return (queries * self.fan,), (self.fan,)


def for_cpu(shape: Shape, target: Target) -> Iterator[VectorTree]:
    width = vector_width(target)
    leaves = (64, 32) if shape.d <= 4 else (32, 64)  # in few dimensions the build costs most
    for fan, leaf in product((16, 8) if width <= 8 else (16,), leaves):
        yield VectorTree(shape, leaf, fan, TreeBuild(group=1), width)


def for_gpu(shape: Shape, target: Target) -> Iterator[GroupTree]:
    largest = 1 << target.max_group.bit_length() - 1
    build = TreeBuild(group=min(256 if target.kind == "gpu" else 16, largest))
    space = "local" if 8 * shape.k <= target.local_bytes // 8 else "global"
    for lanes in dict.fromkeys(min(size, largest) for size in (WARP, 2 * WARP)):
        yield GroupTree(shape, lanes, lanes, build, space)
