"""The filters: short codes give a lower bound, and the formula sees only the survivors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from codegen.cost import Estimate, Workload
from codegen.dots import Dot, native_dot, portable_dot
from codegen.families import simd
from codegen.families.codes import Coded, closer_estimates, coding_seconds
from codegen.family import Kernel
from codegen.recipe import Amount, Launch, Recipe
from codegen.shape import Shape, ceil_div, clamp, round_up
from codegen.target import KIB, Target

CHUNK_BYTES = 16 * KIB
CHUNK_POINTS = 64, 512  # at least, and at most
PROJECTED_CHUNK = 384  # points, of most of which only the lead is read
LIKELY_CODED = 0.7  # the share of the columns in wide codes, where those may win
FEWEST_DIMENSIONS = 6  # in which a filter may win
# The widths of code that may win, by processor. Without integer instructions, floats are fastest.
USEFUL_BITS = {"x86": (8, 16), "arm": (8, 32)}


@dataclass(frozen=True)
class Filter(Coded):
    template = "cpu/filter"
    fallback = simd.SIMD

    vectors: int  # of queries in a register tile
    rows: int  # points in a register tile
    panels: int  # tiles of queries that a work-item takes over each chunk

    @property
    def query_panel(self) -> int:
        return self.dot.width * self.vectors

    @property
    def point_panel(self) -> int:
        return self.rows

    @property
    def queries_per_item(self) -> int:
        return self.query_panel * self.panels

    @property
    def chunk(self) -> int:
        """Points whose codes stay in cache while every panel passes over them."""
        fitting = clamp(CHUNK_BYTES // (4 * self.words), *CHUNK_POINTS)
        return round_up(PROJECTED_CHUNK if self.components else fitting, self.rows)

    @property
    def backlog(self) -> int:
        """Candidates that a query may have waiting after a chunk."""
        return 1000 + 4 * self.shape.k

    @property
    def sketched_from(self) -> int | None:
        return 1 if self.components else 192 if self.dot.bits == 8 else None

    @cached_property
    def recipe(self) -> Recipe:
        search = """points point_codes rows n sketches centre scale error shift
            queries query_codes query_sketches order summaries first last per_block guess budget
            blocks_taken scratch allowed fillers keys outcomes"""
        scan = Launch(self, "search", self.arguments(search), 1, [Amount("work_items")])
        launches = [self.encode(1), *self.sketching, scan]
        waiting = Amount("queries_at_once", 8 * (self.shape.k + self.backlog + self.chunk))
        scratch = {**self.query_buffers, "scratch": waiting}
        return Recipe("filter", launches, self.layout, scratch)


def dot_for(bits: int, components: int, target: Target) -> Dot:
    dot = native_dot(target.instructions(), bits) if target.kind == "cpu" and bits < 32 else None
    # Without an instruction for bytes, a projection is fastest on floats.
    return dot or portable_dot(32 if components else bits, target.vector_width)


def _candidates(bits: int, components: int, shape: Shape, target: Target) -> Iterator[Filter]:
    width, dot = target.vector_width, dot_for(bits, components, target)
    tiles = [(2, 8), (2, 12), (4, 4)] if target.registers >= 32 else [(2, 4), (2, 6), (1, 8)]
    if target.registers >= 32 and shape.d <= 96:
        # A hit costs less in fewer rows, while the panel fits the cache.
        tiles.insert(0, tiles.pop())
    for vectors, rows in tiles:
        yield Filter(shape, dot, components, width, vectors, rows, panels=8 // max(vectors, 2))


def suits(bits: int, components: int, shape: Shape, target: Target) -> bool:
    if components:
        return shape.d >= 3 * components
    return shape.d >= FEWEST_DIMENSIONS and bits in USEFUL_BITS.get(target.isa, (32,))


def _estimates(work: Workload) -> Iterator[Estimate]:
    # What no filter can beat, whatever instructions the device has.
    scan = work.n * (min(work.shape.d, 64) / 4 + 1.5) * 0.3 / 16
    encode = work.n * (30 + 2.5 * work.shape.d)
    yield Estimate(5e-4 + work.on_cores(encode), work.on_cores(work.q * (scan + 2000)))
    is_wide = (variant := work.variant()).dot.bits > 8 and not variant.components
    closer = closer_estimates(partial(_cost, coded=LIKELY_CODED if is_wide else 1), work)
    yield next(closer)
    if is_wide:
        closer = closer_estimates(partial(_cost, coded=work.data().coded(variant.dot)), work)
    yield from closer


def _cost(work: Workload, survivors: float, lost: float, coded: float = 1) -> Estimate:
    """`coded` is the share of the columns that are scanned."""
    variant: Filter = work.variant()
    n, q, d, k, dot = work.n, work.q, work.shape.d, work.shape.k, variant.dot
    step = 1.5 * dot.per_word if dot.instruction == "portable" else 0.3
    step *= 1.5 if dot.instruction.startswith("pmadd") and dot.width == 16 else 1
    stages = 1.0
    if variant.components:
        # The lead, its test, and the points that it lets through for a panel.
        coded = 0.25 + 4 / variant.words + min(0.2 + 2 * (survivors / n) ** 0.5, 1)
        survivors, stages = 3 * survivors, math.log(4 + n / 128, 4)  # each stage measures some
    scan = round_up(q, variant.query_panel) * n * (coded * variant.words + 1.5) * step / dot.width
    check = 30 + d * (0.06 if variant.components else 0.15 if variant.sketched else 0.7)
    settle = stages * (2000 + k * (40 + d)) + survivors * check
    encode = 30 + 2.5 * d + 0.02 * d * variant.components
    searching = work.on_cores(scan + q * (settle + encode), ceil_div(q, variant.query_panel))
    again = lost * next(simd.estimates(work)).searching
    return Estimate(coding_seconds(variant) + work.on_cores(n * encode), 3e-4 + searching + again)


def _kernel(name: str, bits: int, components: int, summary: str) -> Kernel:
    candidates, useful = partial(_candidates, bits, components), partial(suits, bits, components)
    flags = {"euclidean_only": True, "has_general_tier": True}
    return Kernel(name, "cpu", summary, candidates, _estimates, useful, **flags)


KERNELS = [
    _kernel("filter8", 8, 0, "a bound from 8-bit codes, then the formula"),
    _kernel("filter16", 16, 0, "the same with 16 bits, for wide ranges"),
    _kernel("filter32", 32, 0, "the same on floats, for any processor"),
    _kernel("project64", 8, 64, "a bound from 64 principal components"),
    _kernel("project128", 8, 128, "the same from 128"),
]
