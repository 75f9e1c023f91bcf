"""The table of search kernels. A family is imported on first use, to keep start-up short."""

from collections.abc import Iterator
from importlib import import_module

from codegen.families.direct import NAIVE, UNROLLED
from codegen.family import Kernel
from codegen.shape import Shape
from codegen.target import Target

# The modules of codegen.families that have kernels for each kind of device.
FAMILIES = {
    "gpu": ["direct", "scan", "matrix", "filter_gpu", "tree_gpu"],  # in the order of the ladder
    "cpu": ["tree", "simd", "filter", "cells", "sweep"],
}
BASELINE = NAIVE  # its one binary serves every d and k, so a tiny job compiles nothing
SPECIALISED_BASELINE = UNROLLED  # takes its place in a plan once it is built


def kernels(*kinds: str) -> Iterator[Kernel]:
    """Those that are written for these kinds of device, or else all."""
    for kind in kinds or FAMILIES:
        for module in FAMILIES[kind]:
            listed = import_module(f"codegen.families.{module}").KERNELS
            yield from (kernel for kernel in listed if kernel.kind == kind)


def contenders(shape: Shape, target: Target) -> list[Kernel]:
    """The kernels that the planner weighs for a job that is not tiny."""
    return [
        kernel
        for kernel in kernels(target.kind)
        if kernel is not BASELINE and kernel.estimates
        if kernel.serves(shape.power) and kernel.suits(shape, target)
    ]


def brute_force(shape: Shape, target: Target) -> Kernel:
    """The fastest kernel that looks at every point."""
    return next(kernel for kernel in contenders(shape, target) if kernel.brute_force)
