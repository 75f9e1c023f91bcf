"""Chooses how a filter quantises vectors to codes. A poor choice costs time, never an answer."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.dots import Dot
from codegen.shape import clamp
from knn.arrays import Doubles, Floats, RowSource, sample_rows
from knn.plan.blas import one_thread

SAMPLE_VALUES, SAMPLE_POINTS = 1 << 16, (256, 512)  # that choose the centre and the scale
SCALES = 2.0**-60, 2.0**60  # the bound's proof needs no more than a scale in this range


class Quantiser(NamedTuple):
    """How vectors are quantised. A code is `features(vector) * scale`, clamped and rounded."""

    dot: Dot
    centre: Floats
    basis: Floats | None  # for a PCA prefix: d by its length less one, of norm at most 1
    residual: float  # the typical residual norm
    scale: float
    shift: int  # subtracted from every score, to centre the scores in the sums' range

    def features(self, vectors: Floats) -> Doubles:
        """Returns what the kernel computes before scaling, closely enough for the planner."""
        centred: Doubles = vectors.astype(np.float64) - self.centre
        if self.basis is None:
            return centred
        kept: Doubles = centred @ self.basis
        residual = np.sqrt(np.maximum(squares(centred) - squares(kept), 0))
        return np.column_stack([kept, residual - self.residual])

    @property
    def errors(self) -> float:
        """About how far rounding moves the codes of two vectors, in total."""
        features = len(self.centre) if self.basis is None else self.basis.shape[1] + 1
        return 2.1 * math.sqrt(features / 12)

    def fits(self, norms: Doubles) -> NDArray[np.bool_]:
        """Whether the sums have room for queries whose codes have these squared lengths."""
        return norms / 2 + self.shift < 1 << self.dot.sum_bits - 1


def squares(rows: Doubles) -> Doubles:
    """Each row's squared length."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def quantile(values: Doubles, share: float) -> float:
    """Does about what np.quantile does, without the slow imports of its first call."""
    place = int(share * (values.size - 1))
    return float(np.partition(values, place, axis=None)[place])


def robust_centre(sample: Floats) -> Floats:
    """The mean of each column's middle half, which outliers cannot move."""
    quarter = len(sample) // 4
    middle = np.sort(sample, axis=0)[quarter : len(sample) - quarter]
    return np.asarray(middle.mean(axis=0, dtype=np.float64), np.float32)


def scaled_centre(points: RowSource) -> Floats:
    """Chooses the centre of codes in which every vector has its own step."""
    return robust_centre(points[sample_rows(len(points), SAMPLE_POINTS[0])])


@one_thread()
def choose_quantiser(points: RowSource, dot: Dot, basis: Floats | None = None) -> Quantiser:
    """Chooses the finest codes whose sums stay in range. A `basis` makes them a PCA prefix."""
    size = clamp(SAMPLE_VALUES // points.shape[1], *SAMPLE_POINTS)
    sample = points[sample_rows(len(points), size)]
    quantiser = Quantiser(
        dot, robust_centre(sample[:: 1 if basis is None else 8]), None, 0.0, 1.0, 0
    )
    if basis is not None:
        # A centre at the mean makes the vectors shortest, unless outliers have moved it.
        lengths = squares(quantiser.features(sample))
        centre = sample[lengths <= quantile(lengths, 0.98)].mean(axis=0, dtype=np.float64)
        quantiser = quantiser._replace(centre=centre.astype(np.float32), basis=basis)
    features = quantiser.features(sample)
    if basis is not None:
        quantiser = quantiser._replace(residual=quantile(features[:, -1], 0.5))
        features[:, -1] -= quantiser.residual
    norms = squares(features) / 2

    if dot.bits == 8:
        # Clamping a few coordinates a little loses less than coarser steps would.
        widest = quantile(np.abs(features).max(axis=1), 0.95)
        # Outliers get no room: their sums may wrap round, and as queries they do not fit.
        usual = norms <= 2 * quantile(norms, 0.95)
        features, norms = features[usual], norms[usual]
        lowest = 1.25 * quantile(norms, 0.995)
        highest = 1.1 * max(quantile(norms - features[:64] @ features.T, 0.9995), 0)
    else:
        # Steps are fine anyway, so the range goes to outliers, up to 64 typical lengths.
        lowest = min(max(4 * norms.max(), 64 * quantile(norms, 0.5)), 4096 * quantile(norms, 0.5))
        lowest = lowest or norms.max()
        widest, highest = np.sqrt(2 * lowest), lowest
    if dot.bits == 32:
        lowest = highest = 1.5 * min(lowest, 16 * quantile(norms, 0.99))

    span = 2.0**dot.sum_bits
    with np.errstate(divide="ignore"):
        finest = min(dot.reach / np.float64(widest), np.sqrt(span / np.float64(lowest + highest)))
    scale = float(np.float32(np.clip(finest if np.isfinite(finest) else 1, *SCALES)))
    shift = int(np.clip(span / 2 - lowest * scale**2, 0, span / 2)) if dot.sum_bits == 16 else 0
    return quantiser._replace(scale=scale, shift=min(shift, int(highest * scale**2 / 2)))
