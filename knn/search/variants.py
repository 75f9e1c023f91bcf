"""Runs one variant to the end: a query that defeats its bound goes to its fallback."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from codegen.family import Family
from codegen.kernels import radius_kernels
from codegen.shape import PLAIN
from knn.arrays import Floats, Keys
from knn.plan.batch import UNCOUNTED, Batch, ResultMode, no_progress
from knn.plan.planner import by_name
from knn.plan.tiers import in_best_tier
from knn.runtime.device import Device
from knn.runtime.keys import GAVE_UP, HIGHEST_ROW, NO_NEIGHBOUR, rows_of
from knn.search import launchers
from knn.search.launchers.run import BoundSearch
from knn.search.resident import Resident


def search(variant: Family, resident: Resident, batch: Batch) -> Keys:
    """The sorted keys of at least one query, for k <= n."""
    if batch.mode is ResultMode.COUNT and variant.shape.k:
        return _counted_in_lists(variant, resident, batch)
    return _completed(launchers.search(variant, resident, batch), variant, resident, batch)


def prepared(variant: Family, resident: Resident, first: Batch) -> Callable[[Batch], Keys]:
    """`search` for batches like the first, up to a power of two as large. Threads may share it."""
    most = 1 << (len(first.queries) - 1).bit_length()
    bind = partial(launchers.bind, variant, resident, most)
    is_listed = first.mode is ResultMode.COUNT and variant.shape.k
    if is_listed or (bound := bind()) is None:
        return partial(search, variant, resident)
    idle: list[BoundSearch | None] = [bound]  # each has buffers of its own

    def run(batch: Batch) -> Keys:
        try:
            own = idle.pop()
        except IndexError:
            own = bind()
        assert own is not None
        ranges = () if batch.ranges is None else (batch.ranges,)
        keys = own(batch.queries, batch.upper_bounds, batch.allowed, *ranges)
        idle.append(own)
        batch.on_progress(len(keys))
        return _completed(keys, variant, resident, batch)

    return run


def timed(device: Device, variant: Family, points: Floats, queries: Floats) -> tuple[Keys, float]:
    """One search by itself: the keys, and the seconds of all launches, the layout's included."""
    before = device.usage.kernel_s
    keys = search(variant, Resident(device, points), Batch(queries, variant.shape))
    return keys, device.usage.kernel_s - before


def _completed(keys: Keys, variant: Family, resident: Resident, batch: Batch) -> Keys:
    """With the fallback's keys for the queries that were given up."""
    fallback, device = variant.fallback, resident.device
    if fallback is None or not (is_left := keys[:, 0] == GAVE_UP).any():
        return keys
    rest = batch.part(np.flatnonzero(is_left))._replace(on_progress=no_progress)
    can_count = variant.shape.k == 0 and fallback in radius_kernels()
    shape = replace(variant.shape if can_count else batch.shape, general=False, storage=PLAIN)
    plan = by_name(fallback, device, shape, len(resident.points), len(rest.queries))
    fit = partial(resident.fit, queries=rest.queries)
    if batch.mode.is_nearest:
        plain = in_best_tier(plan, shape, device, fit=fit).variant
    else:
        plain = fit(fallback.general(shape, device.target))
    found = search(plain, resident, rest)
    if not variant.keeps_fillers:
        np.putmask(found, rows_of(found) == HIGHEST_ROW, NO_NEIGHBOUR)
    keys[is_left] = found
    return keys


def _counted_in_lists(variant: Family, resident: Resident, batch: Batch) -> Keys:
    """For a kernel that can only list the nearest."""
    assert batch.upper_bounds is not None
    beyond = np.minimum(batch.upper_bounds, NO_NEIGHBOUR - (1 << 32)) + (1 << 32)  # by one bit
    keys = search(variant, resident, batch._replace(upper_bounds=beyond, mode=ResultMode.NEAREST))
    counts: Keys = (keys < (batch.upper_bounds | HIGHEST_ROW)[:, None]).sum(axis=1, keepdims=True)
    if variant.shape.k < len(resident.points):
        counts[counts == variant.shape.k] = UNCOUNTED
    return counts
