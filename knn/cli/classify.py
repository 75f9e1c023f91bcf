"""The command `knn IN OUT`, with its options."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import click

from knn.cli import options, tables
from knn.cli.plain import TABLE_OPTIONS, advising
from knn.parallel.group import Group
from knn.tasks.classify import Outputs, classify


@click.command(context_settings=options.SETTINGS)
@click.argument("source", metavar="IN")
@click.argument("destination", metavar="OUT")
@options.kernel
@options.device
@options.memory
@options.mpi
@options.split
@options.stats
@options.file("--train", help="A table of training points. IN is then a table too.")
@tables.labelled
@options.count("--k", help="Neighbours that vote. [default: IN's, or 5]")
@options.file("--neighbours", "--neighbors", help="Write rows and distances as CSV.")
@options.file("--probabilities", help="Write each class's share of each vote as CSV.")
@options.verbose
@options.version
def command(source: str, destination: str, mpi: bool, split: str | None, **given: Any) -> None:
    """Give each query in IN the most frequent label among its k nearest training points.

    \b
    IN holds:  n d l q k          points, dimensions, labels, queries, neighbours
               label x1 ... xd    n lines
               x1 ... xd          q lines

    OUT gets one label per line. Either may be `-`, for standard input or output.

    \b
    For CSV, TSV, .xlsx, Parquet and .npy tables:
        knn new.csv OUT --train train.csv --label COLUMN --k 5
    """
    train, probabilities = given["train"], given["probabilities"]
    outputs = destination, given["neighbours"], given["stats"] or None, probabilities
    tables.refuse_unsupported_endings(given["neighbours"], probabilities)
    if probabilities is not None and (mpi or given["regress"]):
        other = "--mpi" if mpi else "--regress"
        raise click.UsageError(f"--probabilities does not go with {other}.")
    inputs = tables.distinct_files([source, train, given["labels"]], [*outputs])
    if split and not mpi:
        raise click.UsageError("--split needs --mpi.")
    columns = tables.labelled_options(given)
    method = tables.method(given | {"split": split}, train or source)
    if (columns is None) != (train is None):
        raise click.UsageError(f"A table needs {TABLE_OPTIONS}.")
    with_ids = given["neighbours"] is not None or probabilities is not None
    read = partial(tables.read, train if columns else source, given, source, method, with_ids)
    run = partial(classify, read, method, given["k"], Outputs(*outputs, inputs))
    if mpi:
        from knn.parallel.ranks import Ranks
        from knn.tasks.distributed import DistributedSearch

        with Ranks() as ranks:
            ranks.require_files(inputs)
            run(ranks, partial(DistributedSearch, ranks=ranks, split=split))
    else:
        with nullcontext() if columns else advising(source, TABLE_OPTIONS):
            run(Group())
