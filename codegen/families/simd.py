"""Brute force for a CPU: a query per vector lane, register tiles and cache blocking."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from codegen.cost import Estimate, Workload
from codegen.family import Family, Kernel
from codegen.recipe import Amount, Launch, Layout, Recipe
from codegen.shape import JACCARD, Shape, ceil_div, clamp, counts_bits, round_up
from codegen.target import KIB, Target

SHARE_BYTES = 512 * KIB  # the least of points or codes for which it pays to wake another core


@dataclass(frozen=True)
class Simd(Family):
    template = "cpu/simd"
    reads_any_storage = True
    screened = ""  # see Screen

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


@dataclass(frozen=True)
class Screen(Simd):
    """Brute force that lists the lowest lower bounds, on rows that have not been checked."""

    screened: str = "formula"  # the bound; "square", "angle" and "product" come from dot products


class Popcount(Simd):
    """Brute force on bits. A vector holds one byte of many points, and `rows` counts queries."""

    template = "cpu/popcount"
    reads_any_storage = False
    queries_per_item = 32

    @property
    def tile(self) -> int:
        """The number of points in a tile."""
        return 4 * self.width * self.vectors

    def shares(self, n: int, q: int, cores: int) -> int:
        """Returns the number of parts into which the points are cut, to keep the cores busy."""
        idle = cores // ceil_div(q, self.queries_per_item)
        return clamp(4 * self.shape.d * n * min(q, 8) // SHARE_BYTES, 1, idle)

    @cached_property
    def recipe(self) -> Recipe:
        tiles = Amount("n", per=self.tile)
        search = self.arguments("tiles n span queries last allowed fillers keys")
        groups = [Amount("last", per=self.queries_per_item), Amount("shares")]
        launches = [
            Launch(self, "arrange", self.arguments("points n tiles"), 1, [tiles]),
            Launch(self, "search", search, 1, groups),
        ]
        row = 4 * self.shape.d + 2 * (self.shape.power == JACCARD)  # with the count of its ones
        layout = Layout(("bytes",), {"tiles": tiles._replace(each=self.tile * row)})
        return Recipe("popcount", launches, layout)


def candidates(shape: Shape, target: Target) -> Iterator[Simd]:
    if counts_bits(shape.power):
        yield Popcount(shape, target.vector_width, vectors=2, rows=4)
        return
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
    if counts_bits(work.shape.power):
        scan = q * n * (work.shape.d + 1) * 0.4 / work.target.vector_width
    surprises = min(work.insertions / 2, n / 128)  # tiles that take the rare path
    select = work.insertions * (6 + min(work.shape.k, 512) / 6) + 120 * surprises
    yield Estimate(0, work.on_cores(scan + q * select), "nothing that prunes would pay")


SIMD = Kernel(
    "simd", "cpu", "brute force in vector registers", candidates, estimates,
    brute_force=True, has_general_tier=True, serves_bits=True,
)  # fmt: skip
KERNELS = [SIMD]
