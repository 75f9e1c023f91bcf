"""A dataset from users' tables: which columns are coordinates, and how two tables' match."""

import logging
import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from knn.arrays import RangeRows, RowSource, is_single
from knn.errors import file_error
from knn.formats.labels import encode_spellings
from knn.formats.spool import Pile
from knn.formats.tables.reader import TableFile
from knn.formats.tables.table import Table
from knn.plan.budget import host_memory
from knn.tasks.dataset import Columns, Dataset

log = logging.getLogger("knn")

LIKE_AN_ID = re.compile(r"(?i:(.*[\s_.-])?id|index|unnamed: 0)|.*[a-z](Id|ID)")


def from_tables(training: str, columns: Columns, new: str | None, memory: int | None) -> Dataset:
    """The tables are read now. What `memory` has no room for goes to temporary files."""
    room = min(host_memory() // 4, (memory or sys.maxsize) // 8)
    table = TableFile(training, memory)
    if not any(map(len, table.parts())):
        raise file_error(table.name, None, "there are no rows to learn from")
    labelled = table if columns.labels_file is None else TableFile(columns.labels_file, memory)
    if columns.label is None and len(labelled.top.columns) != 1:
        raise file_error(labelled.name, None, "there are several columns: name one with --label")
    label = labelled.top.find(labelled.top.columns[0] if columns.label is None else columns.label)
    labels, features = _LabelReader(labelled.top, label, room), _features(table.top, columns)

    points = _coordinates(table, features, room, labels.read if labelled is table else len)
    for part in () if labelled is table else labelled.parts():
        labels.read(part)
    classes, codes = labels.encoded()
    if len(codes) != len(points):
        cause = f"{len(codes):,} labels, but {table.name} has {len(points):,} rows"
        raise file_error(labelled.name, None, cause)

    queries: RowSource = np.empty((0, len(features)))
    ids = [partial(_ids, table, columns.id)] * 2
    if new is not None:
        asked = TableFile(new, memory)
        matches, id_column = _matching(asked.top, table.top, features, columns.id)
        queries, ids[0] = _coordinates(asked, matches, room, len), partial(_ids, asked, id_column)
    return Dataset(
        table.name, len(points), len(features), len(queries), None,
        lambda first, last: (points[first:last], codes[first:last]),
        lambda first, last: queries[first:last],
        None, classes, lambda: (ids[0](), ids[1]()),
    )  # fmt: skip


class _LabelReader:
    """Numbers the labels as they come, and at the end in the order that breaks a tied vote."""

    def __init__(self, top: Table, column: str, room: int) -> None:
        self._top, self._column = top, column
        self._numbers: dict[object, int] = {}
        self._pile = Pile((), np.int32, room)

    def read(self, part: Table) -> None:
        spelled, numbers = part.labels(self._column), self._numbers
        is_float = part.frame[self._column].dtype.is_float()  # spelled once all are known
        labels = part.frame[self._column].to_list() if is_float else spelled
        for label in set(labels):
            numbers.setdefault(label, len(numbers))
        self._pile.append(np.fromiter(map(numbers.__getitem__, labels), np.int32, len(labels)))

    def encoded(self) -> tuple[list[str], RowSource]:
        distinct = self._top.spelled(self._column, list(self._numbers))
        (classes, places), rows = encode_spellings(distinct), self._pile.rows(np.int32)
        return classes, RangeRows(rows.shape, lambda place: places[rows[place]])


def _coordinates(
    table: TableFile, features: list[str], room: int, also: Callable[[Table], object]
) -> RowSource:
    """In float32 if that holds them all. `also` sees each part."""
    pile, are_single = Pile((len(features),), np.float64, room), True
    for part, values in table.numbers(features):
        also(part)
        are_single = are_single and is_single(values)
        pile.append(values)
    return pile.rows(np.float32 if are_single else np.float64)


def _ids(table: TableFile, column: str | None) -> list[str] | None:
    return None if column is None else table.whole([column]).text(column, required=False)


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


def _matching(
    new: Table, training: Table, features: list[str], id_column: str | None
) -> tuple[list[str], str | None]:
    """The new table's coordinates and ids: by name, or by place where a file has no names."""
    if not (new.named and training.named):
        if len(new.columns) == len(features):
            return new.columns, None
        if len(new.columns) != len(training.columns):
            cause = f"{len(new.columns)} columns, but the points have {len(features)} coordinates"
            raise file_error(new.name, None, cause)
        own = dict(zip(training.columns, new.columns, strict=True))
        return [own[name] for name in features], id_column and own[training.find(id_column)]
    matches = [new.find(column) for column in features]
    if len(set(matches)) < len(matches):
        twice = Counter(matches).most_common(1)[0][0]
        raise file_error(new.name, None, f"column {twice!r} fits several in {training.name}")
    return matches, None if id_column is None else new.match(id_column)
