"""The kernel `project`: a filter that first tests a PCA prefix, which rules out most pairs.

The prefix is a vector's few strongest principal components, and the norm of the rest. The kernels'
arguments call it `lead`.
"""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cached_property

from codegen.cost import SHORT_PREFIX, Estimate, Workload, likely_prefix, may_be_short
from codegen.dots import Dot, native_dot
from codegen.families import filter as filters
from codegen.families.codes import SUMMARY_BYTES
from codegen.family import Kernel
from codegen.recipe import Amount, Launch, Layout, Recipe
from codegen.shape import (
    LONGEST_PREFIX,
    PREFIX_STEP,
    Shape,
    ceil_div,
    longest_prefix,
    round_up,
)
from codegen.target import KIB, Target

FEWEST_PREFIX_DIMENSIONS = 64  # in fewer, a PCA prefix does not pay


class Project(filters.Filter):
    """A filter with a PCA prefix. The prefix's length depends on the points, so is an argument."""

    chunk_bytes, chunk_points = 64 * KIB, (64, 384)  # these need only fit the L2 cache
    projected_together = 6  # vectors that a work-item of `encode_lead` takes

    @property
    def stem(self) -> str:
        return super().stem.replace("filter", "project")

    @property
    def prefix_dot(self) -> Dot:
        """The dot for the prefix. That is short, so the narrowest sums will do."""
        return self.dot._replace(sum_bits=16) if self.dot.instruction == "pmaddubsw" else self.dot

    @property
    def queries_per_item(self) -> int:
        return 256

    @cached_property
    def recipe(self) -> Recipe:
        encoding = f"""{self.points_or_floats("vectors")} rows first last group are_queries
            centre scale shift basis lead codes summaries"""
        groups = [Amount("last - first", per=self.projected_together)]
        launches = [
            self.encode(1),
            Launch(self, "encode_lead", self.arguments(encoding), 1, groups),
            self.search("""lead point_leads lead_scale lead_error lead_shift
                query_leads lead_summaries whole_rows"""),
        ]
        row = 4 * round_up(self.words, self.dot.width)
        scratch = {
            **self.scratch,
            "query_leads": Amount("query_lead_words", 4),
            "lead_summaries": Amount("q", SUMMARY_BYTES),
            "whole_rows": Amount("work_items", row * (self.queries_per_item + self.chunk + 8)),
        }
        # This is the size for the longest prefix. A shorter one takes less.
        prefixes = Amount("n", (longest_prefix(self.shape.d) + 4) * self.rows, per=self.rows)
        layout = Layout(("lead", self.prefix_dot, self.width), {"point_leads": prefixes})
        return Recipe("project", launches, layout, scratch, shared=self.layout)


def candidates(shape: Shape, target: Target) -> Iterator[Project]:
    for plain in filters.candidates(8, shape, target):
        own = {field.name: getattr(plain, field.name) for field in fields(plain)}
        yield replace(Project(**own), components=LONGEST_PREFIX)


def suits(shape: Shape, target: Target) -> bool:
    return shape.d >= FEWEST_PREFIX_DIMENSIONS and native_dot(target.instructions(), 8) is not None


def estimates(work: Workload) -> Iterator[Estimate]:
    n, d, k = work.n, work.shape.d, work.shape.k
    yield Estimate(_choosing_seconds(d, PREFIX_STEP), work.on_cores(work.q * (0.1 * n + 3000)))
    # Finding the components takes time, so they must promise a clear gain.
    likely = max(PREFIX_STEP, int(d * likely_prefix(work.data().flatness())))
    preparing, searching, _ = _cost(work, likely, 0.02, k, 0)
    yield Estimate(1.1 * preparing + _choosing_seconds(d, likely), 1.1 * searching)

    work = work.fitted()
    variant: Project = work.variant()
    prefix, passing = work.data().prefix(variant.prefix_dot, k)
    yield _cost(work, prefix, passing, k, 0)
    survivors, lost = work.data().survivors(variant.dot, k, variant.most_survivors(n))
    reason = f"{prefix - 1} principal components leave about {passing:.1%} of the points"
    yield _cost(work, prefix, passing, survivors, lost)._replace(reason=reason)


def _choosing_seconds(d: int, prefix: int) -> float:
    """The time that the host takes to find the directions, if the prefix is about this long."""
    sought = SHORT_PREFIX if may_be_short(prefix, d) else max(longest_prefix(d), SHORT_PREFIX)
    return 2e-3 + 6e-5 * d * math.pow(sought / SHORT_PREFIX, 1.25)


def _cost(work: Workload, prefix: int, passing: float, survivors: float, lost: float) -> Estimate:
    variant: Project = work.variant()
    n, q, d = work.n, work.q, work.shape.d
    pair = variant.prefix_dot.pair_nanoseconds(prefix / 4 + 4)
    pair += passing * variant.dot.check_nanoseconds(variant.words)
    preparing, searching, _ = filters.cost(work, pair, survivors, lost)
    projecting = 100 + d * (0.3 + 0.17 * prefix / variant.width)
    blocks = max(
        ceil_div(q, variant.queries_per_item), min(work.cores, ceil_div(q, variant.query_panel))
    )
    gathering = blocks * n * (5 + 0.25 * variant.words)
    return Estimate(
        preparing + _choosing_seconds(d, PREFIX_STEP) + work.on_cores(n * projecting),
        searching + work.on_cores(q * projecting + gathering),
    )


KERNELS = [
    Kernel(
        "project", "cpu", "filter8 after a test of a PCA prefix", candidates, estimates,
        suits, euclidean_only=True, has_general_tier=True,
    )
]  # fmt: skip
