"""The pipeline's search on the ranks of MPI. Each reads its own part of the dataset."""

from collections.abc import Iterator

import numpy as np

from codegen.shape import Shape, ceil_div
from knn.arrays import Keys, Labels, RowSource, Values, sample_rows
from knn.errors import InputError
from knn.formats.dataset import Dataset, Method
from knn.metrics.transform import SAMPLE_POINTS, Transform
from knn.parallel.ranks import Ranks
from knn.plan import placement
from knn.plan.batch import OnProgress
from knn.plan.budget import (
    Budget,
    even_parts,
    host_memory,
    largest_batch,
    left_for_search,
    point_bytes,
)
from knn.plan.planner import kernel_named
from knn.points.snapshot import Snapshot
from knn.runtime.devices import Selection
from knn.runtime.keys import rows_of
from knn.search.executor import Executor
from knn.search.nearest import nearest, refined
from knn.search.neighbours import Neighbours, checked_k
from knn.search.prepared import PreparedSearch
from knn.stored import Stored, scaled
from knn.system import log
from knn.tasks.search import Found, Loader, Search

# Splitting the points saves a rank their copy and most of a tree's build, but not its searches.
POINTS_PER_QUERY_BYTE = 4


class DistributedSearch(Search):
    """A Search on the ranks of MPI. Each rank yields the neighbours of its share of a batch."""

    def __init__(
        self, dataset: Dataset, method: Method, k: int, ranks: Ranks, split: str | None
    ) -> None:
        self.dataset, self.method, self.k, self._ranks = dataset, method, k, ranks
        memory, n = method.memory or host_memory() // ranks.ranks_on_node, dataset.n
        with ranks.step():
            checked_k(k, n)
            able = method.devices.for_kernel(kernel_named(method.kernel, method.metric.formula))
            devices = placement.for_rank(able, ranks.place_on_node, ranks.ranks_on_node)
            method = method._replace(devices=devices, memory=memory)
            self._loader = Loader(dataset, method)
        self._agree_on_the_file(devices)
        self.split = split or self._best_split(devices)
        with ranks.step():
            points, self.labels = self._loader.points(*ranks.share(0, n))
        with ranks.step():
            self._loader.check_queries(*ranks.share(0, dataset.q))
        if self.split == "queries" and ranks.size > 1:
            points, self.labels = self._all_points(points)
        self._is_whole = self.split == "queries" or ranks.size == 1
        if not self._is_whole:
            self._divide(points, method)
        with ranks.step():
            if self._is_whole:
                self.index = self._loader.index(points)
                self.executor = self.index.executor
            held = n if self.split == "queries" else ceil_div(n, ranks.size)
            width = min(method.metric.width(dataset.d, k, is_rounded=True), n)
            size = largest_batch(held, Shape(dataset.d, width), memory)
        self._batch = min(ranks.gather(size))

    def found(self, on_progress: OnProgress) -> Iterator[Found]:
        ranks, by_queries = self._ranks, self._is_whole
        sharers = ranks.size if by_queries else 1

        def watch(count: float) -> None:
            ranks.heed_alarms()
            if ranks.rank == 0:
                on_progress(count * sharers)

        for first, last in even_parts(0, self.dataset.q, self._batch * sharers):
            begin, end = ranks.share(first, last)
            later = (self.dataset.q - last) // sharers
            with ranks.step():
                queries = self.dataset.queries(begin, end)
            search = self._among_all if by_queries else self._among_own
            yield Found(begin, *search(queries, watch, later))

    def _among_all(
        self, queries: Values, on_progress: OnProgress, later: int
    ) -> tuple[Neighbours, Labels]:
        with self._ranks.step():
            asked = self.index.begin(queries)
            batches = nearest(self.index, asked, self.k, None, on_progress, later)
            parts = [found for _, found in batches]
            found = _joined(parts, self.k)
            labels = self.labels[found.rows]
        return found, labels

    def _among_own(
        self, queries: Values, on_progress: OnProgress, later: int
    ) -> tuple[Neighbours, Labels]:
        """Every rank searches its points for all the ranks' queries, and refines its own share."""
        ranks, whole, own = self._ranks, self._whole, self._own
        width = whole.snapshot.width(self.k)
        with ranks.step():
            queries = scaled(queries, self._scale)[:]
            self.method.metric.check(queries, "queries")
            placed = whole.snapshot.transform.apply(queries)
        everyones = np.concatenate(ranks.gather(placed))
        with ranks.step():
            self.executor.begin_call()
            q, most = len(everyones), min(width, len(self.labels))
            keys = np.empty((q, most), np.int64)
            for place in own.batches(q, most) if most else ():
                rest = later + q - place.stop
                keys[place] = own.keys(everyones[place], most, later=rest, on_progress=on_progress)
            labels = self.labels[rows_of(keys)]
        keys, labels = self._merged(keys + ranks.share(0, self.dataset.n)[0], labels, width)
        with ranks.step():
            before = rows_of(keys)[:, : self.k].copy()
            found = _joined(
                [refined(whole, queries, placed, keys, self.k)] if len(keys) else [], self.k
            )
            labels, changed = labels[:, : self.k], found.rows != before
            if changed.any():
                labels[changed] = self.dataset.all_labels()[found.rows[changed]]
        return found, labels

    def _merged(self, keys: Keys, labels: Labels, width: int) -> tuple[Keys, Labels]:
        """Exchanges the ranks' lists, and merges those of this rank's share of the queries."""
        ranks = self._ranks
        shares = [slice(*ranks.share(0, len(keys), rank)) for rank in range(ranks.size)]
        lists = ranks.world.alltoall([(keys[share], labels[share]) for share in shares])
        with ranks.step():
            keys, labels = (np.hstack(parts) for parts in zip(*lists, strict=True))
            nearest = keys.argsort(axis=1)[:, :width]
            return np.take_along_axis(keys, nearest, 1), np.take_along_axis(labels, nearest, 1)

    def _agree_on_the_file(self, devices: Selection) -> None:
        """Has each rank count the values in its part of a job file, and shares the counts."""
        ranks, job, survey = self._ranks, self.dataset.job, None
        with ranks.step():
            if job:
                job.devices = devices
                survey = job.survey(ranks.rank, ranks.size)
        own = job.header if job else self.dataset[1:4]
        sizes, surveys = zip(*ranks.gather((own, survey)), strict=True)
        with ranks.step():
            if own != sizes[0]:
                raise InputError("this is not the input that rank 0 reads")
            if job:
                job.adopt(surveys)

    def _best_split(self, devices: Selection) -> str:
        if not self.method.metric.is_distance:  # every candidate would be read from the file again
            return "queries"
        n, d, q = self.dataset[1:4]
        budgets = [Budget.of(device, None, point_bytes(d)) for device in devices.working[:1]]
        fits = self._loader.holds(n) and all(budget.holds(n) for budget in budgets)
        if not all(self._ranks.gather(fits)):
            split, reason = "points", "they do not fit on one rank"
        elif 4 * n * d > POINTS_PER_QUERY_BYTE * q * (4 * d + 8 * self.k):
            split, reason = "points", "they far outweigh the queries"
        else:
            split, reason = "queries", "there are many, and the points fit on every rank"
        if self._ranks.rank == 0:
            log.info("splitting the %s among %d ranks: %s", split, self._ranks.size, reason)
        return split

    def _divide(self, points: RowSource, method: Method) -> None:
        """Prepares a search of this rank's points, and one of all, as a single machine sees them.

        The second only refines near-ties. It reads the few points that it needs from the file.
        """
        ranks, n, metric = self._ranks, self.dataset.n, self.method.metric
        rows, (first, last) = sample_rows(n, SAMPLE_POINTS), ranks.share(0, n)
        with ranks.step():
            stored = self._loader.stored(self.dataset.all_points())
            self._scale = stored.scale
            points, every = scaled(points, self._scale), scaled(stored.points, self._scale)
            metric.check(points, "points")
            sample = points[rows[(first <= rows) & (rows < last)] - first]
        sample = np.concatenate(ranks.gather(sample))
        with ranks.step():
            transform = Transform.of(sample, metric)
            whole, own = (Snapshot(Stored(rows, metric), transform) for rows in (every, points))
            has_tiny_values = not own.is_rounded and own.any_is_tiny(points)
            self.executor = Executor(
                transform.d,
                metric.formula,
                method.devices,
                kernel=method.kernel,
                memory=left_for_search(method.memory, own),
            )
        whole.has_tiny_values = any(ranks.gather(has_tiny_values))
        self._whole, self._own = (PreparedSearch(self.executor, each) for each in (whole, own))

    def _all_points(self, own: RowSource) -> tuple[RowSource, Labels]:
        """Gives every rank all the points. Each in turn broadcasts what it has read, in pieces."""
        ranks = self._ranks
        with ranks.step():
            points, labels = self._loader.room_for(self.dataset.n)
        for sender in range(ranks.size):
            base, stop = ranks.share(0, self.dataset.n, sender)
            for first, last in ranks.world.bcast(list(self._loader.spans(base, stop)), sender):
                place = slice(first - base, last - base)
                piece = (own[place], self.labels[place]) if sender == ranks.rank else None
                points[first:last], labels[first:last] = ranks.world.bcast(piece, sender)
        return points, labels


def _joined(parts: list[Neighbours], k: int) -> Neighbours:
    """Concatenates the parts, of which there may be none."""
    none = Neighbours(np.empty((0, k), np.float32), np.empty((0, k), np.int32))
    return Neighbours(*map(np.concatenate, zip(none, *parts, strict=True)))
