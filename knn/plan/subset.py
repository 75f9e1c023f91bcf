"""Decides whether a search under `where` masks the other points, or copies the allowed ones."""

import numpy as np

from codegen.shape import counts_bits
from knn.arrays import Flags, Floats, sample_rows
from knn.plan.batch import Batch
from knn.plan.sample import distances
from knn.points.numbering import Subset
from knn.points.segment import Segment

# Nanoseconds of two cores, fitted to both ways at shares from 1% to 90%, for d = 3 to 128.
PLANNING_NANOSECONDS = 1.5e6
SAMPLE_QUERIES, SAMPLE_POINTS, SAMPLE_VALUES = 16, 1024, 1 << 16
PRUNED_DIMENSIONS = 10  # in more dimensions, a search is assumed to scan every point


def is_worth_copying(subset: Subset, typical: Segment, batch: Batch) -> bool:
    """Whether the queries to come would lose more time to masked points than a copy takes."""
    queries, shape, q = batch.queries, batch.shape, batch.expected
    n, d, count = len(subset.flags), shape.d, max(subset.count, 1)
    if q == 1 and d > PRUNED_DIMENSIONS:  # its kernels skip the masked points
        return False
    copying = PLANNING_NANOSECONDS + count * (25 + 1.5 * d)
    # A masked point is met if it is nearer than the k-th that is allowed.
    met = min(shape.k * (n / count - 1), n)
    losing = met * 1.4 * min(d, 8) ** 2
    if d > PRUNED_DIMENSIONS:
        losing += (n - count) * d / 300
    if q * losing > copying:
        return True
    passing = q * (0.5 + min(d, 16) / 4)  # the time for each masked point
    if passing * (n - count) <= 2 * copying or counts_bits(shape.power):
        return False
    flags = typical.own_flags(subset.flags)
    return passing * n * _in_the_way(typical, flags, queries, 4 * n / count) > copying


def _in_the_way(segment: Segment, flags: Flags, queries: Floats, by_chance: float) -> float:
    """Estimates the share of the points that are masked, and nearer than any allowed one.

    It is large where the allowed points lie in other places than the queries.
    """
    size = min(SAMPLE_POINTS, max(SAMPLE_VALUES // queries.shape[1], 128))
    rows = sample_rows(len(segment), size)
    sample = segment.points[rows].astype(np.float64)
    asked = queries[sample_rows(len(queries), SAMPLE_QUERIES)]
    apart = distances(asked - sample[0], sample - sample[0])
    nearest = apart.min(axis=1, keepdims=True, where=flags[rows], initial=np.inf)
    return float(((apart < nearest).sum(axis=1) - by_chance).clip(0).mean() / size)
