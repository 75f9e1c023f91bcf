"""The table of search kernels. A family is imported on first use, to keep start-up short."""

from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module

from codegen.families.direct import NAIVE, UNROLLED
from codegen.family import Family, Kernel
from codegen.shape import Shape
from codegen.target import Target

# The modules of codegen.families that have kernels for each kind of device. The GPU's are in the
# order in which each improves on the one before.
FAMILIES = {
    "gpu": ["direct", "scan", "matrix", "filter_gpu", "tensor", "tree_gpu", "sweep_gpu"],
    "cpu": ["tree", "simd", "filter", "project", "cells", "sweep"],
}
BASELINE = NAIVE  # its one binary serves every d and k, so a tiny job compiles nothing
SPECIALISED_BASELINE = UNROLLED  # takes its place in a plan once it is built


def kernels(*kinds: str) -> Iterator[Kernel]:
    """Yields the kernels that are written for these kinds of device, by default for all."""
    for kind in kinds or FAMILIES:
        for module in FAMILIES[kind]:
            listed = import_module(f"codegen.families.{module}").KERNELS
            yield from (kernel for kernel in listed if kernel.kind == kind)


def needs_work_groups(kernel: Kernel) -> bool:
    """Whether a kernel's work-items wait for each other or share local memory, as on a GPU."""
    return kernel.kind == "gpu" and kernel not in (BASELINE, SPECIALISED_BASELINE)


def contenders(shape: Shape, target: Target) -> list[Kernel]:
    """Lists the kernels that the planner weighs for a job that is not tiny."""
    return _contenders(shape, target, target.instructions)


@lru_cache(256)
def _contenders(shape: Shape, target: Target, _instructions: object) -> list[Kernel]:
    """The instructions are part of the cache's key, since targets compare equal without them."""
    return [
        kernel
        for kernel in kernels(target.kind)
        if kernel is not BASELINE and kernel.estimates
        if kernel.serves(shape.power) and kernel.suits(shape, target)
    ]


def brute_force(shape: Shape, target: Target) -> Kernel:
    """Returns the fastest kernel that looks at every point."""
    found = contenders(shape, target)
    return next((kernel for kernel in found if kernel.brute_force), found[-1])


def radius_kernels() -> list[Kernel]:
    """Lists the kernels for radius searches. Each has the name of the one that it derives from."""
    listed: list[Kernel] = import_module("codegen.families.radius").KERNELS
    return listed


def for_radius(kernel: Kernel) -> Kernel:
    """Returns a kernel's form for radii, or else itself, to be run with ever larger k."""
    return next((own for own in radius_kernels() if own.name == kernel.name), kernel)


def for_groups(target: Target) -> Kernel:
    """Returns the brute force in which each query has its own range of the points."""
    kernel: Kernel = import_module("codegen.families.ranged").KERNELS[target.kind]
    return kernel


def for_screening(shape: Shape, target: Target, bound: str) -> Family:
    """Returns the variant that finds a few queries' candidates by a metric's `bound`."""
    simd = import_module("codegen.families.simd")
    plain = simd.SIMD.default(shape, target)
    variant: Family = simd.Screen(shape, plain.width, plain.vectors, plain.rows, screened=bound)
    return variant


def for_saved_codes() -> Kernel:
    """Returns the kernel that makes and reads the codes of a saved index."""
    return next(kernel for kernel in kernels("cpu") if kernel.name == "sweep4")


def radius_contenders(shape: Shape, target: Target) -> list[Kernel]:
    """Lists the kernels that the planner compares for a radius. A CPU uses only radius forms."""
    found = map(for_radius, contenders(shape, target))
    return [kernel for kernel in found if target.kind == "gpu" or kernel in radius_kernels()]
