"""`knn IN OUT`."""

import json
from contextlib import nullcontext

import click

from knn.cli import options


@click.command(context_settings=options.SETTINGS)
@click.argument("source", metavar="IN")
@click.argument("destination", metavar="OUT")
@options.kernel
@options.device
@click.option("--stats", metavar="FILE", help="Write the device, the kernel and times as JSON.")
@options.verbose
@options.version
def command(
    source: str, destination: str, kernel: str | None, device: str | None, stats: str | None
) -> None:
    """Give each query in IN the most frequent label among its k nearest training points.

    \b
    IN holds:  n d l q k          points, dimensions, labels, queries, neighbours
               label x1 ... xd    n lines
               x1 ... xd          q lines

    OUT gets one label per line. Either may be `-`, for standard input or output.
    """
    from knn.classify import classify_file
    from knn.formats.output import open_output

    with open_output(stats) if stats else nullcontext() as report:
        figures = classify_file(source, destination, device=device, kernel=kernel)
        if report:
            report.write(json.dumps(figures, indent=2).encode() + b"\n")
