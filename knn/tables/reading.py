"""Makes a dataset of a training table and a table of queries. One error lists all their faults."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import polars as pl

from knn.arrays import Choice, Doubles, Flags, Labels, RangeRows, RowSource, Values, pieces
from knn.errors import InputError, file_error
from knn.formats.dataset import Dataset, Method, Origin, TableOptions
from knn.stored import Stored
from knn.tables.cells import NO_CODE, TableCells, distinct
from knn.tables.coding import ColumnCoding, saved_coding
from knn.tables.columns import check_counters, choose, match
from knn.tables.header import HEADER_OR_DATA, Hints
from knn.tables.numbers import FEW_WORDS
from knn.tables.reader import TableFile
from knn.tables.spelling import as_numbers, do_units_agree, is_number
from knn.tables.table import SKIP, TableFaults, listed, option

FEW_CLASSES = 20


class Answers(NamedTuple):
    """The label of each row of a file. In a regression, it is the row's index in `targets`."""

    labels: RowSource | None = None  # None if the table has no labels
    present: Flags | None = None  # flags the rows that have a label
    classes: list[str] | None = None
    targets: RowSource | None = None


class Tables:
    """Reads a command's tables as its options say. It keeps their ids only if `with_ids` is set."""

    coding: ColumnCoding  # of the points

    def __init__(self, options: TableOptions, method: Method, *, with_ids: bool) -> None:
        self._options, self._method, self._with_ids = options, method, with_ids
        self._faults = TableFaults()

    def dataset(self, training: str, new: str | None) -> Dataset:
        """Reads the points and the queries."""
        options, method, label = self._options, self._method, self._options.label_column
        with self._faults:
            named = label, options.id, *options.ignore, *options.categorical, *options.coordinate
            words = [column for column in named if column is not None and not is_number(column)]
            table = TableFile(training, options, "points", Hints(names=words), self._faults)
            self.coding, notes = choose(table, method.metric.takes_places)
            samples = (table.top.text(column).unique() for column in self.coding.categories)
            queries = self._open_queries(new, samples)
            self._check_options(table, queries.file if queries else None)
            own = {column: column for column in self.coding.columns}
            label = None if label is None else table.names.find(label)
            id_column = self.coding.id_column if self._with_ids else None
            id_column = None if id_column is None else table.names.match(id_column)
            cells = TableCells(table, own, self.coding.categories, method, id_column, label)
            if queries:
                ours, theirs = cells.reader.conventions, queries.reader.conventions
                ours.other, theirs.other = theirs, ours
            cells.read()
            if not cells.n:
                raise file_error(table.name, None, "there are no rows to learn from")
            check_counters(cells, self.coding)
            answers = _from_own_file(cells, method) if options.labels else _answers_of(cells)
            origin = cells.origin(answers.present)
            self.coding = self.coding.learnt(cells, origin.kept)
            self._read_queries(queries, answers.classes or [], table.is_typed)

        if origin.kept is not None and not len(origin.kept):
            raise file_error(table.name, None, "every row has a missing value, so none is left")
        cells.warn_of_changes(origin, "left out")
        if options.missing == "mean":
            self.coding = self.coding.with_means(self.coding.coordinates(cells, origin.kept))
        points = self.coding.coordinates(cells, origin.kept)
        return self._joined(table.name, points, answers, origin, queries)._replace(notes=notes)

    def beside(self, saved: Stored, name: str, new: str | None) -> Dataset:
        """Reads only the queries, for the points of a saved index."""
        coding, origin = saved_coding(saved, name)
        self.coding = replace(coding, id_column=self._options.id or coding.id_column)
        if self._options.missing == "mean" and not coding.means:
            self.coding = self.coding.with_means(saved.points)
        with self._faults:
            if queries := self._open_queries(new, coding.categories.values()):
                self._check_options(None, queries.file)
            self._read_queries(queries, [], is_typed=False)
        dataset = self._joined(name, saved.points, Answers(), origin, queries)
        return dataset._replace(scale=saved.scale, in_place=saved.points)

    def _open_queries(
        self, path: str | None, categories: Iterable[Iterable[str]]
    ) -> TableCells | None:
        """Opens the queries. A first row that has one of the points' `categories` is no header."""
        if path is None:
            return None
        expected = self.coding.columns if self.coding.named else []
        hints = Hints(names=expected, values=set(chain.from_iterable(categories)))
        file = TableFile(path, self._options, "queries", hints, self._faults)
        own, id_column = match(file, self.coding)
        id_column = id_column if self._with_ids else None
        return TableCells(file, own, self.coding.categories, self._method, id_column)

    def _check_options(self, table: TableFile | None, asked: TableFile | None) -> None:
        """Refuses options that fit neither file, and asks about a header that may be data."""
        options, files = self._options, [file for file in (table, asked) if file]
        if options.na and not any(file.layout for file in files):
            raise file_error(files[0].name, None, "--na is only for text files and workbooks")
        set_aside = [name for name in (options.id, *options.ignore) if name is not None]
        absent = [name for name in set_aside if not any(f.names.matches(name) for f in files)]
        if table and absent:
            raise file_error(table.name, None, table.names.lacks(absent))
        # A first row of 0, 1, 2 is a header if both tables have the same names.
        theirs = asked.names.columns if asked and asked.names.named and self.coding.named else []
        do_agree = set(self.coding.columns) <= set(theirs)
        for file in files:
            if file.layout and file.layout.is_ambiguous and file.guesses_header and not do_agree:
                line = f"{file.name}: the first row could be data: {HEADER_OR_DATA}"
                self._faults.add(line, "--header")

    def _read_queries(
        self, queries: TableCells | None, classes: Sequence[str], is_typed: bool
    ) -> None:
        """Reads the queries. A category of the points, even NA or Total, is one here too."""
        if queries is None:
            return
        for column, reader in queries.categories.items():
            reader.never_missing = self.coding.categories[column]
        file = queries.file
        file.known_values = set(map(str.lower, chain(classes, *self.coding.categories.values())))
        queries.read()
        for column, unit in queries.units.items():
            theirs = self.coding.units.get(column, unit)
            if not do_units_agree(unit, theirs, is_typed=is_typed or file.is_typed):
                line = f"{file.name}: column {column!r} has {unit}, but the points have {theirs}"
                self._faults.add(line, option("--ignore", column))

    def _joined(
        self, name: str, points: RowSource, answers: Answers, origin: Origin, new: TableCells | None
    ) -> Dataset:
        """Codes the queries, and makes the dataset."""
        queries: RowSource = np.empty((0, points.shape[1]))
        theirs = new.origin() if new else Origin()
        if new:
            new.warn_of_changes(theirs, "gave no answer to")
            queries = self.coding.coordinates(new, theirs.kept)
            self.coding.warn_of_unseen(new)

        def labelled(first: int, last: int) -> tuple[Values, Labels]:
            if answers.labels is None:
                return points[first:last], np.broadcast_to(np.int32(0), last - first)
            rows: Choice = slice(first, last) if origin.kept is None else origin.kept[first:last]
            return points[first:last], answers.labels[rows]

        return Dataset(
            name, len(points), points.shape[1], len(queries), None, labelled,
            lambda first, last: queries[first:last],
            classes=answers.classes, targets=answers.targets, of_points=origin, of_queries=theirs,
            numeric=len(self.coding.numeric),
        )  # fmt: skip


def _answers_of(cells: TableCells) -> Answers:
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


def _from_own_file(points: TableCells, method: Method) -> Answers:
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
    return _answers_of(cells)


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
