"""Launches the filters that have a point in each lane."""

from codegen.families.sweep import Sweep
from codegen.family import Family
from codegen.planes import plane
from codegen.shape import ceil_div, clamp, round_up
from knn.arrays import Floats, Keys
from knn.plan.quantiser import scaled_centre
from knn.runtime.device import Argument, Buffer
from knn.search.launchers.run import BoundSearch, Run, golden_stride, in_parts, merging
from knn.search.resident import Arguments

LAUNCH_SPEED = 24  # at least, over the slow core that `longest_launch` is measured for


def search(run: Run[Sweep], queries: Floats) -> Keys:
    quantum = run.variant.queries_per_item * run.cores
    most = clamp(LAUNCH_SPEED * run.longest_launch // (run.n * run.d) // quantum, 1, 4) * quantum
    return in_parts(run, queries, most, bind)


def bind(run: Run[Sweep], most: int) -> BoundSearch:
    variant = run.variant
    low: Arguments = {"low": None}
    high = run.resident.get(plane("high", run.d), lambda: _high_plane(run))
    if variant.bits == 8:
        low = run.layout(lambda _: {"low": encoded(run, "low", **high)})
    shares = variant.shares(run.n, most, run.cores)
    sizes = {
        "lists": round_up(most, variant.query_panel) * shares,
        "work_items": ceil_div(most, variant.queries_per_item) * shares,
    }
    scratch = {name: run.device.zeros(run.size(name, **sizes)) for name in variant.recipe.scratch}
    launch = run.bind(
        most, shares, **high, **low, **scratch, points=run.points, shares=shares,
        stride=golden_stride(ceil_div(run.n, variant.chunk)), budget=variant.most_survivors(run.n),
    )  # fmt: skip
    return merging(launch, run.k)


def encoded(run: Run[Family], name: str, **values: Argument) -> Buffer:
    """Makes the plane of that name, given the `centre` and the plane `high` or None."""
    run.launch("encode", **values, points=run.points, codes=(codes := run.empty(name)))
    run.device.wait()
    return codes


def _high_plane(run: Run[Sweep]) -> Arguments:
    centre = run.device.upload(scaled_centre(run.resident.points))
    return {"centre": centre, "high": encoded(run, "high", centre=centre, high=None)}
