"""The command `knn-search POINTS OUT`, which lists neighbours."""

from collections.abc import Iterable
from typing import Any

import click

from knn.checks.columns import folded
from knn.cli import options, tables
from knn.formats.dataset import Method
from knn.formats.index_file import is_index, read_index
from knn.formats.input import ending_of
from knn.formats.vectors import OF_ROWS
from knn.stored import Stored


@click.command(context_settings=options.SETTINGS)
@click.argument("points")
@click.argument("out", required=False)
@options.file("--queries", help="A table of queries. [default: POINTS' own rows]")
@options.count("--k", help="Neighbours of each query. [default: 5]")
@click.option(
    "--radius",
    type=click.FloatRange(0),
    metavar="R",
    help="List all the points within R, or with --k the nearest K of those.",
)
@click.option("--distances", is_flag=True, help="Write the distances after an .ibin file's rows.")
@click.option("--save", metavar="INDEX", help="Save the points as an index. OUT is then optional.")
@tables.coordinates
@options.kernel
@options.device
@options.memory
@options.stats
@options.verbose
@options.version
def command(points: str, out: str | None, **given: Any) -> None:
    """List the nearest other rows of each row in POINTS, or the nearest to each of --queries.

    POINTS is a CSV, TSV, .xlsx, Parquet, .npy or .xyz table, a saved index, or vectors in .fvecs,
    .bvecs, .fbin, .f16bin, .u8bin, .i8bin or FILE.hdf5:NAME.

    OUT gets query,rank,row,distance, with rows counted from 0 and ranks from 1. It is Parquet if
    its name ends in .parquet, and otherwise CSV. A name in .ivecs, .ibin or .npy gets just the
    q × k rows, and one in .bin gets those and then their distances. `-` is standard input or
    output.
    """
    searching = (given[name] for name in ("queries", "k", "radius", "stats"))
    if out is None and (given["save"] is None or any(each is not None for each in searching)):
        raise click.UsageError("Missing argument 'OUT'.")
    outputs = [out, given["save"], given["stats"]]
    tables.distinct_files([points, given["queries"]], outputs)
    if given["save"] == "-" and outputs.count("-") > 1:
        raise click.UsageError("Each output needs a file of its own.")
    ending = ending_of(out or "")
    if ending in OF_ROWS and given["radius"] is not None and not given["k"]:
        raise click.UsageError(f"A {ending} file has k rows for each query: give --k too.")
    if given["distances"] and ending not in (".ibin", ".bin"):
        raise click.UsageError("--distances is for an OUT in .ibin. A table always has them.")
    tables.refuse_unsupported_endings(None if ending in OF_ROWS else out)
    method = tables.method(given, points)

    from knn.tasks.neighbours import Request, find_neighbours

    saved = read_index(points) if is_index(points) else None
    if saved:
        method = _as_saved(saved, points, method, given)
    with_distances = given["distances"] or ending == ".bin"
    request = Request(points, given["queries"], given["k"], with_distances, *outputs)
    find_neighbours(request, tables.table_options(given), method, saved)


def _as_saved(saved: Stored, path: str, method: Method, given: dict[str, Any]) -> Method:
    """Takes the metric from a saved index, and refuses options that would change its points."""
    from knn.tables.coding import saved_coding

    has_no_rows = not len(saved.points) and saved.held is None
    if saved.bits or saved.box or saved.groups is not None or has_no_rows:
        cause = "An index with bits, groups, a box or no points needs the Python API."
        raise click.UsageError(cause)
    asked, own, coding = method.metric, saved.metric, saved_coding(saved, path)[0]
    is_named = given["metric"] is not None or given["p"] is not None
    if is_named and (asked.name, asked.power) != (own.name, own.power):
        power = "" if own.p is None else f" with p = {own.p:g}"
        raise click.UsageError(f"The index was saved for the metric {own.name}{power}.")
    changes = {
        "--standardise": method.standardise and not saved.scale,
        "--no-standardise": method.standardise is False and saved.scale,
        "--categorical": not _alike(given["categorical"]) <= _alike(coding.categories),
        "--coordinate": not _alike(given["coordinate"]) <= _alike(coding.columns),
        "--ignore": _alike(given["ignore"]) & _alike(coding.columns),
    }
    for option in filter(changes.get, changes):
        raise click.UsageError(f"{option} would change the points of the saved index.")
    tables.check_metric(own, given)
    return method._replace(metric=own)


def _alike(columns: Iterable[str]) -> set[str]:
    return set(map(folded, columns))
