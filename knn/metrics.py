"""The metrics: the power that each asks of the kernels, and what the host does around them."""

import math
from numbers import Real

import numpy as np

from codegen.power import INFINITY, LARGEST_FINITE, ONE, Power
from codegen.shape import EUCLIDEAN
from knn.arrays import Doubles, Floats, converted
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

    def prepared(self, rows: Floats) -> Floats:
        """Points or queries as the kernels take them."""
        return converted(rows, _unit_rows) if self.name == "cosine" else rows

    def distances(self, values: Floats, exponent: int) -> Floats:
        """The distances for the formula's values, on points that were scaled by 2^exponent."""
        power = self.power
        if self.name == "cosine":
            distances, exponent = values, 2 * exponent + 1
        elif power == EUCLIDEAN:
            distances = np.sqrt(values)
        elif power in (1, math.inf):
            distances = values
        else:
            distances = _roots(values, Power(power))
        if not exponent:
            return distances
        with np.errstate(over="ignore", under="ignore"):
            return np.ldexp(distances, -exponent)

    def limits(self, radii: Floats, exponent: int) -> Floats:
        """The largest value of the formula whose distance is within each radius.

        `distances` never falls as the value grows, so the value is found bit by bit.
        """
        bits = np.zeros(radii.shape, np.int32)
        for place in reversed(range(31)):
            trial = np.minimum(bits | 1 << place, INFINITY)
            bits = np.where(self.distances(trial.view(np.float32), exponent) <= radii, trial, bits)
        return bits.view(np.float32)


def _roots(values: Floats, power: Power) -> Floats:
    roots: Doubles
    if power.wide:
        unit = 1 << power.mantissa_bits
        binade, mantissa = np.divmod(values.view(np.int32) - ONE, unit)
        roots = np.exp2((binade + np.log2(1 + mantissa / unit)) / power.p)
        roots = np.where((values == 0) | np.isinf(values), values, roots)
    else:
        roots = values.astype(np.float64) ** (1 / power.p)
    with np.errstate(over="ignore", under="ignore"):
        return roots.astype(np.float32)


def _unit_rows(rows: Floats) -> Doubles:
    """Rows divided by their length in float64. A zero row stays zero."""
    precise = rows.astype(np.float64)
    lengths = np.sqrt(np.square(precise).sum(axis=1, keepdims=True))
    return precise / np.where(lengths > 0, lengths, 1)
