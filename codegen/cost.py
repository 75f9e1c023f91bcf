"""The terms in which a family says what its kernels cost. knn.plan.planner compares them.

A CPU's constants are nanoseconds of one core, fitted to `python -m bench.planner`. A GPU's come
from counting instructions.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from codegen.shape import Shape
from codegen.target import Target

if TYPE_CHECKING:
    from codegen.dots import Dot

GPU_LANES = 128  # instructions that a compute unit starts in a nanosecond, roughly
LAUNCH_SECONDS = 3e-5  # of the host, for one launch on a GPU
SHORT_LEAD = 96  # features; their directions are quick to find


class Estimate(NamedTuple):
    """Seconds. A kernel gives closer and closer ones, and only its last has a reason."""

    preparing: float  # the layout, once for all searches
    searching: float
    reason: str = ""


class DataStats(Protocol):
    """What is known of the points and the queries."""

    @property
    def dimension(self) -> float:
        """The points near a query grow as this power of the radius."""

    @property
    def flatness(self) -> float:
        """1 if every direction is as strong as any other, and 0 if a few dozen hold all."""

    def near(self, k: int, leaf: int) -> float:
        """The points that a leaf of so many could share with a query's k nearest."""

    def boxed(self, k: int) -> float:
        """The points that a tree leaves for a query because its boxes are loose."""

    def scanned(self, k: int, cells: int) -> float:
        """The share of the points that the bounds of cells leave for a query."""

    def coded(self, dot: "Dot") -> float:
        """The share of the columns that such codes keep."""

    def survivors(self, dot: "Dot", k: int, most: int) -> tuple[float, float]:
        """The points that such codes let through for a query, and the share of queries lost."""

    def fitted(self, dot: "Dot") -> "Dot":
        """That dot, or the same with wider sums if its codes would be too coarse for the points."""

    def lead(self, dot: "Dot", k: int) -> tuple[int, float]:
        """The features of the best lead, and the share of the pairs that it lets through."""


def measuring_nanoseconds(d: int) -> float:
    """For a filter to fetch one candidate, and measure it."""
    return 30 + 0.35 * d


def likely_lead(flatness: float) -> float:
    """At best, the share of the dimensions that a lead needs."""
    return flatness**5


def may_be_short(lead: float, d: int) -> bool:
    """Whether, with such a lead likely, it pays to look for the first directions alone."""
    return d > 5 * SHORT_LEAD and lead < SHORT_LEAD * 2 / 3


class UniformStats(NamedTuple):
    """What is assumed of n points that have not been read: no arrangement that would help."""

    n: int
    dimension: float
    flatness: float = 1

    def near(self, k: int, leaf: int) -> float:
        d = min(self.dimension, 64)
        return min(float((k ** (1 / d) + leaf ** (1 / d)) ** d), self.n)

    def boxed(self, k: int) -> float:
        return 0

    def scanned(self, k: int, cells: int) -> float:
        return 1

    def coded(self, dot: "Dot") -> float:
        return 1

    def survivors(self, dot: "Dot", k: int, most: int) -> tuple[float, float]:
        return k, 0

    def fitted(self, dot: "Dot") -> "Dot":
        return dot

    def lead(self, dot: "Dot", k: int) -> tuple[int, float]:
        return int(self.dimension), 1


class Workload(NamedTuple):
    """One search of n points for q queries, by one kernel."""

    target: Target
    cores: int
    shape: Shape
    n: int
    q: int
    # These two take time, so a kernel's first estimate does without them.
    data: Callable[[], DataStats]
    variant: Callable[[], Any]  # the kernel's parameters on this device

    def fitted(self) -> "Workload":
        """With the variant that would run on these points."""
        variant = self.variant().fitted(self.shape.storage, self.data().fitted)
        return self._replace(variant=lambda: variant)

    @property
    def insertions(self) -> float:
        """Into a query's list, if the points come in a random order."""
        return self.shape.k * (1 + math.log(self.n / self.shape.k))

    def on_cores(self, nanoseconds: float, pieces: int | None = None) -> float:
        """The seconds of work that a CPU's cores share, in at most so many pieces."""
        return 1e-9 * nanoseconds / min(self.cores, pieces or self.cores)

    def on_gpu(self, instructions: float) -> float:
        """The seconds of so many instructions for each query."""
        return 1e-9 * instructions * self.q / (GPU_LANES * self.cores)
