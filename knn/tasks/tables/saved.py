"""A table's points as a saved index, with what it takes to read later queries in the same way."""

from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from knn.arrays import RangeRows, RowSource, pieces
from knn.errors import InputError, file_error
from knn.formats.arrays import as_points
from knn.formats.index_file import Stored, read_with_table, store
from knn.formats.output import Output
from knn.metrics import Metric
from knn.tasks.dataset import Origin
from knn.tasks.standardise import Scale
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
        points = _storable(self.points)
        store(output, Stored(points, self.metric.name, self.metric.p, titles, held=held), table)

    @classmethod
    def read(cls, path: str) -> "Saved":
        """It also takes what `Index.save` wrote."""
        stored, table = read_with_table(path)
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
            scale = table["scale"] and Scale(*map(np.array, table["scale"]))
            coding, origin = Coding(**table["coding"]), Origin.of(stored.held, ids)
            return cls(points, metric, origin, coding, scale, table["id"])
        except (TypeError, KeyError, ValueError) as error:
            raise file_error(path, None, "the saved index is damaged") from error

    def with_means(self) -> "Saved":
        """Only an index that no table gave lacks them, and its points are as they were given."""
        means = self.coding.means or column_means(self.points).tolist()
        return self._replace(coding=replace(self.coding, means=means))


def _storable(points: RowSource) -> RowSource:
    """Long doubles hold whole numbers past 2⁵³, which the file has only as integers."""
    if points[:0].dtype != np.longdouble or np.dtype(np.longdouble) == np.float64:
        return points
    for piece in pieces(points.shape[1], 0, len(points)):
        if ((values := points[piece]) % 1).any() or abs(values).max() >= 2.0**63:
            cause = "an index cannot hold whole numbers of over 15 digits beside other values"
            raise InputError(f"{cause}: count them from a later start, or give --standardise")
    return RangeRows(points.shape, lambda place: points[place].astype(np.int64))
