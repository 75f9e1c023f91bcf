"""The k nearest: the user's values in, and their true neighbours out.

Kernels work in float32, which may round a coordinate or lose a square. For nearly every query that
provably changes nothing, and their keys are the answer. The rest go to knn.search.refine.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from codegen.shape import EUCLIDEAN
from knn.arrays import Distances, Flags, Floats, Keys, Longs, RowSource, Values, is_single
from knn.plan.batch import OnProgress, ResultMode, no_progress
from knn.points.snapshot import Snapshot
from knn.runtime.keys import rows_of, values_of
from knn.search.neighbours import Neighbours
from knn.search.prepared import PreparedSearch

UNDERFLOW_LENGTH = 2.0**-50  # more than a length in float32 can lose


def nearest(
    search: PreparedSearch,
    queries: RowSource | None,
    k: int,
    max_distance: ArrayLike | None = None,
    on_progress: OnProgress = no_progress,
    later: int = 0,
) -> Iterator[tuple[slice, Neighbours]]:
    """Yields each batch's place among the queries, and its neighbours. There must be k slots.

    Without queries, each live point is searched among the others. `later` more are still to come.
    """
    snapshot, are_points = search.snapshot, queries is None
    asked = snapshot.live(snapshot.values) if queries is None else queries
    wanted = k + 1 if are_points else k
    q, width = len(asked), snapshot.width(wanted)
    radii = None
    if max_distance is not None:
        from knn.checks.rows import checked_radii
        from knn.search.radius_bounds import RadiusBounds

        radii = checked_radii(max_distance, q, snapshot.metric, "max_distance")
    for place in search.batches(q, width):
        given, own, edges, bounds = asked[place], None, None, None
        placed = snapshot.transform.apply(given)
        if are_points:
            own = snapshot.numbering.live_slots(place)
        if radii is not None:
            edges = radii if len(radii) == 1 else radii[place]
            bounds = RadiusBounds(snapshot, given, edges).outer_keys
        part, rest = search.part(place), later + q - place.stop
        keys = part.keys(placed, width, rest, on_progress=on_progress, upper_bounds=bounds)
        distances, slots = found = refined(part, given, placed, keys, wanted, own)
        if edges is not None:
            np.putmask(slots, ~(distances <= edges[:, None]), -1)
        if search.subset or search.groups is not None or edges is not None:
            np.putmask(distances, slots < 0, snapshot.metric.nowhere)
        yield place, found if own is None else found.without(own)


def refined(
    search: PreparedSearch,
    queries: Values,
    placed: Floats,
    keys: Keys,
    k: int,
    own: Longs | None = None,
    mode: ResultMode = ResultMode.NEAREST,
) -> Neighbours:
    """Turns the kernels' keys, which it may change, into the true k nearest. Empty places get NaN.

    `own` has the slot that each query is in, which needs no check.
    """
    snapshot = search.snapshot
    if not snapshot.metric.is_distance:
        from knn.search.products import Products

        return Products(search, queries, k).neighbours(keys)
    distances = snapshot.transform.distances(values_of(keys))
    if (is_ambiguous := _ambiguous(snapshot, queries, placed, keys, distances)) is not None:
        if own is not None:
            is_ambiguous &= rows_of(keys) != own[:, None]
        if mode is ResultMode.ALL and k < snapshot.numbering.slots:  # a full list is of no use
            is_ambiguous &= rows_of(keys)[:, -1:] < 0
        if len(suspects := np.flatnonzero(np.einsum("ij->i", is_ambiguous))):
            from knn.search.near_ties import NearTies

            width = int((rows_of(keys) >= 0)[suspects].any(axis=0).sum())  # the rest is empty
            found = NearTies(search.part(suspects), queries[suspects], min(k, width))
            exact = found.distances(keys[suspects, : width + 1])
            distances = distances.astype(np.result_type(distances, exact), copy=False)
            places = suspects, slice(min(k, width))
            distances[places], rows_of(keys)[places] = exact, found.slots
    if keys.shape[1] > k:
        distances, keys = distances[:, :k], keys[:, :k]
    return Neighbours(distances, rows_of(keys))


def _ambiguous(
    snapshot: Snapshot, queries: Values, placed: Floats, keys: Keys, distances: Distances
) -> Flags | None:
    """Flags the distances that float32 may have changed, unless a glance shows there are none."""
    transform, roundings = snapshot.transform, snapshot.roundings(queries)
    is_sized = roundings or transform.exponent > 0
    size = max(float(placed.max()), -float(placed.min())) * transform.reach if is_sized else 0
    if len(keys) == 1:
        least, most = distances.item(0), distances.item(-1)
    else:
        least, most = float(distances[:, 0].min()), float(distances[:, -1].max())
    if math.isnan(most):  # an empty place
        least, most = float(np.fmin.reduce(distances[:, 0])), float(np.fmax.reduce(distances, None))
    lowest = transform.least_sure(size, roundings)
    if not (least < lowest or most >= transform.most_sure):
        return None
    if roundings and snapshot.metric.power >= EUCLIDEAN:  # each query's own length is closer
        sizes = np.sqrt(np.einsum("ij,ij->i", placed, placed), dtype=np.float64)
        lowest = transform.least_sure(sizes[:, None] + UNDERFLOW_LENGTH, roundings)
    is_ambiguous: Flags = distances < np.atleast_2d(lowest)
    is_ambiguous |= distances >= np.atleast_2d(transform.most_sure)
    if least == 0 and _zero_is_zero(snapshot, queries.compress(distances[:, 0] == 0, axis=0)):
        is_ambiguous &= values_of(keys) > 0
    return is_ambiguous


def _zero_is_zero(snapshot: Snapshot, queries: Values) -> bool:
    """Whether a distance of 0 from the kernels can only come from equal rows."""
    if snapshot.is_rounded or snapshot.transform.exponent > 0 or not is_single(queries):
        return False
    if snapshot.has_tiny_values is None:
        snapshot.has_tiny_values = snapshot.any_is_tiny(snapshot.values)
    return not (snapshot.has_tiny_values or snapshot.any_is_tiny(queries))
