"""Estimates the data's statistics from a few queries and a sample of the points."""

import math
from copy import copy
from functools import cached_property
from itertools import pairwise

import numpy as np

from codegen.cost import DataStats
from codegen.shape import clamp, power_of_two_within
from knn.arrays import Doubles, Floats, RowSource, pieces, sample_rows
from knn.plan.blas import one_thread
from knn.plan.quantiser import Quantiser, quantile, scaled_centre, squares

QUERIES = 24
MOST_POINTS = 2048
MOST_VALUES = 1 << 18
# From this many dimensions on, a 5% error in a radius changes the survivors manyfold.
FEWEST_CLOSER_DIMENSIONS, CLOSER_POINTS = 192, 4096
FEW_SURVIVORS = 30  # for each neighbour; with fewer, a larger sample would change no choice
SPAN_POINTS = 52
SAMPLE_CELLS, SAMPLE_LEAF_POINTS = 48, 8
FEWEST_CLUMP_DIMENSIONS = 9
# The distances to so many of the sample's points give the local dimension.
NEAREST_POINTS, FEWEST_NEAREST_POINTS = 12, 4


class SampleStats(DataStats):
    """Estimates how many points lie within a distance of a query.

    Nearer than the sample can resolve, the count is taken to grow as radius^dimension, with
    the local dimension fitted to the nearest sampled points (Hill's estimator).
    """

    def __init__(self, points: RowSource, queries: Floats) -> None:
        super().__init__(*points.shape)
        self._all = points
        size = min(clamp(MOST_VALUES // self.d, 512, MOST_POINTS), self.n)
        self.points = points[sample_rows(self.n, size)]
        self.weight = self.n / size  # points that one of the sample stands for
        few = np.sort(self.points[:: size // 9 + 1], axis=0)
        self._origin = origin = few[min(4, (size - 1) // 2)]
        self._centred = np.subtract(self.points, origin, dtype=np.float64)
        own = queries[sample_rows(len(queries), QUERIES)]
        if missing := QUERIES - len(own):  # so that one odd query decides nothing
            own = np.vstack([own, points[sample_rows(self.n, missing)]])
        self._measure_from(own)
        self._inside: SampleStats | None = None  # with each query moved to its nearest point

    def _measure_from(self, queries: Floats) -> None:
        """Takes the distances from some queries to the sample, and the local dimension there."""
        self.queries, d = queries, self.d
        self._queries = np.subtract(queries, self._origin, dtype=np.float64)
        self.distances = distances(self._queries, self._centred)
        self._nearest = self.distances.argmin(axis=1)
        self.distances.sort(axis=1)

        logs, counts = _log_ratios(self.distances[:, :NEAREST_POINTS])
        pooled = logs.sum() / max(counts.sum(), 1)
        # A small clump ends before the last of those points, and that jump would look like a low
        # dimension.
        fewer_logs, fewer_counts = _log_ratios(self.distances[:, :FEWEST_NEAREST_POINTS])
        if 0 < 3 * (typical := quantile(fewer_logs / np.maximum(fewer_counts, 1), 0.5)) < pooled:
            pooled, logs = typical, typical * counts
        pooled = max(pooled, 1 / d)
        self.dimension = 1 / pooled
        self._dimensions = (counts + 3) / (logs + 3 * pooled)  # each query's, drawn to the mean
        # At the sample's scale the edges of the data hide some of its dimension.
        self._finer = np.maximum(self._dimensions, np.minimum(1.2 * self._dimensions, d))

    def radius(self, k: int, *, is_closer: bool = False) -> Doubles:
        """Estimates each query's distance to its k-th nearest point."""
        distances = self._closer_distances if is_closer else self.distances
        size = distances.shape[1]
        rank = clamp(round(k * size / self.n), min(3, size), size)
        seen = distances[:, rank - 1]
        rank_with_ties = (distances[:, : 32 * rank] <= seen[:, None] * (1 + 1e-6)).sum(axis=1)
        shrink: Doubles = np.minimum(k * size / (rank_with_ties * self.n), 1) ** (1 / self._finer)
        return seen * shrink

    @cached_property
    @one_thread()
    def _closer_distances(self) -> Doubles:
        """The sorted distances to a far larger sample. A small one makes radii too long."""
        rows, parts = sample_rows(self.n, min(self.n // 8, CLOSER_POINTS)), []
        for piece in pieces(self.points.shape[1], 0, len(rows)):
            centred = np.subtract(self._all[rows[piece]], self._origin, dtype=np.float64)
            parts.append(distances(self._queries, centred))
        return np.sort(np.hstack(parts), axis=1)

    def within(self, radius: Doubles) -> Doubles:
        """Estimates how many points are nearer to each query than its `radius`."""
        seen = (self.distances < radius[:, None]).sum(axis=1)
        third = self.distances[:, min(2, len(self.points) - 1)]
        ratio = np.minimum(radius, third) / np.maximum(third, 1e-300)
        return np.asarray(np.where(seen < 3, 3 * ratio**self._dimensions, seen) * self.weight)

    def near(self, k: int, leaf: int) -> float:
        """Estimates the points within a leaf's reach of the ball that holds a query's k nearest."""
        reach = self.radius(k) + self.radius(leaf)
        if (count := float(self.within(reach).mean())) < 64 * leaf:
            return count
        # For a query outside the points, a leaf is far smaller than its distance to one.
        if self._inside is None:
            self._inside = copy(self)
            self._inside._measure_from(self.points[self._nearest])
        own = self._inside.radius(leaf)
        reach = np.where(3 * own < self.radius(leaf), self.distances[:, 0] + own, reach)
        return float(self.within(reach).mean())

    def boxed(self, k: int) -> float:
        """Estimates the points in the boxes that a query reaches, from a k-d tree on the sample.

        Cuts along the axes mix clumps that lie far apart, and the deeper cuts of the real tree do
        not make up for that. They do where the points have few dimensions locally.
        """
        if self.dimension < FEWEST_CLUMP_DIMENSIONS:
            return 0
        size = len(self.points)
        nodes = self.points[None, sample_rows(size, power_of_two_within(size))]
        while nodes.shape[1] > SAMPLE_LEAF_POINTS:
            some, each = nodes[:, :: max(nodes.shape[1] // 32, 1)], np.arange(len(nodes))
            axes = (some.max(axis=1) / 2 - some.min(axis=1) / 2).argmax(axis=1)
            nodes = nodes[each[:, None], nodes[each, :, axes].argsort(axis=1)]
            nodes = nodes.reshape(2 * len(each), -1, nodes.shape[2])
        low, high = nodes.min(axis=1), nodes.max(axis=1)
        gaps = [squares(query.clip(low, high) - query) for query in self.queries.astype(np.float64)]
        return self.n * float(np.mean(gaps < self.radius(k)[:, None] ** 2))

    @one_thread()
    def flatness(self) -> float:
        """How much of a typical point lies outside the span of some others, relative to chance."""
        rows = self._centred - self._centred.mean(axis=0)
        rows = rows[sample_rows(len(rows), SPAN_POINTS + QUERIES)]
        rows /= np.sqrt(squares(rows))[:, None] + 1e-300
        count = min(SPAN_POINTS, rows.shape[1] // 4, len(rows) // 2)
        span, others = rows[:count], rows[count:]
        overlaps = span @ others.T
        within = np.linalg.solve(span @ span.T + 1e-9 * np.eye(count), overlaps) * overlaps
        left = quantile(1 - within.sum(axis=0), 0.5)
        return float(np.clip(left / (1 - count / rows.shape[1]), 0, 1))

    def scanned(self, k: int, cells: int) -> float:
        """Estimates the share of the points that the bounds of so many cells leave a query."""
        share = self._left_by_cells(k, SAMPLE_CELLS, cells)
        if share > 0.05 and self.near(k, k) < share * self.n / 20:  # many small clumps
            tried = clamp(len(self.points) // 4, 1, cells)
            return min(share, self._left_by_cells(k, tried, cells))
        return share

    @one_thread()
    def _left_by_cells(self, k: int, tried: int, cells: int) -> float:
        """Estimates that share from a clustering of the sample into fewer cells, the `tried`."""
        centres = self._centred[:: len(self.points) // tried or 1][:tried]
        for is_moved in (False, True):  # one round of k-means
            homes = (squares(centres) / 2 - self._centred @ centres.T).argmin(axis=1)
            members = homes == np.arange(len(centres))[:, None]
            if not is_moved:
                centres = members @ self._centred / np.maximum(members.sum(axis=1), 1)[:, None]
        apart = distances(self._queries, centres)
        gaps = distances(centres[apart.argmin(axis=1)], centres)
        planes = (apart**2 - apart.min(axis=1, keepdims=True) ** 2) / (2 * gaps + 1e-200)
        shells = np.abs(apart[:, homes] - np.sqrt(squares(self._centred - centres[homes])))
        is_left = np.maximum(planes[:, homes], shells) <= self.radius(k)[:, None]
        left = is_left.mean(axis=1)
        # More cells than the sample's lower the odds that a point is left, as on uniform data.
        lowered = left * min(tried / cells, 1) ** 0.75
        return float((lowered / (lowered + 1 - left)).mean())

    @one_thread()
    def shares_within(self, directions: Floats, counts: list[int], radii: Doubles) -> list[float]:
        """Measures the share of the pairs that each count of directions leaves within its radii."""
        centre = self._centred.mean(axis=0)
        rows = np.vstack([self._queries, self._centred]) - centre
        kept, q = rows @ directions, len(self._queries)
        norms, shares = squares(rows), []
        products = np.zeros((q, len(self.points)))  # of each pair, in the directions so far
        for (first, last), radius in zip(pairwise([0, *counts]), radii, strict=True):
            products += kept[:q, first:last] @ kept[q:, first:last].T
            rest = np.sqrt(np.maximum(norms - squares(kept[:, :last]), 0))  # the residuals' lengths
            squared = norms[:q, None] + norms[q:] - 2 * (products + np.outer(rest[:q], rest[q:]))
            shares.append(float((squared <= radius[:, None] ** 2).mean()))
        return shares

    @property
    def typical_length(self) -> float:
        """The median distance of a point from the centre of the points."""
        return math.sqrt(quantile(squares(self._centred - self._centred.mean(axis=0)), 0.5))

    def radius_for(self, errors: Doubles | float, k: int) -> Doubles:
        """Estimates the radius closely enough to count the survivors of codes with such errors."""
        if self.weight < 32 or self.points.shape[1] < FEWEST_CLOSER_DIMENSIONS:
            return self.radius(k)
        survivors = self.within(self.radius(k) + errors)
        return self.radius(k, is_closer=survivors.mean() > FEW_SURVIVORS * k)

    @one_thread()
    def left_by(self, quantiser: Quantiser, k: int, most: int) -> tuple[float, float]:
        """Estimates the points that a bound lets through, and the share of queries that it fails.

        It fails those with over `most`, those whose scores do not fit, and those that clamping
        moves too far. The last are rare, so they are counted among the sampled points.
        """
        limit = quantiser.dot.reach
        radius = self.radius_for(quantiser.errors / quantiser.scale, k) * quantiser.scale
        features = [
            quantiser.features(rows) * quantiser.scale for rows in (self.queries, self.points)
        ]
        queries, points = (np.clip(rows, -limit, limit) for rows in features)
        reach = radius + quantiser.errors
        seen = (distances(queries, points) <= reach[:, None]).sum(axis=1) * self.weight
        counts = np.maximum(seen, self.within(reach / quantiser.scale))
        failed = (counts > most) | ~quantiser.fits(squares(queries))
        moved = squares(features[1] - points) > quantile(radius, 0.5) ** 2
        lost = float(max(failed.mean(), moved.mean()))
        return float(np.minimum(counts, most).mean() + most * moved.mean()), lost

    def scaled_survivors(self, bits: int, reach: int, k: int, most: int) -> tuple[float, float]:
        """Does what `left_by` does, for codes in which every vector has its own step."""
        centre, spread = scaled_centre(self.points), math.sqrt(self.points.shape[1] / 12)
        queries, points = (
            abs(np.subtract(rows, centre, dtype=np.float64)).max(axis=1)
            for rows in (self.queries, self.points[::8])
        )
        # Only the part of a point's error that lies in the query's direction loosens the bound.
        errors = spread * (queries / reach + 0.7 * quantile(points, 0.5) / 2 ** (bits - 1))
        counts = self.within(self.radius(k) + errors)
        return float(np.minimum(counts, most).mean()), float((counts > most).mean())


def _log_ratios(near: Doubles) -> tuple[Doubles, Doubles]:
    """Sums log(last / each) along each row of sorted distances, and counts the terms."""
    # Copies of the query, itself among them, say nothing about the dimension.
    apart = near[:, :-1] > 1e-6 * near[:, -1:]
    ratios = np.divide(near[:, -1:], near[:, :-1], out=np.ones(apart.shape), where=apart)
    return np.log(ratios).sum(axis=1), apart.sum(axis=1)


@one_thread()
def distances(queries: Doubles, points: Doubles) -> Doubles:
    result: Doubles = (-2 * queries) @ points.T
    result += squares(queries)[:, None]
    result += squares(points)
    return np.sqrt(np.maximum(result, 0, out=result), out=result)
