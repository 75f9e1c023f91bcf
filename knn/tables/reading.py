"""Makes a dataset of a training table and a table of queries. One error lists all their faults."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from knn.arrays import Choice, Labels, RowSource, Values
from knn.errors import file_error
from knn.formats.dataset import Dataset, Method, Origin, TableOptions
from knn.stored import Stored
from knn.tables.answers import Answers, answers_of, from_own_file
from knn.tables.cells import TableCells
from knn.tables.coding import ColumnCoding, saved_coding
from knn.tables.columns import check_counters, choose, match
from knn.tables.header import HEADER_OR_DATA, Hints
from knn.tables.reader import TableFile
from knn.tables.spelling import do_units_agree, is_number
from knn.tables.table import TableFaults, option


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
            answers = from_own_file(cells, method) if options.labels else answers_of(cells)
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
