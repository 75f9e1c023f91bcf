"""What all filters share: codes, which are quantised vectors, and the kernel that makes them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from codegen.cost import Estimate, Workload
from codegen.dots import Dot
from codegen.family import Family
from codegen.recipe import Amount, Launch, Layout
from codegen.shape import Storage, ceil_div

SUMMARY_BYTES = 12  # the size of the struct Summary, which has a vector's rounding error
LARGEST_TILE = 64  # points; the last tile of a CPU's kernel may overhang the codes
FEWEST_COARSE_DIMENSIONS = 64  # in fewer, 16-bit sums leave the codes fine enough


@dataclass(frozen=True)
class Coded(Family):
    """A kernel that compares codes. Its program also holds `encode`, which makes them."""

    reads_any_storage = True

    dot: Dot
    components: int  # the most features of a PCA prefix, or 0 for none
    width: int  # floats in a vector

    @property
    def words(self) -> int:
        """The 32-bit words in a vector's codes. Coordinates are coded four at a time."""
        return ceil_div(self.shape.d, 4) * 4 // self.dot.per_word

    @property
    def encoded_together(self) -> int:
        """The number of vectors that a work-item of `encode` takes."""
        return 64

    def most_survivors(self, n: int) -> int:
        """The number of a query's candidates beyond which brute force is cheaper."""
        return min(1024 + 2 * self.shape.k + n // 16, 2**31 - 1)

    def fitted(self, storage: Storage, fit_dot: Callable[[Dot], Dot]) -> Family:
        variant = replace(self, dot=fit_dot(self.dot)) if self._may_widen else self
        return Family.fitted(variant, storage, fit_dot)

    @property
    def layouts(self) -> list[Layout]:
        others = [replace(self, dot=self.dot.widened)] if self._may_widen else []
        return [variant.recipe.layout for variant in (self, *others)]

    def encode(self, group: int) -> Launch:
        arguments = f"""{self.points_or_floats("vectors")} rows first last group are_queries
            centre scale shift codes summaries"""
        groups = [Amount("last - first", per=self.encoded_together * group)]
        return Launch(self, "encode", self.arguments(arguments), group, groups)

    def codes(self, count: str, interleaved: int) -> Amount:
        """The bytes of some vectors' codes, with a word more for each one's norm."""
        return Amount(count, 4 * (self.words + 1) * interleaved, per=interleaved)

    @property
    def layout(self) -> Layout:
        codes = self.codes("n", self.point_panel)
        buffers = {
            "point_codes": codes._replace(plus=4 * (self.words + 1) * LARGEST_TILE),
            "rows": Amount("n", 4),  # the point at each place of the codes
            "point_summaries": Amount("n", SUMMARY_BYTES),  # only while they are made
        }
        return Layout((self.dot, self.width), buffers)

    @property
    def query_buffers(self) -> dict[str, Amount]:
        return {
            "query_codes": self.codes("q", self.query_panel),
            "summaries": Amount("q", SUMMARY_BYTES),
        }

    @property
    def _may_widen(self) -> bool:
        return self.dot.sum_bits == 16 and self.shape.d >= FEWEST_COARSE_DIMENSIONS


def coding_seconds(work: Workload) -> float:
    """The time that the host takes to choose how a filter quantises the points."""
    return 5e-4 + work.shape.d * 5e-6


def encoding_nanoseconds(work: Workload) -> float:
    """The time that it takes to quantise one vector."""
    return 30 + work.shape.d * (0.6 if work.variant().dot.bits == 8 else 2.5)


def closer_estimates(
    cost: Callable[[Workload, float, float], Estimate], work: Workload
) -> Iterator[Estimate]:
    """Yields a filter's estimates, first without the sample and then with it.

    `cost` takes a query's survivors, and the share of the queries that the bound does not help.
    """
    # Trying the codes on the sample takes time too, so a filter must promise a clear gain.
    preparing, searching, _ = cost(work, work.shape.k, 0)
    yield Estimate(1.1 * (preparing + 2 * coding_seconds(work)), 1.1 * searching)

    work = work.fitted()
    most = work.variant().most_survivors(work.n)
    survivors, lost = work.data().survivors(work.variant().dot, work.shape.k, most)
    reason = f"its bound leaves about {survivors:,.0f} of the {work.n:,} points"
    yield cost(work, survivors, lost)._replace(reason=reason)
