"""Reads what is to be predicted from a training table: labels, or a regression's targets."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from knn.arrays import Doubles, Flags, RangeRows, RowSource, pieces
from knn.errors import InputError, file_error
from knn.formats.dataset import Method
from knn.tables.cells import NO_CODE, TableCells, distinct
from knn.tables.header import Hints
from knn.tables.numbers import FEW_WORDS
from knn.tables.reader import TableFile
from knn.tables.spelling import as_numbers, is_number
from knn.tables.table import SKIP, TableFaults, listed, option

FEW_CLASSES = 20


class Answers(NamedTuple):
    """The label of each row of a file. In a regression, it is the row's index in `targets`."""

    labels: RowSource | None = None  # None if the table has no labels
    present: Flags | None = None  # flags the rows that have a label
    classes: list[str] | None = None
    targets: RowSource | None = None


def answers_of(cells: TableCells) -> Answers:
    """Returns the answers that `cells` has read."""
    file, codes, labels = cells.file, cells.answers, cells.labels
    if cells.label is None:
        return Answers()
    parts = (codes[piece] for piece in pieces(1, 0, cells.n))
    present = np.concatenate([~np.isnan(p) if labels is None else p != NO_CODE for p in parts])
    if labels is None:
        rows = RangeRows((cells.n,), lambda place: np.arange(place.start, place.stop, dtype="i4"))
        return Answers(rows, present, targets=codes)
    if labels.first_break:
        raise InputError(f"{labels.first_break.where}: the label has a line break in it")
    classes, places = distinct(labels.spellings(), file, "labels")
    if not file.options.vote:
        _refuse_continuous(classes, cells.n, file)
    places = np.append(places, np.int32(NO_CODE))
    ordered = RangeRows(codes.shape, lambda place: places[codes[place]])
    return Answers(ordered, present, classes)


def from_own_file(points: TableCells, method: Method) -> Answers:
    """Reads the answers from the file that --labels names."""
    options, label = points.file.options, points.file.options.label
    hints = Hints(names=[] if label is None or is_number(label) else [label])
    # Its row count will show whether it has a header, so faults about that are discarded.
    file = TableFile(str(options.labels), options, "labels", hints, TableFaults())
    if label is None and len([column for column in file.names.columns if column]) != 1:
        raise file_error(file.name, None, "there are several columns: name one with --label")
    if file.layout and len(file.names.columns) == 1:
        _match_row_count(points.n, file, may_lack_header=label is None and options.header is None)
    file.faults = points.file.faults
    column = file.names.find(file.names.columns[-1] if label is None else label)
    cells = TableCells(file, {}, (), method, label=column)
    cells.read()
    if cells.n != points.n:
        cause = f"{cells.n:,} labels, but {points.file.name} has {points.n:,} rows"
        if cells.n == points.n - 1 and file.layout and file.layout.named:
            cause += "; if the first row is a label, give --no-header"
        raise file_error(file.name, None, cause)
    return answers_of(cells)


def _match_row_count(n: int, file: TableFile, *, may_lack_header: bool) -> None:
    """Decides from a column's length whether it has a header, and whether its blank lines count."""
    title, cells = file.names.columns[0], file.whole().frame.to_series(0).str.strip_chars()
    is_label = may_lack_header and file.names.named and (is_number(title) or title in cells)
    for has_gaps, count in (True, len(cells)), (False, len(cells) - cells.null_count()):
        if count == n or (is_label and count == n - 1):
            file.counts_empty_rows = has_gaps
            if count < n:
                file.open_text(Hints(present=False))
            return


def _refuse_continuous(classes: list[str], n: int, file: TableFile) -> None:
    """Adds a fault if the labels look like measurements. A few words among them may be typos."""
    readings = (as_numbers(pl.Series(classes, dtype=pl.String), mark) for mark in ".,")
    values = max(readings, key=lambda reading: np.isfinite(reading).sum())
    words = list(compress(classes, ~np.isfinite(values)))
    most_words = FEW_WORDS if len(classes) > FEW_CLASSES else 0
    if len(words) > most_words or not _look_continuous(values[np.isfinite(values)], n):
        return
    cause = f"the labels look continuous, with {len(classes):,} values in {n:,} rows"
    remedy, options = "--regress averages them, and --vote votes anyway", ["--regress"]
    if words:
        cause += f", apart from {listed(words)}"
    if words and file.layout:
        options += [option("--na", word) for word in words]
        options += [] if file.options.missing else [SKIP]
    file.faults.add(f"{file.name}: {cause}: {remedy}", *options)


def _look_continuous(values: Doubles, n: int) -> bool:
    """Says whether the distinct labels of n rows are too many to be classes."""
    if len(values) <= 2:
        return False
    if (values % 1).any():
        return len(values) > min(FEW_CLASSES, n / 2)
    are_class_numbers = values.min() in (0, 1) and values.max() <= 1.25 * len(values)
    return not are_class_numbers and len(values) > max(FEW_CLASSES, 2 * math.sqrt(n))
