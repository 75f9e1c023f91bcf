"""Labelled points and queries, from users' tables or from a job file."""

import logging
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn.errors import InputError, file_error
from knn.formats.job import read_job
from knn.formats.tables import Table, read_table
from knn.labels import Codes, encode, encode_spellings

log = logging.getLogger("knn")

LIKE_AN_ID = re.compile(r"(?i:(.*[\s_.-])?id|index|unnamed: 0)|.*[a-z](Id|ID)")


@dataclass(frozen=True)
class Columns:
    """The columns of a training table that are not coordinates."""

    label: str | None = None
    labels_file: str | None = None  # in place of a column
    id: str | None = None
    ignored: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rows:
    values: NDArray[np.floating[Any]]
    error: Callable[[int, str], InputError]  # names the file and the line of a row
    ids: list[str] | None = None


@dataclass(frozen=True)
class Dataset:
    points: Rows
    classes: list[str]  # as spelled, in the order that breaks a tied vote
    codes: Codes  # each point's place in `classes`
    queries: Rows | None = None
    k: int | None = None  # if the file says

    def standardised(self) -> "Dataset":
        """Each column less the points' mean, over their standard deviation, in float64."""
        values, largest = self.points.values, np.finfo(np.float32).max
        mean, spread = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
        spread[(values == values[0]).all(axis=0) | (spread == 0)] = 1

        def scaled(rows: Rows) -> Rows:
            return replace(rows, values=((rows.values - mean) / spread).clip(-largest, largest))

        queries = self.queries and scaled(self.queries)
        return replace(self, points=scaled(self.points), queries=queries)


def from_job(path: str, device: str | None) -> Dataset:
    job = read_job(path, device)
    classes, codes = encode(job.labels)

    def point_error(row: int, cause: str) -> InputError:
        return file_error(job.name, None, f"point {row + 1}: {cause}")

    def query_error(row: int, cause: str) -> InputError:
        return file_error(job.name, job.query_line(row), cause)

    points, queries = Rows(job.points, point_error), Rows(job.queries, query_error)
    return Dataset(points, list(map(str, classes.tolist())), codes, queries, job.k)


def from_tables(training: str, columns: Columns, new: str | None = None) -> Dataset:
    table = read_table(training)
    if not len(table):
        raise file_error(table.name, None, "there are no rows to learn from")
    classes, codes = _labels(table, columns)
    features = _features(table, columns)
    points = _rows(table, features, columns.id)
    if new is None:
        return Dataset(points, classes, codes)
    return Dataset(points, classes, codes, _matching(read_table(new), table, features, columns.id))


def _labels(training: Table, columns: Columns) -> tuple[list[str], Codes]:
    table = training if columns.labels_file is None else read_table(columns.labels_file)
    if len(table) != len(training):
        cause = f"{len(table):,} labels, but {training.name} has {len(training):,} rows"
        raise file_error(table.name, None, cause)
    if columns.label is None and len(table.columns) != 1:
        raise file_error(table.name, None, "there are several columns: name one with --label")
    return encode_spellings(
        table.labels(table.columns[0] if columns.label is None else columns.label)
    )


def _features(table: Table, columns: Columns) -> list[str]:
    """The columns that are coordinates. One without a name holds pandas' or R's row names."""
    label = None if columns.labels_file else columns.label
    named = (label, columns.id, *columns.ignored)
    others = {"", *(table.find(column) for column in named if column is not None)}
    features = [column for column in table.columns if column not in others]
    if not features:
        raise file_error(table.name, None, "no column is left to measure distances in")
    for column in filter(LIKE_AN_ID.fullmatch, features):
        if table.counts_rows(column):
            log.warning("column %r counts as a coordinate; --id leaves it out", column)
    return features


def _matching(new: Table, training: Table, features: list[str], id_column: str | None) -> Rows:
    """The new rows' coordinates: by name, or by place where a file has no names."""
    if not (new.named and training.named):
        if len(new.columns) == len(features):
            return _rows(new, new.columns, None)
        if len(new.columns) != len(training.columns):
            cause = f"{len(new.columns)} columns, but the points have {len(features)} coordinates"
            raise file_error(new.name, None, cause)
        new = new.renamed(training.columns)
    matches = [new.find(column) for column in features]
    if len(set(matches)) < len(matches):
        twice = Counter(matches).most_common(1)[0][0]
        raise file_error(new.name, None, f"column {twice!r} fits several in {training.name}")
    return _rows(new, matches, None if id_column is None else new.match(id_column))


def _rows(table: Table, features: list[str], id_column: str | None) -> Rows:
    ids = None if id_column is None else table.text(id_column, required=False)
    return Rows(table.numbers(features), table.error, ids)
