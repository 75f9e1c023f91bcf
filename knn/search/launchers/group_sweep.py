"""Launches the GPU's brute force for a few queries."""

from codegen.families.sweep_gpu import GROUPS_PER_CORE, INSTRUCTIONS_PER_FLOAT, GroupSweep
from codegen.shape import ceil_div, clamp
from knn.arrays import Floats, Keys
from knn.search.launchers.run import BoundSearch, Run, in_parts, merging


def search(run: Run[GroupSweep], queries: Floats) -> Keys:
    return in_parts(run, queries, _most_queries(run), _bound)


def bind(run: Run[GroupSweep], most: int) -> BoundSearch | None:
    return _bound(run, most) if most <= _most_queries(run) else None


def _most_queries(run: Run[GroupSweep]) -> int:
    """Returns the most queries that keep a launch short."""
    fitting = 4 * run.longest_launch // (INSTRUCTIONS_PER_FLOAT * run.n * run.d)
    return clamp(fitting, 1, 16 * GROUPS_PER_CORE * run.cores)


def _bound(run: Run[GroupSweep], most: int) -> BoundSearch:
    shares = run.variant.shares(run.n, most, run.cores)
    span = ceil_div(run.n, shares)
    return merging(run.bind(most, shares, points=run.points, shares=shares, span=span), run.k)
