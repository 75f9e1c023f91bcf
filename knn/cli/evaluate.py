"""`knn-eval FILE`."""

from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any

import click

from knn.cli import options, tables
from knn.cli.plain import advising
from knn.errors import KnnError
from knn.formats.output import open_output
from knn.tasks.evaluate import evaluate

PICTURES = ("png", "svg", "pdf")


@click.command(context_settings=options.SETTINGS)
@click.argument("source", metavar="FILE")
@click.option(
    "--max-k", type=click.IntRange(1), default=30, metavar="K", help="Try up to K. [default: 30]"
)
@click.option("--plot", metavar="FILE", help="Draw the curve, and the mistakes of the best k.")
@tables.labelled
@options.kernel
@options.device
@options.verbose
@options.version
def command(source: str, max_k: int, plot: str | None, **given: Any) -> None:
    """Find the best k: predict each training point from all the others, for every k.

    FILE is a job file as `knn` takes it or, with --label, a CSV, TSV, .xlsx, Parquet or .npy table.
    """
    columns, method = tables.labelled_options(given), tables.method(given)
    kind = None if plot is None else _picture_kind(plot)
    inputs = tables.distinct_files([source, given["labels"]], [])
    with (
        open_output("-") as output,
        open_output(plot, *inputs) if plot else nullcontext() as picture,
    ):
        with nullcontext() if columns else advising(source, "--label COLUMN"):
            result = evaluate(
                tables.read(source, given, None, method, with_ids=False), method, max_k
            )
        if picture and kind:
            from knn.tasks.plot import draw

            picture.write(draw(result, kind))
        output.write(result.report().encode())


def _picture_kind(path: str) -> str:
    _, dot, kind = path.lower().rpartition(".")
    if not dot or kind not in PICTURES:
        raise click.UsageError(f"The name for --plot must end in .{', .'.join(PICTURES)}.")
    if find_spec("matplotlib") is None:
        raise KnnError("--plot needs Matplotlib: pip install matplotlib")
    return kind
