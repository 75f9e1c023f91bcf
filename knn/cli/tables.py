"""The options that the commands for tables share: the columns, the metric and the weights."""

import os
from collections.abc import Callable
from typing import Any

import click

from knn.cli import options as shared
from knn.errors import InputError
from knn.formats.dataset import Dataset, Method, TableOptions, from_job
from knn.formats.input import VECTOR_ENDINGS, ending_of, file_of
from knn.metrics import metric_named
from knn.metrics.base import Metric
from knn.metrics.minkowski import Euclidean, Minkowski
from knn.runtime.devices import Selection

Command = Callable[..., None]

OTHER_ENDINGS = *VECTOR_ENDINGS, ".bin", ".npy", ".npz", ".hdf5", ".h5", ".xlsx", ".xls"
STREAMS = ("-", "/dev/stdout", "/dev/stderr", "/dev/null")


def _together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _columns(name: str, purpose: str) -> Callable[[Command], Command]:
    return click.option(name, metavar="COLUMN", multiple=True, help=f"{purpose}; repeatable.")


coordinates = _together(
    click.option("--id", metavar="COLUMN", help="A column that names rows, and is no coordinate."),
    _columns("--ignore", "Leave out a column"),
    _columns("--coordinate", "Measure a column although it looks like ids or names"),
    _columns("--categorical", "Take a column's values for categories, even if they are numbers"),
    click.option(
        "--missing",
        type=click.Choice(["mean", "skip"]),
        help="Fill in empty cells, NA and ? with the points' mean, or leave their rows out.",
    ),
    shared.na,
    shared.look_alikes,
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark, where numbers like 1.200 are ambiguous.",
    ),
    click.option("--no-totals", is_flag=True, help="Keep a last row called Total or Average."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has several."),
    shared.header,
    shared.encoding,
    click.option(
        "--metric",
        metavar="NAME",
        help="euclidean (the default), manhattan, chebyshev, minkowski, cosine, inner_product, "
        "or haversine, for degrees of latitude and longitude.",
    ),
    shared.power,
    click.option(
        "--standardise/--no-standardise",
        "--standardize/--no-standardize",
        default=None,
        help="Whether each column of numbers is scaled to the points' mean 0 and deviation 1. "
        "[default: only in a labelled table, if that predicts better]",
    ),
)
labelled = _together(
    click.option("--label", metavar="COLUMN", help="The training table's column of labels."),
    click.option("--labels", metavar="FILE", help="Take the labels from a file of their own."),
    click.option("--regress", is_flag=True, help="Average the labels as numbers, and do not vote."),
    click.option("--vote", is_flag=True, help="Vote, although the labels look continuous."),
    click.option(
        "--weights",
        type=click.Choice(["uniform", "distance"]),
        help="Count neighbours equally, as knn does by default, or by 1 / distance.",
    ),
    coordinates,
)


def table_options(given: dict[str, Any]) -> TableOptions:
    return TableOptions._make(map(given.get, TableOptions._fields))


def labelled_options(given: dict[str, Any]) -> TableOptions | None:
    """Returns the options for a labelled table, or None if no option for tables was given."""
    if given["vote"] and given["regress"]:
        raise click.UsageError("Give --vote or --regress, and not both.")
    chosen = table_options(given)
    if chosen._replace(encoding=None, vote=False, memory=None) == TableOptions():
        return None
    if chosen.label is None and chosen.labels is None:
        raise click.UsageError("A table needs --label COLUMN.")
    return chosen


def method(given: dict[str, Any], points: str) -> Method:
    """Reads from the options how to search. An HDF5 file of `points` may name its own metric."""
    name, p = given["metric"], given["p"]
    if name is None and p is None and file_of(points) != points:
        from knn.formats.vectors import metric_of

        name = metric_of(points)
    try:
        usual = Euclidean if p is None else Minkowski
        metric = usual(p) if name is None else metric_named(name, p)
    except InputError as error:
        raise click.UsageError(f"{error}.") from error
    check_metric(metric, given)
    return Method(
        Selection(given["device"], is_for_one_job=True), metric, given.get("weights") == "distance",
        given["standardise"], given["kernel"], given.get("memory"), given.get("regress", False),
        given.get("radius"),
    )  # fmt: skip


def check_metric(metric: Metric, given: dict[str, Any]) -> None:
    """Refuses the options that have no meaning under a metric."""
    if metric.takes_bits:
        raise click.UsageError(f"The metric {metric.name} is for knn.Index, in Python.")
    clashes = {}
    if metric.takes_places:
        clashes["--standardise"] = given["standardise"]
        clashes["--categorical"] = given["categorical"]
        clashes["--missing mean"] = given["missing"] == "mean"
    if not metric.is_distance:
        clashes["--weights distance"] = given.get("weights") == "distance"
        clashes["--radius"] = given.get("radius") is not None
        clashes["--split points"] = given.get("split") == "points"
    for option, is_given in clashes.items():
        if is_given:
            raise click.UsageError(f"{option} does not go with the metric {metric.name}.")


def read(
    training: str, given: dict[str, Any], new: str | None, method: Method, with_ids: bool
) -> Dataset:
    """Reads two tables. Without options for those, `training` is a job file with its queries."""
    if (options := labelled_options(given)) is None:
        dataset = from_job(training, method.devices, given["encoding"])
    else:
        from knn.formats.vectors import is_vectors
        from knn.tables.reading import Tables
        from knn.tasks.evaluate import with_best_scale

        dataset = Tables(options, method, with_ids=with_ids).dataset(training, new)
        if method.standardise is None and not (method.metric.takes_places or is_vectors(training)):
            dataset = with_best_scale(dataset, method)
        dataset.tell()
    return dataset.in_radians() if method.metric.takes_places else dataset


def distinct_files(inputs: list[str | None], outputs: list[str | None]) -> list[str]:
    """Returns the inputs that are given, and refuses outputs that would replace each other."""
    if inputs.count("-") > 1:
        raise click.UsageError("Only one file can be standard input.")
    files = [os.path.realpath(path) for path in outputs if path and path not in STREAMS]
    if len(set(files)) < len(files):
        raise click.UsageError("Each output needs a file of its own.")
    return [file_of(path) for path in inputs if path is not None]


def refuse_unsupported_endings(*paths: str | None) -> None:
    """Refuses a table of results whose name promises a format that it would not have."""
    for path in filter(None, paths):
        if (ending := ending_of(path)) in OTHER_ENDINGS:
            cause = f"{path} cannot be written as {ending}: name it .csv or .parquet."
            raise click.UsageError(cause)
