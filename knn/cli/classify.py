"""`knn IN OUT`."""

from contextlib import nullcontext
from typing import Any

import click

from knn.cli import options, tables

TABLE_OPTIONS = "--train FILE --label COLUMN"


@click.command(context_settings=options.SETTINGS)
@click.argument("source", metavar="IN")
@click.argument("destination", metavar="OUT")
@options.kernel
@options.device
@options.memory
@options.mpi
@options.split
@click.option("--stats", metavar="FILE", help="Write the device, the kernel and times as JSON.")
@click.option("--train", metavar="FILE", help="A table of training points. IN is then a table too.")
@tables.options
@click.option(
    "--k", type=click.IntRange(1), metavar="K", help="Neighbours that vote. [default: IN's, or 5]"
)
@click.option(
    "--neighbours", "--neighbors", metavar="FILE", help="Write rows and distances as CSV."
)
@options.verbose
@options.version
def command(
    source: str,
    destination: str,
    stats: str | None,
    mpi: bool,
    split: str | None,
    **given: Any,
) -> None:
    """Give each query in IN the most frequent label among its k nearest training points.

    \b
    IN holds:  n d l q k          points, dimensions, labels, queries, neighbours
               label x1 ... xd    n lines
               x1 ... xd          q lines

    OUT gets one label per line. Either may be `-`, for standard input or output.

    \b
    For CSV, TSV, Parquet and .npy tables:
        knn new.csv OUT --train train.csv --label COLUMN --k 5
    """
    where = {name: given.pop(name) for name in ("device", "kernel", "memory")}
    inputs = tables.distinct_files(
        [source, given["train"], given["labels"]], [destination, stats, given["neighbours"]]
    )
    if split and not mpi:
        raise click.UsageError("--split needs --mpi.")
    if mpi:  # before any file is opened, which only one rank may do
        if tables.any_given(given):
            raise click.UsageError("--mpi takes a job file, and none of the options for tables.")
        from knn.cluster import classify_on_cluster

        return classify_on_cluster(source, destination, stats=stats, split=split, **where)

    from knn.classify import classify_file
    from knn.formats.output import open_output

    with open_output(stats, *inputs) if stats else nullcontext() as report:
        with tables.advising(source, TABLE_OPTIONS) if given["train"] is None else nullcontext():
            if tables.any_given(given):
                figures = _predict(inputs, destination, given, where)
            else:
                figures = classify_file(source, destination, **where)
        if report:
            import json

            report.write(json.dumps(figures, indent=2).encode() + b"\n")


def _predict(
    inputs: list[str], destination: str, given: dict[str, Any], where: dict[str, Any]
) -> dict[str, Any]:
    from knn.predict import Files, predict_file

    columns = tables.columns(given)
    if (columns is None) != (given["train"] is None):
        raise click.UsageError(f"A table needs {TABLE_OPTIONS}.")
    training = (given["train"], columns) if columns else None
    files = Files(inputs[0], destination, given["neighbours"], training, inputs)
    return predict_file(files, tables.method(given, **where), given["k"])
