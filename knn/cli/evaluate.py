"""The command `knn-eval FILE`, which finds the best k."""

import shlex
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any

import click

from knn.cli import options, tables
from knn.cli.plain import advising
from knn.errors import KnnError
from knn.formats.output import open_output
from knn.tasks.evaluate import Evaluation, best_of, evaluate, report

PICTURES = ("png", "svg", "pdf")


@click.command(context_settings=options.SETTINGS)
@click.argument("source", metavar="FILE")
@options.count("--max-k", default=30, help="Try up to K. [default: 30]")
@options.file("--plot", help="Draw the curve, and the mistakes of the best k.")
@tables.labelled
@options.kernel
@options.device
@options.verbose
@options.version
def command(source: str, max_k: int, plot: str | None, **given: Any) -> None:
    """Find the best k: predict each training point from all the others, for every k.

    Unless --weights is given, both weightings are tried. The last line has the options with which
    `knn` uses the best result.

    FILE is a job file as `knn` takes it or, with --label, a CSV, TSV, .xlsx, Parquet or .npy table.
    """
    columns, method = tables.labelled_options(given), tables.method(given, source)
    kind = None if plot is None else _picture_kind(plot)
    inputs = tables.distinct_files([source, given["labels"]], [])
    with (
        open_output("-") as output,
        open_output(plot, *inputs) if plot else nullcontext() as picture,
    ):
        with nullcontext() if columns else advising(source, "--label COLUMN"):
            dataset = tables.read(source, given, None, method, with_ids=False)
            tries_both = given["weights"] is None and method.metric.is_distance
            weightings = [False, True] if tries_both else [method.weighted]
            results = evaluate(dataset, method, max_k, weightings)
        best = best_of(results)
        if picture and kind:
            from knn.tasks.plot import draw

            picture.write(draw(best, kind))
        if columns and given["standardise"] is None and not method.metric.takes_places:
            given["standardise"] = dataset.standardise
        words = shlex.join([*(["--train", source] if columns else []), *_options(given, best)])
        lines = [*report(results), "", f"options for knn: {words}", ""]
        output.write("\n".join(lines).encode(errors="surrogateescape"))


def _options(given: dict[str, Any], best: Evaluation) -> list[str]:
    """Spells the options that were given, with the best k and its weights."""
    weights = "distance" if best.weighted else None
    given = given | {"weights": weights, "kernel": None, "device": None}
    words = []
    for option in command.params:
        value = given.get(str(option.name))
        if isinstance(value, bool):
            words += option.opts[:1] if value else option.secondary_opts[:1]
        elif value is not None:
            values = value if option.multiple else [value]
            words += [word for each in values for word in (option.opts[0], str(each))]
    return [*words, "--k", str(best.best_k)]


def _picture_kind(path: str) -> str:
    _, dot, kind = path.lower().rpartition(".")
    if not dot or kind not in PICTURES:
        raise click.UsageError(f"The name for --plot must end in .{', .'.join(PICTURES)}.")
    if find_spec("matplotlib") is None:
        raise KnnError("--plot needs Matplotlib: pip install matplotlib")
    return kind
