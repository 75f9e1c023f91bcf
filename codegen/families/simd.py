"""Brute force for a CPU: a query per vector lane, register tiles and cache blocking."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from codegen.cost import Estimate, Workload
from codegen.family import Family, Kernel
from codegen.recipe import Amount, Launch, Recipe
from codegen.shape import Shape, round_up
from codegen.target import Target


@dataclass(frozen=True)
class Simd(Family):
    template = "cpu/simd"
    reads_any_storage = True

    width: int  # queries in a vector
    vectors: int  # vectors of queries in a register tile
    rows: int  # training points in a register tile
    panels: int = 4  # tiles of queries that one work-item takes over each chunk

    @property
    def query_panel(self) -> int:
        return self.width * self.vectors

    @property
    def queries_per_item(self) -> int:
        return self.query_panel * self.panels

    @cached_property
    def recipe(self) -> Recipe:
        arguments = self.arguments(f"{self.points} n span queries q first allowed fillers keys")
        groups = [Amount("last - first", per=self.queries_per_item), Amount("shares")]
        return Recipe("simd", [Launch(self, "search", arguments, 1, groups)])


def candidates(shape: Shape, target: Target) -> Iterator[Simd]:
    # A tile's sums, its queries, a broadcast and the differences in flight share the registers.
    tiles = [(2, 8), (2, 12), (1, 16)] if target.registers >= 32 else [(2, 4), (2, 5), (1, 8)]
    for vectors, rows in tiles:
        yield Simd(shape, target.vector_width, vectors, rows)


def scan_nanoseconds(work: Workload) -> float:
    width = work.target.vector_width
    lanes = width if work.q <= width else round_up(work.q, 2 * width)
    return lanes * work.n * (0.48 * work.shape.d + 0.5) / width


def estimates(work: Workload) -> Iterator[Estimate]:
    n, q, scan = work.n, work.q, scan_nanoseconds(work)
    surprises = min(work.insertions / 2, n / 256)  # tiles that take the rare path
    select = work.insertions * (6 + min(work.shape.k, 512) / 6) + 120 * surprises
    yield Estimate(0, work.on_cores(scan + q * select), "nothing that prunes would pay")


SIMD = Kernel(
    "simd", "cpu", "brute force in vector registers", candidates, estimates,
    brute_force=True, has_general_tier=True,
)  # fmt: skip
KERNELS = [SIMD]
