"""The CPU's filters. Quantised vectors give a lower bound, and only the survivors are measured."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from codegen.cost import Estimate, Workload, measuring_nanoseconds
from codegen.dots import Dot, native_dot, portable_dot
from codegen.families import simd
from codegen.families.codes import Coded, closer_estimates, coding_seconds, encoding_nanoseconds
from codegen.family import Kernel
from codegen.recipe import Amount, Launch, Recipe
from codegen.shape import Shape, ceil_div, clamp, round_up
from codegen.target import KIB, Target

READING_NANOSECONDS = 0.1  # for a word of codes, once for each block of queries
FEWEST_DIMENSIONS = 6  # in fewer, no filter wins
# The widths of code that may win, by processor. Without integer instructions, floats are fastest.
USEFUL_BITS = {"x86": (8, 16), "arm": (8, 32)}


@dataclass(frozen=True)
class Filter(Coded):
    template = "cpu/filter"
    fallback = simd.SIMD
    # a chunk's bytes of codes, and its least and most points
    chunk_bytes, chunk_points = 16 * KIB, (64, 512)

    vectors: int  # of queries in a register tile
    rows: int  # points in a register tile
    panels: int  # tiles of queries that a work-item takes over each chunk

    @property
    def query_panel(self) -> int:
        return self.dot.width * self.vectors

    @property
    def point_panel(self) -> int:
        return math.lcm(self.dot.width, 8, self.rows)

    @property
    def queries_per_item(self) -> int:
        return self.query_panel * self.panels

    @property
    def chunk(self) -> int:
        """The number of points whose codes stay in cache while every panel passes over them."""
        return round_up(clamp(self.chunk_bytes // (4 * self.words), *self.chunk_points), self.rows)

    @property
    def backlog(self) -> int:
        """The number of candidates that a query may have waiting after a chunk."""
        return 1000 + 4 * self.shape.k

    def search(self, more: str = "") -> Launch:
        arguments = f"""{self.points} point_codes rows n centre scale error shift
            queries query_codes summaries {more} first last per_block guess budget
            blocks_taken scratch allowed fillers keys outcomes"""
        return Launch(self, "search", self.arguments(arguments), 1, [Amount("work_items")])

    @property
    def scratch(self) -> dict[str, Amount]:
        waiting = Amount("queries_at_once", 8 * (self.shape.k + self.backlog + self.chunk))
        return {**self.query_buffers, "scratch": waiting}

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe("filter", [self.encode(1), self.search()], self.layout, self.scratch)


def dot_for(bits: int, target: Target) -> Dot:
    dot = native_dot(target.instructions(), bits) if target.kind == "cpu" and bits < 32 else None
    return dot or portable_dot(bits, target.vector_width)


def candidates(bits: int, shape: Shape, target: Target) -> Iterator[Filter]:
    width, dot = target.vector_width, dot_for(bits, target)
    tiles = [(2, 8), (2, 12), (4, 4)] if target.registers >= 32 else [(2, 4), (2, 6), (1, 8)]
    if target.registers >= 32 and shape.d <= 96:
        # A hit costs less in fewer rows, while the panel fits the cache.
        tiles.insert(0, tiles.pop())
    for vectors, rows in tiles:
        yield Filter(shape, dot, 0, width, vectors, rows, panels=8 // max(vectors, 2))


def suits(bits: int, shape: Shape, target: Target) -> bool:
    return shape.d >= FEWEST_DIMENSIONS and bits in USEFUL_BITS.get(target.isa, (32,))


def _estimates(work: Workload) -> Iterator[Estimate]:
    # The first estimate is a lower bound for any filter, whatever instructions the device has.
    scan = work.n * (min(work.shape.d, 64) / 4 + 1.5) * 0.3 / 16
    encode = work.n * (30 + 0.6 * work.shape.d)
    yield Estimate(5e-4 + work.on_cores(encode), work.on_cores(work.q * (scan + 2000)))
    yield from closer_estimates(_cost, work)


def _cost(work: Workload, survivors: float, lost: float) -> Estimate:
    variant: Filter = work.variant()
    return cost(work, variant.dot.pair_nanoseconds(variant.words + 1.5), survivors, lost)


def cost(work: Workload, pair: float, survivors: float, lost: float) -> Estimate:
    """Estimates a filter's time, if its scan takes `pair` nanoseconds per query and point."""
    variant: Filter = work.variant()
    n, q, d, k = work.n, work.q, work.shape.d, work.shape.k
    scan = round_up(q, variant.query_panel) * n * pair
    reading = ceil_div(q, variant.queries_per_item) * n * variant.words * READING_NANOSECONDS
    # With few points, fewer candidates are measured and later displaced.
    refine = (2000 + k * (40 + d)) * min(math.log(1 + n / k) / 7, 1)
    # Points that only look near also crowd the lists during the scan, and spoil its guesses.
    refine += max(survivors, 3 * survivors - 2 * k) * measuring_nanoseconds(d)
    encode = encoding_nanoseconds(work)
    searching = work.on_cores(
        scan + reading + q * (refine + encode), ceil_div(q, variant.query_panel)
    )
    again = lost * next(simd.estimates(work)).searching
    return Estimate(coding_seconds(work) + work.on_cores(n * encode), 3e-4 + searching + again)


def _kernel(name: str, bits: int, summary: str) -> Kernel:
    own, useful = partial(candidates, bits), partial(suits, bits)
    flags = {"euclidean_only": True, "has_general_tier": True}
    return Kernel(name, "cpu", summary, own, _estimates, useful, **flags)


KERNELS = [
    _kernel("filter8", 8, "a bound from 8-bit codes, then the formula"),
    _kernel("filter16", 16, "the same with 16 bits, for wide ranges"),
    _kernel("filter32", 32, "the same on floats, for any processor"),
]
