"""The table of search kernels: every name that `--kernel` takes."""

from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

from codegen.ladder import RUNGS
from codegen.program import Family
from codegen.shape import EUCLIDEAN, Shape
from codegen.target import Target


class Kernel(NamedTuple):
    """A row of the table. Its module is imported on first use, to keep start-up short."""

    lister: str  # "module.function" in this package: (shape, target) -> candidates
    kind: str  # the devices that it is written for; every kernel runs on any
    summary: str
    euclidean_only: bool = False

    def serves(self, shape: Shape) -> bool:
        return shape.power == EUCLIDEAN or not self.euclidean_only

    def candidates(self, shape: Shape, target: Target) -> Iterator[Family]:
        """The parameters worth trying, the default first."""
        module, function = self.lister.split(".")
        yield from getattr(import_module(f"codegen.{module}"), function)(shape, target)

    def default(self, shape: Shape, target: Target) -> Family:
        return next(self.candidates(shape, target))


KERNELS = {
    "naive": Kernel("naive.candidates", "gpu", "the baseline: a work-item per query, any d and k"),
    **{name: Kernel(*row) for name, row in RUNGS.items()},
    "tree-gpu": Kernel("tree.for_gpu", "gpu", "a k-d tree, walked by a work-group per query"),
    "tree": Kernel("tree.for_cpu", "cpu", "a k-d tree whose boxes and leaves are vectors"),
    "simd": Kernel("simd.candidates", "cpu", "brute force in vector registers"),
    "filter8": Kernel("filter.bytes_", "cpu", "a bound from 8-bit codes, then the formula", True),
    "filter16": Kernel("filter.shorts", "cpu", "the same with 16 bits, for wide ranges", True),
    "filter32": Kernel("filter.floats", "cpu", "the same on floats, for any processor", True),
    "project64": Kernel("filter.projected64", "cpu", "a bound from 64 principal components", True),
    "project128": Kernel("filter.projected128", "cpu", "the same from 128", True),
}
