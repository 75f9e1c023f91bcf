"""A dataset from users' tables: which columns are coordinates, and how two tables' match."""

import logging
import re
from collections import Counter

import numpy as np

from knn.arrays import Labels, Values, is_single
from knn.errors import file_error
from knn.formats.labels import encode_spellings
from knn.formats.tables.reader import read_table
from knn.formats.tables.table import Table
from knn.limits import MAX_DIMENSIONS
from knn.tasks.dataset import Columns, Dataset

log = logging.getLogger("knn")

LIKE_AN_ID = re.compile(r"(?i:(.*[\s_.-])?id|index|unnamed: 0)|.*[a-z](Id|ID)")

Coordinates = tuple[Values, list[str] | None]  # with their rows' ids


def from_tables(training: str, columns: Columns, new: str | None = None) -> Dataset:
    table = read_table(training)
    if not len(table):
        raise file_error(table.name, None, "there are no rows to learn from")
    (classes, labels), features = _labels(table, columns), _features(table, columns)
    points, point_ids = _rows(table, features, columns.id)
    points = points.astype(np.float32) if is_single(points) else points
    asked = table if new is None else read_table(new)
    queries, query_ids = np.empty((0, len(features))), None
    if new is not None:
        queries, query_ids = _matching(asked, table, features, columns.id)
    return Dataset(
        table.name, len(points), len(features), len(queries), None,
        lambda first, last: (points[first:last], labels[first:last]),
        lambda first, last: queries[first:last],
        None, classes, point_ids, query_ids,
    )  # fmt: skip


def _labels(training: Table, columns: Columns) -> tuple[list[str], Labels]:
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
    if len(features) > MAX_DIMENSIONS:
        raise file_error(table.name, None, f"there are more than {MAX_DIMENSIONS:,} coordinates")
    for column in filter(LIKE_AN_ID.fullmatch, features):
        if table.counts_rows(column):
            log.warning("column %r counts as a coordinate; --id leaves it out", column)
    return features


def _matching(
    new: Table, training: Table, features: list[str], id_column: str | None
) -> Coordinates:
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


def _rows(table: Table, features: list[str], id_column: str | None) -> Coordinates:
    ids = None if id_column is None else table.text(id_column, required=False)
    return table.numbers(features), ids
