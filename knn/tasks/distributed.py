"""The pipeline's search on the ranks of MPI. Each reads its own part of the dataset."""

import logging
from collections.abc import Iterator
from functools import partial

import numpy as np

from codegen.shape import Shape, ceil_div
from knn.arrays import Floats, Keys, Labels, RowSource, sample_rows
from knn.errors import InputError
from knn.parallel.ranks import Ranks
from knn.plan import placement
from knn.plan.batch import Advance
from knn.plan.budget import Budget, even_parts, host_memory, largest_batch, point_bytes
from knn.runtime.devices import Selection
from knn.runtime.keys import rows_of, values_of
from knn.search import scale
from knn.search.engine import checked_k
from knn.tasks.dataset import Dataset
from knn.tasks.loading import Loader, Method
from knn.tasks.search import Found, Search

log = logging.getLogger("knn")

# Splitting the points spares a rank their copy and most of a tree's build, but not its walks.
POINTS_PER_QUERY_BYTE = 4


class DistributedSearch(Search):
    """Each rank gets the neighbours of its share of a batch."""

    def __init__(
        self, dataset: Dataset, method: Method, k: int, ranks: Ranks, split: str | None
    ) -> None:
        self._dataset, self._metric, self._k, self._ranks = dataset, method.metric, k, ranks
        memory, n = method.memory or host_memory() // ranks.ranks_on_node, dataset.n
        with ranks.step():
            checked_k(k, n)
            devices = placement.for_rank(method.devices, ranks.place_on_node, ranks.ranks_on_node)
            method = method._replace(devices=devices, memory=memory)
            self._loader = Loader(dataset, method)
        self._agree_on_the_file(devices)
        self.split = split or self._best_split(devices)
        with ranks.step():
            points, self.labels = self._loader.points(*ranks.share(0, n))
        with ranks.step():
            self._loader.check_queries(*ranks.share(0, dataset.q))
        self._exponent = self._common_exponent(points)
        if self.split == "queries" and ranks.size > 1:
            points, self.labels = self._all_points(points)
        with ranks.step():
            if len(points):
                self.engine = method.engine(points, self._exponent)
            held = n if self.split == "queries" else ceil_div(n, ranks.size)
            size = largest_batch(held, Shape(dataset.d, k), memory)
        self._batch = min(ranks.gather(size))

    def found(self, advance: Advance) -> Iterator[Found]:
        ranks, by_queries = self._ranks, self.split == "queries"
        sharers = ranks.size if by_queries else 1

        def watch(count: float) -> None:
            ranks.heed_alarms()
            if ranks.rank == 0:
                advance(count * sharers)

        for first, last in even_parts(0, self._dataset.q, self._batch * sharers):
            begin, end = ranks.share(first, last)
            with ranks.step():
                queries = self._loader.queries(begin, end)
            if not by_queries:
                queries = np.concatenate(ranks.gather(queries))
            with ranks.step(), self._dataset.naming_lines(begin if by_queries else first):
                keys = self._search(queries, watch, (self._dataset.q - last) // sharers)
                labels = self.labels[rows_of(keys)]
            if not by_queries:
                keys, labels = self._merged(keys + ranks.share(0, self._dataset.n)[0], labels)
            with ranks.step(), self._dataset.naming_lines(begin):
                scale.check_told_apart(keys, self._dataset.n, 0)
            distances = partial(self._metric.distances, values_of(keys), self._exponent)
            yield Found(begin, keys, labels, distances)

    def _search(self, queries: Floats, advance: Advance, later: int) -> Keys:
        """The nearest among this rank's points, which may be fewer than k."""
        keys = np.empty((len(queries), min(self._k, len(self.labels))), np.int64)
        if self.engine:
            for place, found in self.engine.batches(queries, keys.shape[1], advance, later):
                keys[place] = found
        return keys

    def _merged(self, keys: Keys, labels: Labels) -> tuple[Keys, Labels]:
        """The ranks swap their lists, and each merges those of its share of the queries."""
        ranks = self._ranks
        shares = [slice(*ranks.share(0, len(keys), rank)) for rank in range(ranks.size)]
        lists = ranks.world.alltoall([(keys[share], labels[share]) for share in shares])
        with ranks.step():
            keys, labels = (np.hstack(parts) for parts in zip(*lists, strict=True))
            nearest = keys.argsort(axis=1)[:, : self._k]
            return np.take_along_axis(keys, nearest, 1), np.take_along_axis(labels, nearest, 1)

    def _agree_on_the_file(self, devices: Selection) -> None:
        """Each rank counts the values in its own stretch of a job file, and tells the others."""
        ranks, job, survey = self._ranks, self._dataset.job, None
        with ranks.step():
            if job:
                job.devices = devices
                survey = job.survey(ranks.rank, ranks.size)
        own = job.header if job else self._dataset[:3]
        sizes, surveys = zip(*ranks.gather((own, survey)), strict=True)
        with ranks.step():
            if own != sizes[0]:
                raise InputError("this is not the input that rank 0 reads")
            if job:
                job.adopt(surveys)

    def _best_split(self, devices: Selection) -> str:
        n, d, q = self._dataset[:3]
        budgets = [Budget.of(device, None, point_bytes(d)) for device in devices.working[:1]]
        fits = self._loader.holds(n) and all(budget.holds(n) for budget in budgets)
        if not all(self._ranks.gather(fits)):
            split, reason = "points", "they do not fit on one rank"
        elif 4 * n * d > POINTS_PER_QUERY_BYTE * q * (4 * d + 8 * self._k):
            split, reason = "points", "they far outweigh the queries"
        else:
            split, reason = "queries", "there are many, and the points fit on every rank"
        if self._ranks.rank == 0:
            log.info("splitting the %s among %d ranks: %s", split, self._ranks.size, reason)
        return split

    def _common_exponent(self, own: RowSource) -> int:
        """The scale that one machine would choose, from the same sample of rows."""
        ranks, rows = self._ranks, sample_rows(self._dataset.n, scale.SAMPLE_POINTS)
        first, last = ranks.share(0, self._dataset.n)
        with ranks.step():
            sample = own[rows[(first <= rows) & (rows < last)] - first]
        return scale.exponent_for(np.concatenate(ranks.gather(sample)), self._metric)

    def _all_points(self, own: RowSource) -> tuple[RowSource, Labels]:
        """Each rank in turn sends what it has read, in pieces."""
        ranks = self._ranks
        with ranks.step():
            points, labels = self._loader.room_for(self._dataset.n)
        for sender in range(ranks.size):
            base, stop = ranks.share(0, self._dataset.n, sender)
            for first, last in ranks.world.bcast(list(self._loader.spans(base, stop)), sender):
                place = slice(first - base, last - base)
                piece = (own[place], self.labels[place]) if sender == ranks.rank else None
                points[first:last], labels[first:last] = ranks.world.bcast(piece, sender)
        return points, labels
