"""The metrics: the power that each asks of the kernels, and what the host does around them."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np

from codegen.power import LARGEST_FINITE, LARGEST_PLAIN, ONE, Power
from codegen.shape import EUCLIDEAN
from knn.arrays import Distances, Doubles, Floats, Values
from knn.errors import InputError

POWERS = {
    "euclidean": EUCLIDEAN,
    "manhattan": 1.0,
    "chebyshev": math.inf,
    "minkowski": EUCLIDEAN,  # unless p is given
    "cosine": EUCLIDEAN,
}


class Metric:
    def __init__(self, name: str = "euclidean", p: float | None = None) -> None:
        if not isinstance(name, str) or name not in POWERS:
            raise InputError(f"there is no metric {name!r}; choose from {', '.join(POWERS)}")
        if p is not None:
            if name != "minkowski":
                raise InputError(f"p belongs to the metric minkowski, not to {name}")
            if not isinstance(p, Real) or not (1 <= float(p) <= LARGEST_FINITE or p == math.inf):
                raise InputError(f"p must be between 1 and {LARGEST_FINITE:,}, or inf, not {p!r}")
        self.name = name
        self.p: float | None = p
        self.power = POWERS[name] if p is None else float(p)  # that its kernels are generated for
        # From the user's values to the coordinates that kernels measure, unless those are the same.
        self.convert: Callable[[Values], Doubles] | None = unit_rows if name == "cosine" else None

    def distances(self, values: Floats, exponent: int) -> Distances:
        """The distances for the formula's values, on points that were scaled by 2^exponent."""
        if exponent or self.power not in (1, EUCLIDEAN, math.inf):
            return to_24_bits(self.as_distances(self.lengths(values, exponent)))
        if self.name == "cosine":
            return values * np.float32(0.5)
        return np.sqrt(values) if self.power == EUCLIDEAN else values

    def lengths(self, values: Floats, exponent: int) -> Doubles:
        """The same before rounding, and under the cosine metric as chords of the unit sphere."""
        if self.power in (1, math.inf):
            roots = values.astype(np.float64)
        elif self.power == EUCLIDEAN:
            roots = np.sqrt(values, dtype=np.float64)
        else:
            roots = _roots(values, Power(self.power))
        with np.errstate(under="ignore"):
            return np.ldexp(roots, -exponent) if exponent else roots

    def as_distances(self, lengths: Doubles) -> Doubles:
        return lengths * lengths / 2 if self.name == "cosine" else lengths

    def norms(self, rows: Doubles) -> Doubles:
        """The length of each row, in float64, however small it is."""
        if self.power != EUCLIDEAN:
            return _norms(rows, self.power)
        with np.errstate(under="ignore"):
            lengths: Doubles = np.sqrt(np.einsum("ij,ij->i", rows, rows))
            small = np.flatnonzero(lengths < 2.0**-480)
            if (tiny := rows.take(small, axis=0)).any():
                lengths[small] = _norms(tiny, self.power)
        return lengths


def to_24_bits(values: Doubles) -> Doubles:
    """Rounds as float32 does, but keeps the range of float64."""
    mantissas, exponents = np.frexp(values)
    with np.errstate(all="ignore"):
        return np.asarray(np.ldexp(mantissas.astype(np.float32), exponents, dtype=np.float64))


def unit_rows(rows: Values) -> Doubles:
    """Rows divided by their length in float64. A zero row stays zero."""
    precise = rows.astype(np.float64)
    with np.errstate(under="ignore"):
        lengths = np.sqrt(np.square(precise).sum(axis=1))
        if len(small := np.flatnonzero(lengths < 2.0**-480)):
            precise[small] *= 2.0**600
            lengths[small] = np.sqrt(np.square(precise[small]).sum(axis=1))
        return np.asarray(precise / np.where(lengths > 0, lengths, 1)[:, None])


def _norms(rows: Doubles, power: float) -> Doubles:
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
    return np.where((values == 0) | np.isinf(values), values, roots)
