"""The base class of the metrics, and the lengths that they all measure.

Kernels know only the Minkowski formulas, and two on bits. A metric converts the user's rows to
coordinates that one formula can measure. The formula gives a *value*, such as a sum of squares. Its
root is a *length*, which the metric converts to the *distance* that users see.
docs/architecture.md shows how to add a metric.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from codegen.power import INFINITY, LARGEST_PLAIN, ONE, Power
from codegen.shape import EUCLIDEAN, BitFormula, Formula
from knn.arrays import Distances, Doubles, Floats, Longs, RowSource, Values, to_24_bits, widened
from knn.errors import InputError

# In this few dimensions, distances often differ by less than their rounding. Asking for one extra
# neighbour then usually shows a gap after the k-th, which saves a second search.
CROWDED_DIMENSIONS = 4
UNDERFLOWING_LENGTH = 2.0**-480  # below which squares lose digits in float64


class NormBucket(ABC):
    """A set of points that have their own conversion for the kernels, such as a norm bucket.

    The formula's values mean something different in each bucket. So they are turned into *scores*,
    which compare across buckets: signed 32-bit numbers that replace the values in the keys.
    """

    rank: float  # buckets are searched in this order, after the points that are in none

    @abstractmethod
    def convert(self, rows: Values) -> Values:
        """Converts the bucket's points to the coordinates that kernels measure."""

    @abstractmethod
    def scores(self, values: Floats) -> Longs:
        """Converts the formula's values to scores."""

    @abstractmethod
    def limits(self, scores: Longs) -> Floats:
        """Returns an upper bound on the values with each score, or -1 if no point can have it."""


class Part(NamedTuple):
    """One of the parts into which a metric divides the points."""

    rows: Longs | None = None  # None means all of them
    bucket: NormBucket | None = None
    # For each row, the terms with which kernels can convert it on the fly: a factor, and perhaps an
    # offset and a last coordinate. With terms, no converted copy of the points is kept.
    terms: Values | None = None


class Metric:
    """A way to measure how near two rows are. The defaults are those of the Euclidean metric."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()  # other names, which only the estimators accept
    power = EUCLIDEAN  # the Minkowski power of the converted rows, unless they are bits
    p: float | None = None  # as the user gave it
    is_distance = True  # if not, it is a similarity: larger is nearer, and there is no radius
    is_scaled = True  # whether very large or small coordinates are centred and scaled
    sensitivity = 1  # a distance's relative error, over that of its length
    has_terms = False  # whether its parts usually have `terms`
    bookkeeping_bytes = 0  # the peak memory that `parts` takes for each point
    roundings = 1  # how often a row is rounded to float32 before kernels see it
    longest = math.inf  # the longest length for which float32 is precise enough
    zero_score: int | None = None  # the score of a zero row with any row, if that is fixed
    takes_bits = False  # whether its rows are bits, and not numbers
    takes_box = False  # whether it works in a periodic box
    takes_places = False  # whether the commands read degrees, and write kilometres
    screen = ""  # the bound with which templates/cpu/screen.mako narrows a search down, if any
    note = ""  # for a reader of `--emit`: what the host does around the kernel

    @property
    def formula(self) -> Formula:
        """What the kernels measure."""
        return self.power

    def __init__(self, p: float | None = None) -> None:
        if p is not None:
            raise InputError(f"p belongs to the metric minkowski, not to {self.name}")

    @property
    def converts(self) -> bool:
        return type(self).convert is not Metric.convert

    @property
    def nowhere(self) -> float:
        """The distance that is reported where a query has no neighbour."""
        return math.inf if self.is_distance else -math.inf

    def check(self, rows: RowSource, what: str) -> None:
        """Refuses rows that are finite but have no meaning under this metric."""

    def check_argument(self, rows: RowSource, what: str) -> None:
        """Does `check`, and also refuses rows from a Python caller that are in the wrong unit.

        The commands skip this since they convert units, and so does loading, which must not fail.
        """
        self.check(rows, what)

    def columns(self, d: int) -> int:
        """Returns the number of coordinates that `convert` makes of d values."""
        return d

    def convert(self, rows: Values) -> Values:
        """Converts rows to the coordinates that the formula measures, in full precision."""
        return widened(rows)

    def convert_roughly(self, rows: Values) -> Values:
        """Converts rows exactly as kernels do, apart from the final rounding to float32."""
        return self.convert(rows)

    def measures(self, points: RowSource) -> Doubles:
        """Takes the measures that `parts` needs of each point. A saved index keeps them."""
        return np.empty((len(points), 0))

    def parts(self, points: RowSource, measures: Doubles) -> list[Part]:
        """Divides the points. The same measures must give the same parts on every processor."""
        return [Part()]

    def width(self, d: int, k: int, is_rounded: bool) -> int:
        """Returns how many candidates to ask the kernels for at first, in a search for k."""
        return k + 1 if is_rounded and self.columns(d) <= CROWDED_DIMENSIONS else k

    def as_distances(self, lengths: Any) -> Any:
        """Converts the formula's lengths to this metric's distances. It must be increasing."""
        return lengths

    def as_lengths(self, distances: Doubles) -> Doubles:
        """Converts distances to lengths: the inverse of `as_distances`."""
        return distances

    def distances(self, values: Floats, exponent: int) -> Distances:
        """Converts the formula's values to distances, for points scaled by 2^exponent."""
        return to_24_bits(self.as_distances(lengths_of(values, self.power, exponent)))

    def exact(self, points: Values, queries: Values) -> Doubles:
        """Computes in float64 the length from each original point to its converted query."""
        differences = self.convert(points) - queries
        return norms(differences.astype(np.float64, copy=False), self.power)


