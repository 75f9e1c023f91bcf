"""The options that `knn` and `knn-eval` share: a table's columns, the metric and the weights."""

import os
from collections.abc import Callable
from typing import Any

import click

from knn.cli import options as shared
from knn.errors import InputError
from knn.metrics import Metric
from knn.runtime.devices import Selection
from knn.tasks.dataset import Columns, Dataset, from_job
from knn.tasks.loading import Method

STREAMS = ("-", "/dev/stdout", "/dev/stderr", "/dev/null")
OPTIONS = [
    click.option("--label", metavar="COLUMN", help="The training table's column of labels."),
    click.option("--labels", metavar="FILE", help="Take the labels from a file of their own."),
    click.option("--id", metavar="COLUMN", help="A column that names rows, and is no coordinate."),
    click.option(
        "--ignore", metavar="COLUMN", multiple=True, help="Leave out a column; repeatable."
    ),
    click.option(
        "--metric",
        metavar="NAME",
        help="euclidean (the default), manhattan, chebyshev, cosine or minkowski.",
    ),
    shared.power,
    click.option(
        "--weights",
        type=click.Choice(["uniform", "distance"]),
        help="Count votes equally (the default), or by 1 / distance.",
    ),
    click.option(
        "--standardise",
        "--standardize",
        is_flag=True,
        help="Scale each column to the training points' mean 0 and deviation 1.",
    ),
]


def options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(OPTIONS):
        command = option(command)
    return command


def columns(given: dict[str, Any]) -> Columns | None:
    """None if no option speaks of a table."""
    chosen = Columns(given["label"], given["labels"], given["id"], given["ignore"])
    if chosen == Columns():
        return None
    if chosen.label is None and chosen.labels_file is None:
        raise click.UsageError("A table needs --label COLUMN.")
    return chosen


def method(given: dict[str, Any]) -> Method:
    usual = "euclidean" if given["p"] is None else "minkowski"
    try:
        metric = Metric(usual if given["metric"] is None else given["metric"], given["p"])
    except InputError as error:
        raise click.UsageError(f"{error}.") from error
    return Method(
        Selection(given["device"]), metric, given["weights"] == "distance", given["standardise"],
        given["kernel"], given.get("memory"),
    )  # fmt: skip


def read(training: str, columns: Columns | None, new: str | None, method: Method) -> Dataset:
    """Without `columns`, `training` is a job file, which holds its own queries."""
    if columns is None:
        return from_job(training, method.devices)
    from knn.tasks.tables import from_tables

    return from_tables(training, columns, new, method.memory)


def distinct_files(inputs: list[str | None], outputs: list[str | None]) -> list[str]:
    """The inputs that are given, once it is clear that no output would replace another."""
    if inputs.count("-") > 1:
        raise click.UsageError("Only one file can be standard input.")
    files = [os.path.realpath(path) for path in outputs if path and path not in STREAMS]
    if len(set(files)) < len(files):
        raise click.UsageError("Each output needs a file of its own.")
    return [path for path in inputs if path is not None]
