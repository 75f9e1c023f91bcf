"""The metrics: the power that each asks of the kernels, and what the host does around them."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from codegen.power import INFINITY, LARGEST_FINITE, ONE, Power
from codegen.shape import EUCLIDEAN
from knn.arrays import CHECKED_AT_ONCE, Floats, aligned_empty
from knn.errors import InputError

POWERS = {
    "euclidean": EUCLIDEAN,
    "manhattan": 1.0,
    "chebyshev": math.inf,
    "minkowski": EUCLIDEAN,  # unless p is given
    "cosine": EUCLIDEAN,
}


def power_for(metric: str, p: float | None = None) -> float:
    """The power that the kernels of a metric are generated for."""
    if not isinstance(metric, str) or metric not in POWERS:
        raise InputError(f"there is no metric {metric!r}; choose from {', '.join(POWERS)}")
    if p is None:
        return POWERS[metric]
    if metric != "minkowski":
        raise InputError(f"p belongs to the metric minkowski, not to {metric}")
    if not isinstance(p, Real) or not (1 <= float(p) <= LARGEST_FINITE or p == math.inf):
        raise InputError(f"p must be between 1 and {LARGEST_FINITE:,}, or inf, not {p!r}")
    return float(p)


@dataclass(frozen=True)
class Metric:
    name: str = "euclidean"
    p: float | None = None

    def __post_init__(self) -> None:
        power_for(self.name, self.p)

    @property
    def power(self) -> float:
        return power_for(self.name, self.p)

    def prepared(self, rows: Floats) -> Floats:
        """Points or queries as the kernels take them."""
        return _unit_rows(rows) if self.name == "cosine" else rows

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
    roots: NDArray[np.float64]
    if power.wide:
        unit = 1 << power.mantissa_bits
        binade, mantissa = np.divmod(values.view(np.int32) - ONE, unit)
        roots = np.exp2((binade + np.log2(1 + mantissa / unit)) / power.p)
        roots = np.where((values == 0) | np.isinf(values), values, roots)
    else:
        roots = values.astype(np.float64) ** (1 / power.p)
    with np.errstate(over="ignore", under="ignore"):
        return roots.astype(np.float32)


def _unit_rows(rows: Floats) -> Floats:
    """Rows divided by their length in float64. A zero row stays zero."""
    units = aligned_empty(rows.shape, np.float32)
    step = max(1, CHECKED_AT_ONCE // rows.shape[1])
    for start in range(0, len(rows), step):
        part = rows[start : start + step].astype(np.float64)
        lengths = np.sqrt(np.square(part).sum(axis=1, keepdims=True))
        units[start : start + step] = part / np.where(lengths > 0, lengths, 1)
    return units
