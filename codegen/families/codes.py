"""What the filters of a CPU and of a GPU have in common: codes, and the kernel that makes them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from codegen.cost import Estimate, Workload
from codegen.dots import Dot, portable_dot
from codegen.family import Family
from codegen.recipe import Amount, Launch, Layout
from codegen.shape import ceil_div, round_up

SUMMARY_BYTES = 12  # of how a vector became codes


@dataclass(frozen=True)
class Coded(Family):
    """A kernel that compares codes. Its program also holds `encode`, which makes them."""

    dot: Dot
    components: int  # features of a projected vector, its residual norm included; 0 for none
    width: int  # floats in a vector

    @property
    def features(self) -> int:
        """The numbers of a vector that are coded."""
        return self.components or self.shape.d

    @property
    def words(self) -> int:
        """Of a coded vector. Features are coded four at a time, and a lead has a word."""
        return ceil_div(self.features, 4) * 4 // self.dot.per_word + (self.components > 0)

    @property
    def sketched(self) -> bool:
        """Whether a candidate is checked against a byte per coordinate before it is measured."""
        return self.sketched_from is not None and self.shape.d >= self.sketched_from

    @property
    def may_sketch(self) -> bool:
        """Whether the source needs sketches. A general one does if any d would."""
        return self.sketched_from is not None and (self.shape.general or self.sketched)

    @property
    def sketched_from(self) -> int | None:
        """The fewest dimensions in which that is so."""
        return None

    def most_survivors(self, n: int) -> int:
        """For a query with more, brute force is cheaper."""
        return min(1024 + 2 * self.shape.k + n // (3 if self.sketched else 16), 2**31 - 1)

    @property
    def encoded_together(self) -> int:
        """Vectors that a work-item of `encode` takes."""
        return 6 if self.components else 16

    @property
    def sketch_dot(self) -> Dot:
        is_bytes = self.dot.bits == 8
        return self.dot._replace(sum_bits=32) if is_bytes else portable_dot(8, self.dot.width)

    def sketches(self, name: str, count: str) -> dict[str, Amount]:
        """The buffer of some vectors' sketches, if there are any."""
        size = 16 + round_up(self.shape.d, 4 * self.dot.width)
        return {name: Amount(count, size)} if self.sketched else {}

    def encode(self, group: int) -> Launch:
        arguments = """vectors rows first last group are_queries centre scale shift basis
            codes summaries"""
        groups = [Amount("last - first", per=self.encoded_together * group)]
        return Launch(self, "encode", self.arguments(arguments), group, groups)

    @property
    def sketching(self) -> list[Launch]:
        """The launch that makes the sketches, if there are any."""
        arguments = self.arguments("vectors last are_queries centre sketches")
        count = Amount("last", per=self.encoded_together)
        return [Launch(self, "sketch", arguments, 1, [count])] * self.sketched

    def codes(self, count: str, interleaved: int) -> Amount:
        """The bytes of some vectors' codes, with a word more for each one's norm."""
        return Amount(count, 4 * (self.words + 1) * interleaved, per=interleaved)

    @property
    def layout(self) -> Layout:
        buffers = {
            "point_codes": self.codes("n", self.point_panel),
            "rows": Amount("n", 4),  # the point at each place of the codes
            "point_summaries": Amount("n", SUMMARY_BYTES),  # only while they are made
            **self.sketches("sketches", "n"),
        }
        return Layout((self.dot, self.components, self.width), buffers)

    @property
    def query_buffers(self) -> dict[str, Amount]:
        return {
            "query_codes": self.codes("q", self.query_panel),
            "summaries": Amount("q", SUMMARY_BYTES),
            **self.sketches("query_sketches", "q"),
        }


def coding_seconds(variant: Coded) -> float:
    """The host's work to choose a filter's codes."""
    return 5e-4 + variant.shape.d * (5e-5 if variant.components else 5e-6)


def closer_estimates(
    cost: Callable[[Workload, float, float], Estimate], work: Workload
) -> Iterator[Estimate]:
    """`cost` is given a query's survivors, and the share of the queries that the bound fails."""
    variant, k = work.variant(), work.shape.k
    likely: float = k
    if variant.components:  # a projection shortens distances by a share, and so widens the ball
        widening = 1.05 + 13 * work.data().unexplained / variant.components**0.5
        likely = min(likely * widening ** min(work.data().dimension, 99), work.n)
    # Trying the codes on the sample takes time too, so a filter must promise a clear gain.
    preparing, searching, _ = cost(work, likely, 0)
    yield Estimate(1.1 * (preparing + 2 * coding_seconds(variant)), 1.1 * searching)

    most = variant.most_survivors(work.n)
    survivors, lost = work.data().survivors(variant.dot, variant.components, k, most)
    reason = f"its bound leaves about {survivors:,.0f} of the {work.n:,} points"
    yield cost(work, survivors, lost)._replace(reason=reason)
