"""A table's points as a saved index, with what it takes to read later queries in the same way."""

from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from knn.arrays import RowSource
from knn.errors import InputError, file_error
from knn.formats.arrays import as_points
from knn.formats.index_file import Stored, read_index, store
from knn.formats.output import Output
from knn.metrics import Metric
from knn.standardise import Scale
from knn.tasks.dataset import Origin
from knn.tasks.tables.coding import Coding, column_means


class Saved(NamedTuple):
    """The points are as they are measured: coded, filled in, standardised, and in radians."""

    points: RowSource
    metric: Metric
    origin: Origin
    coding: Coding
    scale: Scale | None = None
    id_column: str | None = None

    def write(self, output: Output) -> None:
        kept, total, ids = self.origin
        held = None if kept is None else np.bincount(kept, minlength=total).astype(bool)
        titles = self.coding.titles if self.coding.named else None
        table = {
            "coding": asdict(self.coding),
            "scale": self.scale and [part.tolist() for part in self.scale],
            "id": self.id_column,
            "ids": None if ids is None else ids.to_list(),
        }
        name, p = self.metric.name, self.metric.p
        store(output, Stored(self.points, name, p, titles, held=held, table=table))

    @classmethod
    def read(cls, path: str) -> "Saved":
        """It also takes what `Index.save` wrote."""
        stored = read_index(path)
        table = stored.table
        try:
            metric = Metric(stored.metric, stored.p)
            metric.check(points := as_points(stored.points[:], is_ours=True), "points")
        except InputError as error:
            raise file_error(path, None, str(error)) from error
        if not len(points):
            raise file_error(path, None, "the index has no points")
        if table is None:
            columns = list(stored.columns or map(str, range(points.shape[1])))
            is_named = stored.columns is not None and len(set(columns)) == len(columns)
            columns = columns if is_named else list(map(str, range(points.shape[1])))
            coding = Coding(columns, is_named, [columns], {})
            return cls(points, metric, Origin.of(stored.held, None), coding)
        try:
            ids = None if table["ids"] is None else pl.Series(table["ids"])
            if ids is not None:  # rows that `Index.add` has brought have none
                rows = len(points if stored.held is None else stored.held)
                ids = ids.extend_constant(None, max(rows - len(ids), 0))
            scale = Scale.saved_in(table, points.shape[1])
            coding, origin = Coding(**table["coding"]), Origin.of(stored.held, ids)
            return cls(points, metric, origin, coding, scale, table["id"])
        except (TypeError, KeyError, ValueError) as error:
            raise file_error(path, None, "the saved index is damaged") from error

    def with_means(self) -> "Saved":
        """Only an index that no table gave lacks them, and its points are as they were given."""
        means = self.coding.means or column_means(self.points).tolist()
        return self._replace(coding=replace(self.coding, means=means))
