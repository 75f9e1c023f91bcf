"""Neighbours as users see them: a line each, with the rows of their own files."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Distances, Floats, Integers, Longs
from knn.formats.tables import output
from knn.metrics import Metric
from knn.tasks.dataset import Dataset
from knn.tasks.places import EARTH_KILOMETRES
from knn.tasks.search import Found


class Lists(NamedTuple):
    """Some queries' neighbours, end to end. Query `first + i` has `counts[i]` of them."""

    first: int
    counts: Longs
    rows: Integers
    distances: Floats  # in the user's unit
    labels: NDArray[Any] | None = None


class Listing:
    def __init__(self, path: str, dataset: Dataset, metric: Metric, labels: str | None) -> None:
        """`labels` is the type of that column, if there is one."""
        self._dataset = dataset
        self.unit = EARTH_KILOMETRES if metric.name == "haversine" else 1.0
        none = np.empty(0, np.int64)
        empty = Lists(
            0, none, none, none.astype(np.float32), none.astype(labels) if labels else None
        )
        ids = {"query_id": dataset.of_queries.ids, "row_id": dataset.of_points.ids}
        self.table = output.NeighbourTable(
            path, self._columns(empty), {"label": dataset.classes, **ids}
        )

    def measured(self, distances: Distances) -> Floats:
        """In the user's unit. One that is beyond float32 becomes infinite, or 0."""
        with np.errstate(over="ignore", under="ignore"):
            scaled = distances if self.unit == 1 else distances.astype(np.float64) * self.unit
            return scaled.astype(np.float32)

    def of(self, found: Found, labels: NDArray[Any] | None = None) -> Iterator[Lists]:
        """A few queries at a time."""
        distances, rows = found.neighbours
        step = max(1, output.LINES_AT_ONCE // rows.shape[1])
        for first in range(0, len(rows), step):
            part = slice(first, first + step)
            yield Lists(
                found.first + first, np.full(len(rows[part]), rows.shape[1]), rows[part].ravel(),
                self.measured(distances[part]).ravel(),
                None if labels is None else labels[part].ravel(),
            )  # fmt: skip

    def lines(self, parts: Iterator[Lists]) -> Iterator[bytes]:
        return self.table.lines(map(self._columns, parts))

    def _columns(self, lists: Lists) -> output.Columns:
        first, counts, rows, distances, labels = lists
        queries = self._dataset.of_queries.rows(np.arange(first, first + len(counts)))
        return {
            "query": queries.repeat(counts),
            "rank": np.arange(1, len(rows) + 1) - (counts.cumsum() - counts).repeat(counts),
            "row": self._dataset.of_points.rows(rows).astype(np.int64),
            "distance": distances,
            **({} if labels is None else {"label": labels}),
        }