def lengths_of(values: Floats, power: float, exponent: int) -> Doubles:
    """Converts the formula's values to lengths, for points that were scaled by 2^exponent."""
    if power in (1, math.inf):
        roots = values.astype(np.float64)
    elif power == EUCLIDEAN:
        roots = np.sqrt(values, dtype=np.float64)
    else:
        roots = _roots(values, Power(power))
    with np.errstate(under="ignore"):
        return np.ldexp(roots, -exponent) if exponent else roots


def values_for(lengths: Doubles, power: Formula, exponent: int) -> Floats:
    """Converts lengths to the formula's values: the inverse of `lengths_of`, within a few bits."""
    with np.errstate(all="ignore"):
        if isinstance(power, BitFormula):
            return lengths.astype(np.float32)
        lengths, form = np.ldexp(lengths, exponent), Power(power)
        if not form.wide:
            return (lengths if power == math.inf else lengths**power).astype(np.float32)
        binade, rest = np.divmod(np.log2(lengths).clip(-200, 200) * power, 1)
    bits = ONE + (binade + np.exp2(rest) - 1) * (1 << form.mantissa_bits)
    return np.asarray(bits.clip(0, INFINITY).astype(np.int32).view(np.float32))


def norms(rows: Doubles, power: float = EUCLIDEAN) -> Doubles:
    """Returns the norm of each row, without underflow however small it is."""
    if power != EUCLIDEAN:
        return _scaled_norms(rows, power)
    with np.errstate(under="ignore"):
        lengths: Doubles = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        small = np.flatnonzero(lengths < UNDERFLOWING_LENGTH)
        if (tiny := rows.take(small, axis=0)).any():
            lengths[small] = _scaled_norms(tiny, power)
    return lengths


def is_ordinary(lengths: Any) -> Any:
    """Whether a length is moderate enough for float32 to hold its reciprocal safely."""
    return (lengths > 2.0**-60) & (lengths < 2.0**60)


def _scaled_norms(rows: Doubles, power: float) -> Doubles:
    sizes = np.abs(rows)
    if power in (1, math.inf):
        return np.asarray(sizes.sum(axis=1) if power == 1 else sizes.max(axis=1))
    unit = np.maximum(sizes.max(axis=1), math.ulp(0))
    if power <= LARGEST_PLAIN:  # dividing by a power of two keeps ties
        unit = np.ldexp(1.0, np.frexp(unit)[1])
    with np.errstate(under="ignore"):
        return np.asarray(((sizes / unit[:, None]) ** power).sum(axis=1) ** (1 / power) * unit)


def _roots(values: Floats, power: Power) -> Doubles:
    if not power.wide:
        return np.asarray(values.astype(np.float64) ** (1 / power.p))
    unit = 1 << power.mantissa_bits
    binade, mantissa = np.divmod(values.view(np.int32) - ONE, unit)
    roots = np.exp2((binade + np.log2(1 + mantissa / unit)) / power.p)
    return np.where((values == 0) | ~np.isfinite(values), values, roots)
