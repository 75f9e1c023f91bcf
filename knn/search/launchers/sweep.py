"""Launches the filter for a few queries."""

from codegen.families.sweep import Sweep
from codegen.shape import ceil_div, round_up
from knn.arrays import Floats, Keys
from knn.search.launchers import codes
from knn.search.launchers.run import BoundSearch, Run, in_parts, merging


def search(run: Run[Sweep], queries: Floats) -> Keys:
    most = min(len(queries), run.variant.queries_per_item * run.cores)
    return in_parts(run, queries, most, bind(run, most))


def bind(run: Run[Sweep], most: int) -> BoundSearch:
    variant, built = run.variant, run.layout(codes.encode_points)
    shares = variant.shares(run.n, most, run.cores)
    scratch = {name: run.empty(name, lists=most * shares) for name in variant.recipe.scratch}
    launch = run.bind(
        most, shares, **built, **scratch, points=run.points, shares=shares,
        span=round_up(ceil_div(run.n, shares), variant.tile),
    )  # fmt: skip
    return merging(launch, run.k)
