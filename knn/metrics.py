"""The metrics: the power that each asks of the kernels, and what the host does around them."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from codegen.power import INFINITY, LARGEST_FINITE, LARGEST_PLAIN, ONE, Power
from codegen.shape import EUCLIDEAN
from knn.arrays import Distances, Doubles, Floats, RowSource, Values, pieces
from knn.errors import InputError

POWERS = {
    "euclidean": EUCLIDEAN,
    "manhattan": 1.0,
    "chebyshev": math.inf,
    "minkowski": EUCLIDEAN,  # unless p is given
    "cosine": EUCLIDEAN,  # between unit vectors
    "haversine": EUCLIDEAN,  # between places on the unit sphere
    "inner_product": EUCLIDEAN,  # in one dimension more: see knn.search.products
}
POLE = float(np.float32(math.pi / 2))  # a little above the double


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
        self.convert: Callable[[Values], Doubles] | None = CONVERSIONS.get(name)

    def columns(self, d: int) -> int:
        """The coordinates that `convert` makes of d values."""
        return 3 if self.name == "haversine" else d

    def check(self, rows: RowSource, what: str) -> None:
        """Refuses finite values that this metric has no meaning for."""
        if self.name != "haversine":
            return
        if (d := rows.shape[1]) != 2:
            raise InputError(f"{what} must have 2 columns, latitude and longitude, not {d}")
        for piece in pieces(d, 0, len(rows)):
            if (wrong := np.abs(latitudes := rows[piece][:, 0]) > POLE).any():
                holds = f"row {piece.start + wrong.argmax()} has the latitude {latitudes[wrong][0]}"
                raise InputError(f"{what}: {holds}; give latitude and then longitude, in radians")

    def distances(self, values: Floats, exponent: int) -> Distances:
        """The distances for the formula's values, on points that were scaled by 2^exponent."""
        if exponent or self.power not in (1, EUCLIDEAN, math.inf) or self.name == "haversine":
            return to_24_bits(self.as_distances(self.lengths(values, exponent)))
        if self.name == "cosine":
            return values * np.float32(0.5)
        return np.sqrt(values) if self.power == EUCLIDEAN else values

    def lengths(self, values: Floats, exponent: int) -> Doubles:
        """The same before rounding, and for angles and cosines as chords of the unit sphere."""
        if self.power in (1, math.inf):
            roots = values.astype(np.float64)
        elif self.power == EUCLIDEAN:
            roots = np.sqrt(values, dtype=np.float64)
        else:
            roots = _roots(values, Power(self.power))
        with np.errstate(under="ignore"):
            return np.ldexp(roots, -exponent) if exponent else roots

    def values(self, lengths: Doubles, exponent: int) -> Floats:
        """The formula's values for these lengths, to within a few bits. It undoes `lengths`."""
        with np.errstate(all="ignore"):
            lengths, power = np.ldexp(lengths, exponent), Power(self.power)
            if not power.wide:
                return (lengths if self.power == math.inf else lengths**self.power).astype(
                    np.float32
                )
            binade, rest = np.divmod(np.log2(lengths).clip(-200, 200) * self.power, 1)
        bits = ONE + (binade + np.exp2(rest) - 1) * (1 << power.mantissa_bits)
        return np.asarray(bits.clip(0, INFINITY).astype(np.int32).view(np.float32))

    def as_distances(self, lengths: Any) -> Any:
        if self.name == "haversine":
            return 2 * np.arcsin(np.minimum(lengths / 2, 1))
        return lengths * lengths / 2 if self.name == "cosine" else lengths

    def as_lengths(self, distances: Doubles) -> Doubles:
        if self.name == "haversine":
            return 2 * np.sin(np.minimum(distances, math.pi) / 2)
        return np.sqrt(2 * np.minimum(distances, 4)) if self.name == "cosine" else distances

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


def on_the_sphere(places: Values) -> Doubles:
    """Latitudes and longitudes in radians as unit vectors, whose chords grow with the angle."""
    latitudes, longitudes = places.T.astype(np.float64, order="C")
    rings = np.cos(latitudes)
    return np.column_stack(
        [rings * np.cos(longitudes), rings * np.sin(longitudes), np.sin(latitudes)]
    )


CONVERSIONS = {"cosine": unit_rows, "haversine": on_the_sphere}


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
    return np.where((values == 0) | ~np.isfinite(values), values, roots)
