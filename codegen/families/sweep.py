"""The filters with a point in each vector lane, on codes in which every vector has its own step.

A few queries wait for memory, so `sweep4` reads only the high half of each byte. `sweep8` also
reads the low halves, which lie apart.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from codegen.cost import Estimate, Workload, measuring_nanoseconds
from codegen.dots import Dot
from codegen.families import simd
from codegen.families.filter import FEWEST_DIMENSIONS, dot_for
from codegen.family import Family, Kernel
from codegen.planes import PLANE_TILE, plane
from codegen.recipe import Amount, Launch, Recipe
from codegen.shape import Shape, ceil_div, clamp
from codegen.target import Target

LARGE_VALUES = 1 << 21  # from here on, the memory of the codes counts


@dataclass(frozen=True)
class Sweep(Family):
    template = "cpu/sweep"
    reads_any_storage = True
    fallback = simd.SIMD
    tile, chunk = PLANE_TILE, 32 * PLANE_TILE
    queries_per_item = 132
    backlog = 1024  # candidates that may wait, beyond twice k
    most_dimensions = 1 << 15  # in more, the sums would overflow, so nothing is coded

    bits: int  # of each coordinate
    dot: Dot
    vectors: int  # of points in a register tile

    @property
    def stem(self) -> str:
        return f"sweep{self.bits}"

    @property
    def width(self) -> int:
        return self.dot.width

    @property
    def query_panel(self) -> int:
        return 2 + self.vectors  # six or four, as the registers allow

    @property
    def query_reach(self) -> int:
        """The largest code of a query. pmaddubsw would saturate on two products of whole bytes."""
        return 64 if self.bits == 8 and self.dot.instruction == "pmaddubsw" else 127

    def shares(self, n: int, q: int, cores: int) -> int:
        """Returns the number of work-items that share the points, to keep the cores busy."""
        idle = ceil_div(cores, ceil_div(q, self.queries_per_item))
        return clamp(self.shape.d * self.bits // 8 * n * q // simd.SHARE_BYTES, 1, idle)

    def most_survivors(self, n: int) -> int:
        """The number of a query's candidates beyond which brute force is cheaper."""
        return min(1024 + 8 * self.shape.k + n // 12, 2**31 - 1)

    @cached_property
    def recipe(self) -> Recipe:
        d, k = self.shape.d, self.shape.k
        encode = self.arguments(f"{self.points} n centre high codes")
        search = self.arguments(f"""{self.points} n centre high low stride budget queries last
            chunks_taken query_codes unpacked scratch allowed fillers keys""")
        blocks = Amount("last", per=self.queries_per_item)
        launches = [
            Launch(self, "encode", encode, 1, [Amount("n", per=PLANE_TILE)]),
            Launch(self, "search", search, 1, [blocks, Amount("shares")]),
        ]
        scratch = {
            "chunks_taken": Amount("work_items", 4),
            "unpacked": Amount("work_items", 8 * ceil_div(d, 8) * self.vectors * self.width),
            "query_codes": Amount("lists", 8 * ceil_div(d, 8)),
            "scratch": Amount("lists", 8 * (4 * k + self.backlog + PLANE_TILE)),
        }
        if self.bits == 4:
            return Recipe("sweep", launches, plane("high", d), scratch)
        return Recipe("sweep", launches, plane("low", d), scratch, shared=plane("high", d))


def _candidates(bits: int, shape: Shape, target: Target) -> Iterator[Sweep]:
    yield Sweep(shape, bits, dot_for(8, target).widened, vectors=4 if target.registers >= 32 else 2)


def _suits(shape: Shape, target: Target) -> bool:
    return FEWEST_DIMENSIONS <= shape.d <= Sweep.most_dimensions and target.isa in ("x86", "arm")


def _estimates(bits: int, work: Workload) -> Iterator[Estimate]:
    # The first estimate is a lower bound, whatever instructions the device has.
    encoding = work.on_cores(work.n * (30 + 0.6 * work.shape.d)) * bits / 4
    yield Estimate(5e-4 + encoding, work.on_cores(work.q * work.n * (work.shape.d + 24) / 220))
    yield Estimate(5e-4 + encoding, _seconds(work, work.shape.k, 0))
    variant: Sweep = work.variant()
    most = variant.most_survivors(work.n)
    survivors, lost = work.data().scaled_survivors(bits, variant.query_reach, work.shape.k, most)
    reason = f"its bound leaves about {survivors:,.0f} of the {work.n:,} points"
    yield Estimate(5e-4 + encoding, _seconds(work, survivors, lost), reason)


def _seconds(work: Workload, survivors: float, lost: float) -> float:
    """Estimates a search in which the bound fails the share `lost` of the queries."""
    variant: Sweep = work.variant()
    n, q, d, k = work.n, work.q, work.shape.d, work.shape.k
    blocks, shares = ceil_div(q, variant.queries_per_item), variant.shares(n, q, work.cores)
    reading = blocks * n * (d + 24) * variant.bits / 8 * 0.07
    scanning = q * n * variant.dot.pair_nanoseconds(d / 4 + 12)
    listing = (4 * work.insertions + 8 * survivors) * (35 + min(k, 256) / 4)
    each = math.sqrt(shares) * (listing + survivors * measuring_nanoseconds(d)) + 1000 + 2 * d
    searching = work.on_cores(max(reading, scanning) + q * each, blocks * shares)
    if variant.bits == 8 and q == 1 and n * d >= LARGE_VALUES:
        searching *= 2  # twice the memory must buy single queries twice the speed
    return searching + lost * next(simd.estimates(work)).searching


def _kernel(bits: int, summary: str) -> Kernel:
    own = partial(_candidates, bits), partial(_estimates, bits), _suits
    return Kernel(f"sweep{bits}", "cpu", summary, *own, euclidean_only=True, has_general_tier=True)


KERNELS = [
    _kernel(4, "a bound from 4-bit codes, for a few queries"),
    _kernel(8, "a bound from 8-bit codes with a step for each vector"),
]
