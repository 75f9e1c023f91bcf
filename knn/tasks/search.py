"""The pipeline's search, in one process. knn.tasks.distributed is the same under MPI."""

from collections.abc import Iterator
from typing import NamedTuple

from codegen.shape import Shape
from knn.arrays import Doubles, Labels
from knn.formats.dataset import Dataset, Method
from knn.plan import placement
from knn.plan.batch import OnProgress
from knn.plan.planner import kernel_named
from knn.search.nearest import nearest
from knn.search.neighbours import Neighbours, checked_k
from knn.tasks.loading import Loader
from knn.tasks.vote import inverse_distances


class Found(NamedTuple):
    """The neighbours of some queries."""

    first: int  # the number of the first query
    neighbours: Neighbours
    labels: Labels  # the neighbours' labels

    def weights(self, method: Method) -> Doubles | None:
        """Returns the weights of the neighbours' votes, or None if all count equally."""
        return inverse_distances(self.neighbours.distances) if method.weighted else None


class Search:
    """Reads a dataset, and searches for its queries, or for each point among the others."""

    split: str | None = None  # what the MPI ranks have divided: "queries" or "points"

    def __init__(
        self, dataset: Dataset, method: Method, k: int, *, of_points: bool = False
    ) -> None:
        self.k = checked_k(k, dataset.n, among_others=of_points)
        shape = Shape(method.metric.columns(dataset.d), k, method.metric.formula)
        sizes = dataset.n, dataset.n if of_points else dataset.q
        kernel = kernel_named(method.kernel, shape.power)
        devices = placement.for_one_job(method.devices, kernel, shape, *sizes)
        if dataset.job:
            dataset.job.devices = devices
        reader = dataset.job.kernel_reader if dataset.job else None
        if reader and (unprepared := reader.unprepared):
            from knn.plan.precompile import beside_parser

            beside_parser(unprepared, devices.best, kernel, shape, *sizes)

        loader = Loader(dataset, method._replace(devices=devices))
        points, self.labels = loader.points(0, dataset.n)
        queries = loader.all_queries()  # always read, so that a fault in them is reported
        self.queries = None if of_points else queries
        self.index = loader.index(points)
        self.executor = self.index.executor

    def found(self, on_progress: OnProgress) -> Iterator[Found]:
        queries = self.index.begin(self.queries)
        for place, neighbours in nearest(self.index, queries, self.k, None, on_progress):
            yield Found(place.start, neighbours, self.labels[neighbours.rows])
