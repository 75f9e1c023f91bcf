"""Exact search in plain NumPy: the reference for every kernel, and the fallback for no device."""

import math
from collections.abc import Callable

import numpy as np

from codegen.power import INFINITY, NEGLIGIBLE_BINADES, ONE, Power
from codegen.shape import EUCLIDEAN, JACCARD, BitFormula, Formula, Shape
from knn.arrays import Flags, Floats, Keys, Longs, RowSource, Values
from knn.runtime.keys import HIGHEST_ROW, NO_NEIGHBOUR, merge, pack

PAIRS_AT_ONCE = 1 << 14  # so that the temporary arrays stay in cache
ONES = np.array([byte.bit_count() for byte in range(256)], np.uint8)


def add_product(s: Floats, a: Floats, b: Floats) -> Floats:
    """Computes fma(a, b, s) in float32, where neither the product nor s is negative.

    The product is exact in float64. The sum is rounded to odd there, which keeps enough of
    it for the second rounding, to float32, to give what a single rounding would.
    """
    product, addend = np.multiply(a, b, dtype=np.float64), s.astype(np.float64)
    total = product + addend
    error = np.minimum(product, addend) - (total - np.maximum(product, addend))  # exact
    bits = total.view(np.int64)
    bits -= error < 0  # towards zero, and then to odd
    bits |= np.abs(error) > 0
    return total.astype(np.float32)


def accumulate(s: Floats, t: Floats, p: float) -> Floats:
    """Adds one coordinate's difference t to the running value s, for the Minkowski power p."""
    if p == EUCLIDEAN:
        return add_product(s, t, t)
    t = np.abs(t)
    if p == 1:
        return s + t
    if p == math.inf:
        return np.maximum(s, t)
    power = Power(p)
    if power.wide:
        return _wide_sum(s, _wide_term(t, power), power)
    first = math.prod([t] * power.plain_steps, start=t)
    return add_product(s, first, t ** np.float32(power.fraction) if power.fraction else t)


def _wide_term(t: Floats, power: Power) -> Longs:
    """Computes t^p as a wide float, whose exponent has more bits. See codegen/power.py."""
    m, exponent = np.frexp(t)
    w, e = m, exponent.astype(np.int64)
    for digit in f"{power.whole:b}"[1:]:
        w, e = w * w, 2 * e
        if digit == "1":
            w, e = w * m, e + exponent
        w, carry = np.frexp(w)
        e += carry
    if power.fraction:
        w = w * t ** np.float32(power.fraction)
    term = ONE + (e << power.mantissa_bits) + _narrowed(w, power)
    return np.select([t < np.finfo(np.float32).smallest_normal, np.isinf(t)], [0, INFINITY], term)


def _wide_sum(s: Floats, term: Longs, power: Power) -> Floats:
    high, low = np.maximum(s.view(np.int32), term), np.minimum(s.view(np.int32), term)
    base = high >> power.mantissa_bits << power.mantissa_bits
    parts = np.maximum([high - base, low - base], -NEGLIGIBLE_BINADES << power.mantissa_bits)
    larger, smaller = (ONE + (parts << power.shift)).astype(np.int32).view(np.float32)
    total: Longs = np.where(low == 0, high, base + _narrowed(larger + smaller, power))
    return total.clip(max=INFINITY).astype(np.int32).view(np.float32)


def _narrowed(w: Floats, power: Power) -> Longs:
    """Rounds w to a wide float, with halves going up, and subtracts the bits of 1.0."""
    return (w.view(np.int32).astype(np.int64) - ONE + (1 << power.shift - 1)) >> power.shift


def _of_bits(queries: Values, points: Values, formula: BitFormula) -> Floats:
    def ones(combine: np.ufunc) -> Floats:
        words = (
            combine(queries[..., j, None], points[..., j, None]) for j in range(points.shape[-1])
        )
        return np.asarray(sum(ONES[word.view(np.uint8)].sum(-1, np.float32) for word in words))

    differing = ones(np.bitwise_xor)
    if formula == JACCARD:
        differing /= np.maximum(ones(np.bitwise_or), 1)
    return differing


def formula(queries: Floats, points: Floats, power: Formula) -> Floats:
    """Computes the distance formula for each pair. The arrays broadcast, but for the last axis."""
    if isinstance(power, BitFormula):
        return _of_bits(queries.view(np.uint32), points.view(np.uint32), power)
    s = np.zeros(np.broadcast_shapes(queries.shape, points.shape)[:-1], np.float32)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        for j in range(points.shape[-1]):
            s = accumulate(s, queries[..., j] - points[..., j], power)
    return s


def search(
    points: RowSource,
    queries: Floats,
    shape: Shape,
    on_progress: Callable[[float], object] = float,
    upper_bounds: Keys | None = None,
    allowed: Flags | None = None,
) -> Keys:
    """Finds each query's k nearest points. knn.plan.batch.Batch describes the arguments."""
    n, span = len(points), min(len(points), max(PAIRS_AT_ONCE, shape.k))
    step = max(1, PAIRS_AT_ONCE // span)

    def among(begin: int) -> Keys:
        some = points[begin : begin + span]
        rows = begin + np.arange(len(some))
        keys = np.empty((len(queries), min(shape.k, len(some))), np.int64)
        for first in range(0, len(queries), step):
            every = pack(formula(queries[first : first + step, None], some, shape.power), rows)
            if allowed is not None:
                every[:, ~allowed[rows]] = NO_NEIGHBOUR
            keys[first : first + step] = merge([every], shape.k)
            on_progress(every.size / n)
        return keys

    keys = among(0)
    for begin in range(span, n, span):
        keys = merge([keys, among(begin)], shape.k)
    if upper_bounds is not None:
        keys[keys > upper_bounds[:, None] | HIGHEST_ROW] = NO_NEIGHBOUR
    return keys


def count(
    points: RowSource,
    queries: Floats,
    shape: Shape,
    on_progress: Callable[[float], object],
    upper_bounds: Keys | None,
    allowed: Flags | None,
) -> Keys:
    """Counts the allowed points within each query's upper bound, and returns one column."""
    assert upper_bounds is not None
    counts, step = np.zeros((len(queries), 1), np.int64), max(1, PAIRS_AT_ONCE // len(queries))
    for begin in range(0, len(points), step):
        values = formula(queries[:, None], points[begin : begin + step], shape.power)
        is_within = values.view(np.int32) <= upper_bounds[:, None] >> 32
        flags = True if allowed is None else allowed[begin : begin + step]
        counts += is_within.sum(axis=1, keepdims=True, where=flags)
        on_progress(values.size / len(points))
    return counts
