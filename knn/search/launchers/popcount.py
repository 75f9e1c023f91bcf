"""Launches the CPU's brute force on bits."""

from codegen.families.simd import Popcount
from codegen.shape import ceil_div, clamp, round_up
from knn.arrays import Floats, Keys
from knn.search.launchers.run import BoundSearch, Run, in_parts, merging
from knn.search.resident import Arguments


def search(run: Run[Popcount], queries: Floats) -> Keys:
    quantum = run.variant.queries_per_item * run.cores
    most = clamp(run.longest_launch // (run.n * run.d) // quantum, 1, 1024) * quantum
    return in_parts(run, queries, most, bind)


def bind(run: Run[Popcount], most: int) -> BoundSearch:
    shares = run.variant.shares(run.n, most, run.cores)
    span = round_up(ceil_div(run.n, shares), run.variant.tile)
    return merging(run.bind(most, shares, **run.layout(_arrange), shares=shares, span=span), run.k)


def _arrange(run: Run[Popcount]) -> Arguments:
    tiles = run.empty("tiles")
    run.launch("arrange", points=run.points, tiles=tiles)
    run.device.wait()
    return {"tiles": tiles}
