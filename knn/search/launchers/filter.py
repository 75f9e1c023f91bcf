"""Launches the CPU's filters."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from codegen.families.codes import Coded
from codegen.families.filter import Filter
from codegen.shape import ceil_div, round_up
from knn.arrays import Floats, Keys, aligned_empty
from knn.plan.batch import Batch
from knn.runtime.keys import GAVE_UP, in_order
from knn.search.launchers import codes
from knn.search.launchers.run import Run
from knn.search.resident import Arguments

FOUND, GUESSED_TOO_LOW, TOO_MANY_SURVIVORS = range(3)
Attempt = tuple[Keys, NDArray[np.int8]]  # each query's keys, in no order, and what became of it


def search(run: Run[Filter], queries: Floats) -> Keys:
    return until_right(run, queries, attempt)


def until_right(run: Run[Coded], queries: Floats, attempt: Callable[..., Attempt]) -> Keys:
    """Returns the sorted keys. Queries whose guessed threshold was too low are searched again."""
    keys, outcomes = attempt(run, queries, guess=not run.batch.is_continued)
    if (again := outcomes == GUESSED_TOO_LOW).any():
        bounds = None if run.upper_bounds is None else run.upper_bounds[again]
        rest = Batch(queries[again], run.variant.shape, upper_bounds=bounds, allowed=run.allowed)
        uncounted = Run(run.variant, run.resident, rest)  # it reports no progress
        keys[again], outcomes[again] = attempt(uncounted, rest.queries, guess=False)
    keys[outcomes != FOUND] = GAVE_UP
    return in_order(keys)


def attempt(run: Run[Filter], queries: Floats, *, guess: bool) -> Attempt:
    built = run.layout(codes.encode_points)
    return scan(run, built | codes.encode_queries(run, built, queries), len(queries), guess)


def scan(run: Run[Filter], values: Arguments, q: int, guess: bool) -> Attempt:
    """Searches with a filter. `values` has the codes of the points and of q queries."""
    blocks = round_up(ceil_div(q, run.variant.queries_per_item), run.cores)
    per_block = round_up(ceil_div(q, blocks), run.variant.query_panel)
    items = min(run.cores, ceil_div(q, per_block))
    values["scratch"] = run.empty("scratch", queries_at_once=items * min(per_block, q))
    values |= {"work_items": items, "per_block": per_block, "guess": int(guess)}
    return launched(run, values, q, per_block * run.cores)


def launched(run: Run[Coded], values: Arguments, q: int, quantum: int) -> Attempt:
    """Launches the search of q queries, a multiple of `quantum` at a time."""
    device = run.device
    keys, outcomes = aligned_empty((q, run.slots), np.int64), aligned_empty((q,), np.int8)
    results = {"keys": device.output(keys), "outcomes": device.output(outcomes)}
    values |= {"fillers": run.sentinels(q), "budget": run.variant.most_survivors(run.n)}
    values |= {"points": run.points, **results}
    for first, last in run.paced(q, quantum):
        run.launch("search", **values, first=first, last=last, blocks_taken=device.zeros(4))
    device.download(keys, results["keys"])
    device.download(outcomes, results["outcomes"])
    return keys, outcomes
