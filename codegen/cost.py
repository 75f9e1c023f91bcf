"""The cost model's types, in which kernels estimate their time for knn.plan.planner.

A CPU's constants are nanoseconds of one core, fitted to `python -m bench.planner`. A GPU's come
from counting instructions.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from codegen.shape import Shape
from codegen.target import Target

if TYPE_CHECKING:
    from codegen.dots import Dot

GPU_LANES = 128  # instructions that a compute unit starts in a nanosecond, roughly
LAUNCH_SECONDS = 3e-5  # the host's time for one launch on a GPU
SHORT_PREFIX = 96  # features in a PCA prefix whose directions are quick to find


class Estimate(NamedTuple):
    """A kernel's estimated seconds. It yields ever closer ones, and only its last has a reason."""

    preparing: float  # building the layout, once for all searches
    searching: float
    reason: str = ""


class DataStats:
    """The statistics of the points and queries that estimates may ask for.

    These answers are for n points that have not been read, and assume no structure that would help.
    knn.plan.sample has a subclass that answers from a sample.
    """

    def __init__(self, n: int, d: int) -> None:
        self.n, self.d = n, d

    def flatness(self) -> float:
        """How flat the spectrum is: 1 if isotropic, and 0 if a few dozen directions hold all."""
        return 1

    def near(self, k: int, leaf: int) -> float:
        """Estimates the points whose leaves, of size `leaf`, touch a query's k-nearest ball."""
        d = min(self.d, 64)
        return min(float((k ** (1 / d) + leaf ** (1 / d)) ** d), self.n)

    def boxed(self, k: int) -> float:
        """Estimates the points that a tree scans for a query because its boxes are loose."""
        return 0

    def scanned(self, k: int, cells: int) -> float:
        """Estimates the share of the points that a query scans if they are in so many cells."""
        return 1

    def survivors(self, dot: "Dot", k: int, most: int) -> tuple[float, float]:
        """Estimates the points that pass a query's bound, and the share of queries over `most`."""
        return k, 0

    def scaled_survivors(self, bits: int, reach: int, k: int, most: int) -> tuple[float, float]:
        """Does the same for codes with a step for each vector. A query's go up to `reach`."""
        return k, 0

    def fitted(self, dot: "Dot") -> "Dot":
        """Returns `dot`, with wider sums if its codes would be too coarse for these points."""
        return dot

    def prefix(self, dot: "Dot", k: int) -> tuple[int, float]:
        """Returns the best length of a PCA prefix, and the share of pairs that pass its bound."""
        return self.d, 1


def measuring_nanoseconds(d: int) -> float:
    """The time that a filter takes to fetch one candidate and compute its distance."""
    return 30 + 0.35 * d


def likely_prefix(flatness: float) -> float:
    """An optimistic guess at the share of the dimensions that a PCA prefix needs."""
    return flatness**5


def may_be_short(prefix: float, d: int) -> bool:
    """Whether a prefix of this likely length makes it pay to seek only the first directions."""
    return d > 5 * SHORT_PREFIX and prefix < SHORT_PREFIX * 2 / 3


class Workload(NamedTuple):
    """One search of n points for q queries, by one kernel."""

    target: Target
    cores: int
    shape: Shape
    n: int
    q: int
    # These are functions because they take time. A kernel's first estimate calls neither.
    data: Callable[[], DataStats]
    variant: Callable[[], Any]  # the kernel's parameters on this device

    def fitted(self) -> "Workload":
        """Returns this workload with the variant that would run on these points."""
        variant = self.variant().fitted(self.shape.storage, self.data().fitted)
        return self._replace(variant=lambda: variant)

    @property
    def insertions(self) -> float:
        """The expected insertions into a query's list, if the points come in random order."""
        return self.shape.k * (1 + math.log(self.n / self.shape.k))

    def on_cores(self, nanoseconds: float, pieces: int | None = None) -> float:
        """Converts one core's nanoseconds to seconds on all cores, or on at most `pieces`."""
        return 1e-9 * nanoseconds / min(self.cores, pieces or self.cores)

    def on_gpu(self, instructions: float) -> float:
        """Converts a number of instructions for each query to seconds on the GPU."""
        return 1e-9 * instructions * self.q / (GPU_LANES * self.cores)
