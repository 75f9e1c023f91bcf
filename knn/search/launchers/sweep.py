"""Launches the filter for a few queries."""

from itertools import starmap

import numpy as np

from codegen.families.sweep import Sweep
from codegen.shape import ceil_div, round_up
from knn.arrays import Flags, Floats, Keys
from knn.search.launchers import codes
from knn.search.launchers.run import BoundSearch, Run


def search(run: Run[Sweep], queries: Floats) -> Keys:
    most = min(len(queries), run.variant.queries_per_item * run.cores)
    some, upper_bounds, found = bind(run, most), run.upper_bounds, []
    for part in starmap(slice, run.paced(len(queries), most, fixed=True)):
        found.append(
            some(queries[part], None if upper_bounds is None else upper_bounds[part], run.allowed)
        )
    return np.concatenate(found)


def bind(run: Run[Sweep], most: int) -> BoundSearch:
    variant, k, built = run.variant, run.k, run.layout(codes.encode_points)
    shares = variant.shares(run.n, most, run.cores)
    scratch = {name: run.empty(name, lists=most * shares) for name in variant.recipe.scratch}
    launch = run.bind(
        most, shares, **built, **scratch, points=run.resident.buffer, shares=shares,
        span=round_up(ceil_div(run.n, shares), variant.point_panel),
    )  # fmt: skip

    def some(queries: Floats, upper_bounds: Keys | None, allowed: Flags | None) -> Keys:
        keys = launch(queries, upper_bounds, allowed)
        keys.sort()
        return keys[:, :k]

    return some
