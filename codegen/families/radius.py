"""The kernels of radius searches, which append every point within a limit, or only count them.

Each has the parameters, the layout and the launches of the k-nearest kernel that it derives from,
so an index builds nothing new for it. They have only a general tier. K is the room in a list, or 0
for a count.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial

from codegen.cost import Estimate, Workload
from codegen.families import filter as filters
from codegen.families import project, simd, tree, tree_gpu
from codegen.family import Family, Kernel
from codegen.shape import Shape
from codegen.target import Target

HIT_NANOSECONDS = 3


class Appending(Family):
    """A family that appends points to an unsorted list."""

    @property
    def sorts(self) -> bool:
        return False


def _following(
    kernel: Kernel,
    form: type[Family],
    estimates: Callable[[Workload], Iterator[Estimate]] | None = None,
) -> Kernel:
    def candidates(shape: Shape, target: Target) -> Iterator[Family]:
        base = kernel.default(replace(shape, general=True), target)
        yield form(**{field.name: getattr(base, field.name) for field in fields(base)})

    return kernel._replace(candidates=candidates, estimates=estimates or kernel.estimates)


class RadiusSimd(Appending, simd.Simd):
    template = "cpu/radius_simd"


def _simd_estimates(work: Workload) -> Iterator[Estimate]:
    nanoseconds = simd.scan_nanoseconds(work) + work.q * work.shape.k * 5 * HIT_NANOSECONDS
    yield Estimate(0, work.on_cores(nanoseconds), "nothing that prunes would pay")


def _tree_cost(work: Workload, visited: float) -> Estimate:
    return tree.cost(work, visited, work.shape.k * HIT_NANOSECONDS)


SIMD = _following(simd.SIMD, RadiusSimd, _simd_estimates)


class RadiusTree(Appending, tree.VectorTree):
    template = "cpu/radius_tree"


class RadiusFilter(Appending, filters.Filter):
    template = "cpu/radius_filter"
    fallback = SIMD


class RadiusProject(Appending, project.Project):
    template = "cpu/radius_filter"
    fallback = SIMD


class RadiusGroupTree(Appending, tree_gpu.GroupTree):
    template = "gpu/radius_tree"


KERNELS = [
    SIMD,
    _following(tree.KERNELS[0], RadiusTree, partial(tree.estimates, _tree_cost)),
    _following(tree_gpu.KERNELS[0], RadiusGroupTree),
    *(_following(kernel, RadiusFilter) for kernel in filters.KERNELS),
    _following(project.KERNELS[0], RadiusProject),
]
