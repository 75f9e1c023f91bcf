"""The options that `knn` and `knn-eval` share: a table's columns, the metric and the weights."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from knn.errors import InputError

if TYPE_CHECKING:
    from knn.dataset import Columns
    from knn.model import Method

TABLES = (".csv", ".tsv", ".parquet", ".npy", ".csv.gz", ".tsv.gz")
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
    click.option("--p", type=float, metavar="P", help="The power of the Minkowski metric."),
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


def any_given(given: dict[str, Any]) -> bool:
    return any(value is not None and value is not False and value != () for value in given.values())


def columns(given: dict[str, Any]) -> Columns | None:
    """None if no option speaks of a table."""
    from knn.dataset import Columns

    chosen = Columns(given["label"], given["labels"], given["id"], given["ignore"])
    if chosen == Columns():
        return None
    if chosen.label is None and chosen.labels_file is None:
        raise click.UsageError("A table needs --label COLUMN.")
    return chosen


def method(
    given: dict[str, Any], device: str | None, kernel: str | None, memory: int | None = None
) -> Method:
    from knn.metrics import Metric
    from knn.model import Method

    usual = "euclidean" if given["p"] is None else "minkowski"
    try:
        metric = Metric(usual if given["metric"] is None else given["metric"], given["p"])
    except InputError as error:
        raise click.UsageError(f"{error}.") from error
    weighted = given["weights"] == "distance"
    return Method(metric, weighted, given["standardise"], device, kernel, memory)


@contextmanager
def advising(source: str, needed: str) -> Iterator[None]:
    """Tells someone who gave a table in place of a job file which options are missing."""
    try:
        yield
    except InputError as error:
        if not source.lower().endswith(TABLES) or not str(error).startswith(source):
            raise
        raise InputError(f"{error} (a table needs {needed})") from error


def distinct_files(inputs: list[str | None], outputs: list[str | None]) -> list[str]:
    """The inputs that are given, once it is clear that no output would replace another."""
    if inputs.count("-") > 1:
        raise click.UsageError("Only one file can be standard input.")
    files = [os.path.realpath(path) for path in outputs if path and path not in STREAMS]
    if len(set(files)) < len(files):
        raise click.UsageError("Each output needs a file of its own.")
    return [path for path in inputs if path is not None]
