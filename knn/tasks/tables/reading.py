"""A dataset from a training table and a table of queries. One refusal names all their faults."""

import sys
from collections.abc import Sequence

import numpy as np

from knn.arrays import Choice, RowSource
from knn.errors import file_error
from knn.formats.tables.faults import Faults
from knn.formats.tables.reader import Reading, TableFile
from knn.formats.tables.spelling import is_number
from knn.plan.budget import host_memory
from knn.system import log
from knn.tasks.dataset import Dataset, Origin, TableOptions
from knn.tasks.loading import Method
from knn.tasks.tables import answers
from knn.tasks.tables.answers import Answers
from knn.tasks.tables.cells import Cells
from knn.tasks.tables.coding import Coding, counted
from knn.tasks.tables.columns import choose, match, named_columns


class Tables:
    """Reads as the options say. What the memory has no room for goes to temporary files.

    Ids are kept only `with_ids`. `coding` is that of the points, and has means if `with_means`.
    """

    coding: Coding

    def __init__(
        self, options: TableOptions, method: Method, *, with_ids: bool, with_means: bool = False
    ) -> None:
        self._options, self._regress, self._with_ids = options, method.regress, with_ids
        self._with_means = with_means or options.missing == "mean"
        self._places = method.metric.name == "haversine"
        self._reading = Reading(options.header, options.encoding, method.memory)
        self._room = min(host_memory() // 4, (method.memory or sys.maxsize) // 8)
        self._faults = Faults()

    def dataset(self, training: str, new: str | None) -> Dataset:
        options, faults = self._options, self._faults
        label = None if options.labels_file else options.label
        words = [column for column in named_columns(options) if not is_number(column)]
        table = self._opened(training, words, optional=label is None)
        asked = None if new is None else self._opened(new, _shared(table, options), optional=True)
        coding = choose(table, options, asked, self._places)
        label = None if label is None else table.names.find(label)
        id_column = None if options.id is None else table.names.match(options.id)

        numeric, categorical = ({c: c for c in cs} for cs in (coding.numeric, coding.categories))
        target = label if self._regress else None
        cells = Cells(table, numeric, categorical, faults, self._room, target)
        queries, own_id = self._queries(asked, coding, id_column or options.id)
        if queries:
            queries.follow(cells)
        labels = (
            None if label is None or self._regress else answers.label_reader(label, options.missing)
        )
        codes = cells.read(id_column if self._with_ids else None, labels, places=self._places)
        if not cells.n:
            raise file_error(table.name, None, "there are no rows to learn from")
        cells.report(options.missing, is_training=True, places=self._places)
        if label is not None:
            said = answers.answers_of(cells, labels, codes, options.missing, faults)
        elif options.labels_file:
            said = answers.from_own_file(
                options, self._reading, cells, self._regress, faults, self._room
            )
        else:
            said = Answers(unlabelled(cells.n))
        self._read_queries(queries, own_id)

        origin = self._origin(cells, said, "left out")
        if origin.kept is not None and not len(origin.kept):
            raise file_error(table.name, None, "every row has a missing value, so none is left")
        self.coding = coding.learnt(cells, origin.kept, with_means=self._with_means)
        points = self.coding.coordinates(cells, origin.kept)
        if said.classes:
            answers.warn_of_odd_labels(options.labels_file or table.name, said.classes, len(points))
        dataset = self._joined(table.name, points, said.labels, origin, queries)
        return dataset._replace(classes=said.classes, targets=said.targets)

    def beside(
        self, name: str, points: RowSource, origin: Origin, coding: Coding, new: str | None
    ) -> Dataset:
        """The dataset of points that were read and coded before."""
        self.coding, expected = coding, coding.columns if coding.named else []
        asked = None if new is None else self._opened(new, expected, optional=True)
        queries, own_id = self._queries(asked, coding, self._options.id)
        self._read_queries(queries, own_id)
        return self._joined(name, points, unlabelled(origin.total or len(points)), origin, queries)

    def _opened(self, path: str, expected: Sequence[str], *, optional: bool) -> TableFile:
        """Says what it has taken the first row for, where that is a guess."""
        file = TableFile(path, self._reading, expected, optional=optional)
        if file.layout and self._reading.header is None and not file.is_point_cloud:
            if not file.layout.named:
                log.warning("%s has no header, so its columns go by their place", file.name)
            elif file.layout.is_doubtful:
                guess = (
                    f"taking {', '.join(filter(None, file.layout.titles))} for the columns' names"
                )
                log.warning("%s: %s; --header or --no-header settles it", file.name, guess)
        return file

    def _queries(
        self, file: TableFile | None, coding: Coding, id_column: str | None
    ) -> tuple[Cells | None, str | None]:
        if file is None:
            return None, None
        own, own_id = match(file, coding, id_column, self._faults)
        numeric = {column: own[column] for column in coding.numeric if column in own}
        categorical = {column: own[column] for column in coding.categories if column in own}
        return Cells(file, numeric, categorical, self._faults, self._room), own_id

    def _read_queries(self, queries: Cells | None, id_column: str | None) -> None:
        """It is the last step that can find a fault."""
        if queries:
            is_whole = len(queries.reader.columns) == 2
            queries.read(id_column if self._with_ids else None, places=self._places and is_whole)
            queries.report(self._options.missing, is_training=False, places=self._places)
        self._faults.check()

    def _origin(self, cells: Cells, said: Answers | None, fate: str) -> Origin:
        """The rows that are kept. It says what becomes of missing values."""
        is_kept = cells.complete() if self._options.missing == "skip" else None
        if said and said.present is not None:
            is_kept = said.present if is_kept is None else is_kept & said.present
        origin = Origin.of(is_kept, cells.ids)
        if origin.kept is not None:
            rows = f"{cells.n - len(origin.kept):,} of {counted(cells.n, 'row')}"
            what = "value" if self._options.missing == "skip" else "label"
            log.warning("%s: %s %s for a missing %s", cells.file.name, fate, rows, what)
        if self._options.missing == "mean" and len(cells.gaps):
            count = int(cells.gaps.sum(where=True if is_kept is None else is_kept))
            if count:
                values = counted(count, "missing value")
                log.warning("%s: filled in %s with the points' mean", cells.file.name, values)
        return origin

    def _joined(
        self, name: str, points: RowSource, labels: RowSource, origin: Origin, asked: Cells | None
    ) -> Dataset:
        queries: RowSource = np.empty((0, points.shape[1]))
        theirs = Origin()
        if asked:
            theirs = self._origin(asked, None, "gave no answer to")
            queries = self.coding.coordinates(asked, theirs.kept)
            self.coding.warn_of_unseen(asked)

        def rows(place: slice) -> Choice:
            return place if origin.kept is None else origin.kept[place]

        return Dataset(
            name, len(points), points.shape[1], len(queries), None,
            lambda first, last: (points[first:last], labels[rows(slice(first, last))]),
            lambda first, last: queries[first:last],
            of_points=origin, of_queries=theirs,
        )  # fmt: skip


def unlabelled(n: int) -> RowSource:
    return np.broadcast_to(np.int32(0), n)


def _shared(table: TableFile, options: TableOptions) -> list[str]:
    """The training table's names that a table of queries should have too."""
    label = None if options.labels_file else options.label
    unused = {table.names.match(name or "") for name in (label, options.id, *options.ignored)}
    return [c for c in table.names.columns if c and c not in unused] if table.names.named else []
