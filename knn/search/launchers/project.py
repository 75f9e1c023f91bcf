"""Launches the filter that has a lead."""

from functools import partial

from codegen.families.project import Project
from codegen.shape import round_up
from knn.arrays import Floats, Keys
from knn.runtime.device import Buffer
from knn.search.launchers import codes
from knn.search.launchers.filter import Attempt, scan, until_right
from knn.search.launchers.run import Run
from knn.search.launchers.simd import in_panels
from knn.search.resident import Arguments

CODING = "centre", "scale", "shift"  # which a lead has its own of


def search(run: Run[Project], queries: Floats) -> Keys:
    return until_right(run, queries, attempt)


def attempt(run: Run[Project], queries: Floats, *, guess: bool) -> Attempt:
    variant, q = run.variant, len(queries)
    whole = run.resident.get(variant.recipe.shared, partial(codes.encode_points, run))
    leads = run.layout(partial(_encode_points, whole=whole, queries=queries))
    values = whole | leads | codes.encode_queries(run, whole, queries)
    values["query_leads"], values["lead_summaries"] = _encoded(
        run, values, q, variant.query_panel, are_queries=True
    )
    values["whole_rows"] = run.empty("whole_rows", work_items=run.cores)
    return scan(run, values, q, guess)


def _encode_points(run: Run[Project], whole: Arguments, queries: Floats) -> Arguments:
    """The points' leads, in the order of their whole codes."""
    coding = run.resident.codings.lead(run.variant.lead_dot, partial(run.resident.stats, queries))
    assert coding.basis is not None
    built = {f"lead_{name}": value for name, value in codes.coding_arguments(run, coding).items()}
    built["basis"] = run.device.upload(in_panels(coding.basis.T, 2 * run.variant.width))
    built["lead"] = coding.basis.shape[1] + 1
    leads, summaries = _encoded(run, whole | built, run.n, run.variant.rows, are_queries=False)
    return built | {"point_leads": leads, "lead_error": codes.largest_error(run, summaries)}


def _encoded(
    run: Run[Project], values: Arguments, count: int, group: int, *, are_queries: bool
) -> tuple[Buffer, Buffer]:
    """The leads of the points or of the queries, and their summaries."""
    lead = int(values["lead"])  # type: ignore[arg-type]
    leads = run.device.zeros(round_up(count, group) * (lead + 4))
    summaries = run.empty("lead_summaries", q=count)
    own = {name: values[f"lead_{name}"] for name in CODING}
    own["vectors"] = values["queries"] if are_queries else run.points
    own["rows"] = values["order" if are_queries else "rows"]
    own |= {"codes": leads, "summaries": summaries}
    codes.encode(run, count, values | own, group, are_queries=are_queries, function="encode_lead")
    return leads, summaries
