"""A dataset made ready to search, for the commands that take a metric and weights."""

from dataclasses import dataclass

from knn.arrays import Floats, Keys, as_matrix
from knn.dataset import Dataset, Rows
from knn.labels import Codes
from knn.metrics import Metric
from knn.progress import Progress
from knn.search.keys import rows_of
from knn.search.scale import DistanceOverflowError
from knn.space import Batches, Space
from knn.vote import Weights, inverse_distances


@dataclass(frozen=True)
class Method:
    metric: Metric
    weighted: bool = False
    standardise: bool = False
    device: str | None = None
    kernel: str | None = None
    memory: int | None = None


class Model:
    def __init__(self, dataset: Dataset, method: Method) -> None:
        self.dataset = dataset.standardised() if method.standardise else dataset
        self.method = method
        points = self._prepared(self.dataset.points, "points")
        self.space = Space(
            points, method.metric, device=method.device, kernel=method.kernel, memory=method.memory
        )

    def batches(self, queries: Rows | None, k: int) -> Batches:
        """As `Space.batches`, with a progress bar, and errors that name the line."""
        asked = queries or self.dataset.points
        prepared = None if queries is None else self._prepared(queries, "queries")
        with Progress(len(asked.values), "rows") as progress:
            try:
                for batch in self.space.batches(prepared, k, progress.advance):
                    progress.clear()
                    yield batch
            except DistanceOverflowError as error:
                raise asked.error(error.query, f"this row {error.cause}") from error

    def voters(self, keys: Keys) -> tuple[Codes, Weights | None]:
        """The neighbours' labels, and their weights unless all are equal."""
        weights = inverse_distances(self.space.distances(keys)) if self.method.weighted else None
        return self.dataset.codes.take(rows_of(keys)), weights

    def _prepared(self, rows: Rows, what: str) -> Floats:
        return self.method.metric.prepared(as_matrix(rows.values, what))
