"""Chooses how a block's points are quantised. Each choice is made once, for all kernels."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from codegen.cost import SHORT_PREFIX, likely_prefix, may_be_short, measuring_nanoseconds
from codegen.dots import Dot
from codegen.shape import PREFIX_STEP, longest_prefix
from knn.arrays import Floats, RowSource
from knn.plan.components import principal_directions, spread_evenly
from knn.plan.quantiser import Quantiser, choose_quantiser

if TYPE_CHECKING:
    from knn.plan.sample import SampleStats

USUAL_K, USUAL_QUERIES = 10, 10_000  # for which the choices are made
# On average during a scan, the threshold is the distance of the (LOOSENESS × k)-th nearest.
LOOSENESS = 4


class Quantisers:
    """A block's choices of codes. Each is made once, for the first queries that need it."""

    def __init__(self, points: Callable[[], RowSource]) -> None:
        self._points = cache(points)  # they may be only a sample
        self._wholes: dict[Dot, Quantiser] = {}
        self._prefixes: dict[Dot, Quantiser] = {}
        self._fitted: dict[Dot, Dot] = {}

    def get(self, dot: Dot) -> Quantiser:
        """Returns the way in which whole vectors are quantised."""
        if dot not in self._wholes:
            self._wholes.setdefault(dot, choose_quantiser(self._points(), dot))
        return self._wholes[dot]

    def fitted(self, dot: Dot, data: Callable[[], "SampleStats"]) -> Dot:
        """Widens the dot's sums if finer codes would save more in measuring than they cost."""
        if dot not in self._fitted:
            trial, d = data(), self._points().shape[1]
            quantiser = self.get(dot)
            errors = quantiser.errors / quantiser.scale
            survivors = trial.within(trial.radius_for(errors, USUAL_K) + errors).mean()
            measuring = (survivors - USUAL_K) * measuring_nanoseconds(d)
            summing = trial.n * (dot.widened.pair_nanoseconds(d / 4) - dot.pair_nanoseconds(d / 4))
            # After a PCA prefix, few pairs need the sums.
            summing *= likely_prefix(trial.flatness())
            self._fitted.setdefault(dot, dot.widened if measuring > summing else dot)
        return self._fitted[dot]

    def prefix(self, dot: Dot, data: Callable[[], "SampleStats"]) -> Quantiser:
        """Returns the quantisation of the PCA prefix whose length promises the quickest search."""
        if dot not in self._prefixes:
            longest = longest_prefix(d := self._points().shape[1])
            trial = data()
            tried = (
                SHORT_PREFIX if may_be_short(d * likely_prefix(trial.flatness()), d) else longest
            )
            directions = self._best_directions(dot, tried, trial)
            if directions.shape[1] + 1 == tried < longest:
                directions = self._best_directions(dot, longest, trial)
            quantiser = choose_quantiser(self._points(), dot, spread_evenly(directions))
            self._prefixes.setdefault(dot, quantiser)
        return self._prefixes[dot]

    def _best_directions(self, dot: Dot, longest: int, trial: "SampleStats") -> Floats:
        directions = principal_directions(self._points(), longest - 1)
        d, prefixes = len(directions), np.arange(PREFIX_STEP, longest + 1, PREFIX_STEP)
        # Both vectors' rounding errors, at the finest scale that the bytes and the sums allow.
        steps = np.minimum(dot.reach * np.sqrt(prefixes) / 3.5, 0.83 * 2 ** (dot.sum_bits / 2))
        errors = 2.2 * np.sqrt(prefixes / 12) * trial.typical_length / steps
        radii = trial.radius(LOOSENESS * USUAL_K) + errors[:, None]
        shares = trial.shares_within(directions, (prefixes - 1).tolist(), radii)

        def nanoseconds(prefix: int, share: float) -> float:
            projecting = d * prefix * 0.17 / dot.width / USUAL_QUERIES
            checking = share * dot.check_nanoseconds(d / 4)
            return dot.pair_nanoseconds(prefix / 4) + checking + projecting

        best = prefixes[np.argmin(list(map(nanoseconds, prefixes.tolist(), shares)))]
        return directions[:, : best - 1]
