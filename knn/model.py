"""A dataset made ready to search, for the commands that take a metric and weights."""

from dataclasses import dataclass

from codegen.shape import Shape
from knn.arrays import Floats, Keys, as_matrix
from knn.dataset import Dataset, Rows
from knn.labels import Codes
from knn.metrics import Metric
from knn.progress import Progress
from knn.search import placement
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
    """Searches for the dataset's queries or, if it has none, for each point among the others."""

    def __init__(self, dataset: Dataset, method: Method, k: int) -> None:
        self.dataset = dataset.standardised() if method.standardise else dataset
        self.method = method
        self.k = k
        self._asked = self.dataset.queries or self.dataset.points
        points, device = self._prepared(self.dataset.points, "points"), method.device
        if method.kernel is None:
            shape = Shape(points.shape[1], k, method.metric.power)
            device = placement.for_one_job(device, len(points), len(self._asked.values), shape)
        self.space = Space(
            points, method.metric, device=device, kernel=method.kernel, memory=method.memory
        )

    def batches(self) -> Batches:
        """As `Space.batches`, with a progress bar, and errors that name the line."""
        asked = self._asked
        prepared = self._prepared(asked, "queries") if self.dataset.queries else None
        with Progress(len(asked.values), "rows") as progress:
            try:
                for batch in self.space.batches(prepared, self.k, progress.advance):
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
