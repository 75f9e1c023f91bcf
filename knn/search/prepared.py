"""A snapshot on an executor: from queries as kernels see them to their keys.

Where the queries have groups, each meets only the points of its own. The small groups of a batch
are searched together, by brute force in one launch. A large one is searched alone, as an index of
its own would be, and keeps its tree or its codes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from codegen.shape import ceil_div
from knn.arrays import Choice, Floats, Keys, Longs, RowSource
from knn.plan.batch import Batch, ResultMode
from knn.plan.budget import left_for_search
from knn.points.numbering import Subset
from knn.points.snapshot import Snapshot
from knn.runtime.devices import Selection
from knn.runtime.keys import rows_of
from knn.search.executor import Executor, Route
from knn.stored import Stored, scaled

HOST_COPIES = 3  # of a batch that is converted or restricted, as a share of what kernels need
LARGE_VALUES = 1 << 17  # a group of this size is faster alone, if a call has few queries
QUERIES_IN_A_VECTOR = 8  # brute force takes no longer for these than for one
# In a batch, one more plan and launch take as long as brute force does for so many products.
PRODUCTS_PER_LAUNCH = 40_000_000


class PreparedSearch:
    """Searches a snapshot's points, or a subset of them. Threads may share it.

    It keeps what one call has worked out for the next, so an Index holds on to it. With `groups`,
    one for each query, it is only for the queries of one call.
    """

    def __init__(
        self,
        executor: Executor,
        snapshot: Snapshot,
        subset: Subset | None = None,
        groups: Longs | None = None,
        route: Route | None = None,
    ) -> None:
        self.executor, self.snapshot, self.groups = executor, snapshot, groups
        self.subset = subset or snapshot.numbering.live
        self._route = route  # to all the points, once it is needed
        self.without_copies: dict[int, PreparedSearch | None] = {}  # by k; see knn.search.products
        self._copy: Route | None = None  # to a copy of the subset, once that has been worth it

    @classmethod
    def of(
        cls,
        stored: Stored,
        devices: Selection,
        kernel: str | None,
        memory: int | str | None,
        usual_cap: int | None = None,
    ) -> "PreparedSearch":
        """Makes the first search of some points. `usual_cap` applies if there is no `memory`."""
        snapshot = Snapshot(stored)
        cap = usual_cap if memory is None else left_for_search(memory, snapshot)
        d, formula = snapshot.transform.d, stored.metric.formula
        return cls(Executor(d, formula, devices, kernel=kernel, memory=cap), snapshot)

    @property
    def route(self) -> Route:
        self._route = self._route or Route(self.executor, self.snapshot.segments)
        return self._route

    def begin(self, queries: RowSource | None) -> RowSource | None:
        """Starts a call. It checks the queries, and puts them on the points' scale."""
        self.executor.begin_call()
        if queries is None:
            return None
        self.snapshot.metric.check(queries, "queries")
        return scaled(queries, self.snapshot.scale)

    def among(self, subset: Subset | None, groups: Longs | None) -> "PreparedSearch":
        """Returns the search among another subset of the points, for queries in these groups."""
        if subset is self.subset and groups is self.groups:
            return self
        return PreparedSearch(self.executor, self.snapshot, subset, groups, self.route)

    def part(self, queries: Choice) -> "PreparedSearch":
        """Returns the search for some of the queries that this one is for."""
        return self if self.groups is None else self.among(self.subset, self.groups[queries])

    def by_group(self, some: Longs) -> Iterator[tuple[Longs, "PreparedSearch"]]:
        """Divides some of its queries into those that meet the same points, each with a search."""
        parts = [some]
        if self.groups is not None:
            some = some[self.groups[some].argsort(kind="stable")]
            parts = np.split(some, np.flatnonzero(np.diff(self.groups[some])) + 1)
        return ((part, self.part(part)) for part in parts if len(part))

    def slots(self) -> Longs:
        """Lists the slots of the points that its first query meets."""
        if self.groups is not None:
            return self.members(self.groups[:1])[1]
        return self.subset.slots if self.subset else np.arange(self.snapshot.numbering.slots)

    def most_neighbours(self) -> int:
        """Returns a length of list that has room for all the points that a query meets."""
        if self.groups is not None:
            return sum([segment.largest_group for segment in self.snapshot.segments])
        return self.snapshot.numbering.slots

    def sizes(self, groups: Longs) -> Longs:
        """Counts the points in each of these groups, whether they are in the subset or not."""
        ranges = np.zeros((len(groups), 2), np.int64)
        for segment in self.snapshot.segments:
            ranges += segment.ranges(groups)
        return ranges[:, 1] - ranges[:, 0]

    def members(self, groups: Longs) -> tuple[Longs, Longs]:
        """Lists the groups' points in order, as pairs of a place in `groups` and a slot."""
        parts = [np.empty(0, np.int64)]
        for segment in self.snapshot.segments:
            firsts, lasts = segment.ranges(groups).T
            places = np.arange(len(groups)).repeat(lasts - firsts)
            rows = np.arange(len(places)) + (lasts - (lasts - firsts).cumsum())[places]
            parts.append(places << 32 | segment.slots_of(rows))
        pairs = np.sort(np.concatenate(parts))
        if self.subset:
            pairs = pairs[self.subset.flags[rows_of(pairs)]]
        return pairs >> 32, rows_of(pairs).astype(np.int64)

    def batches(self, q: int, k: int) -> Iterator[slice]:
        """Cuts q queries into batches that have room for k keys each."""
        first = 0
        while left := q - first:  # one at a time, since a failure may make the later ones smaller
            most = self.route.batch_size(k)
            if self.executor.memory and (self.snapshot.is_rounded or self.subset):
                most = ceil_div(most, HOST_COPIES)
            size = left if left <= most else ceil_div(left, ceil_div(left, most))
            yield slice(first, first + size)
            first += size

    def keys(self, queries: Floats, k: int, later: int = 0, **fields: Any) -> Keys:
        """Finds a batch's counts, or its lists of k sorted keys, which may end in empty places.

        `later` more queries are still to come. The other `fields` are those of a Batch.
        """
        shape, expected = self.executor.shape(k), len(queries) + later
        batch = Batch(queries, shape, expected, groups=self.groups, **fields)
        if self.snapshot.metric.zero_score is None or queries.any(axis=1).all():
            return self._search(batch)
        keys, is_zero = batch.nothing(), ~queries.any(axis=1)
        for zeros, search in self.by_group(np.flatnonzero(is_zero)):
            keys[zeros] = search._of_zero_rows(batch.part(zeros))
            batch.on_progress(len(zeros))
        if len(others := np.flatnonzero(~is_zero)):
            keys[others] = self.part(others)._search(batch.part(others))
        return keys

    def _search(self, batch: Batch) -> Keys:
        if self.groups is not None:
            return self._in_groups(batch, self.groups)
        return self._among_subset(batch, self.subset) if self.subset else self.route.search(batch)

    def _among_subset(self, batch: Batch, subset: Subset) -> Keys:
        """Searches with the other points masked, or in a copy of the subset if that is quicker."""
        from knn.plan.subset import is_worth_copying

        whole = self.route
        if self._copy is None:
            if subset.count and whole.n and not is_worth_copying(subset, whole.segments[0], batch):
                return whole.search(batch._replace(allowed=subset.flags))
            segments = (segment.among(subset.flags) for segment in whole.segments)
            self._copy = Route(self.executor, tuple(filter(len, segments)))
        return self._copy.search(batch)

    def _in_groups(self, batch: Batch, groups: Longs) -> Keys:
        masked = batch._replace(allowed=self.subset.flags) if self.subset else batch
        if not len(alone := self._alone(groups)):
            return self.route.search(masked)
        keys, rest = batch.nothing(), np.delete(np.arange(len(groups)), alone)
        for some, _ in self.by_group(alone):
            route = self._route_to(groups[some[:1]])
            search = PreparedSearch(self.executor, self.snapshot, self.subset, route=route)
            expected = batch.expected * len(some) // len(groups)
            keys[some] = search._search(batch.part(some)._replace(expected=expected, groups=None))
        if len(rest):
            keys[rest] = self.route.search(masked.part(rest))
        return keys

    def _alone(self, groups: Longs) -> Longs:
        """Finds the queries whose groups are to be searched alone."""
        d = self.executor.d
        if not self.executor.may_mix_groups:
            return np.arange(len(groups))
        if len(groups) <= QUERIES_IN_A_VECTOR:
            if self.most_neighbours() * d < LARGE_VALUES:
                return np.arange(0)
            return np.flatnonzero(self.sizes(groups) * d >= LARGE_VALUES)
        own, counts = np.unique(groups, return_counts=True)
        products = self.sizes(own) * (d + 1) * np.maximum(counts, QUERIES_IN_A_VECTOR)
        return np.flatnonzero(np.isin(groups, own[products >= PRODUCTS_PER_LAUNCH]))

    def _route_to(self, group: Longs) -> Route:
        if (route := self.route.to_groups.get(number := group.item())) is None:
            is_kept = self.sizes(group).item() * self.executor.d >= LARGE_VALUES // 16
            parts = (segment.of_group(number, is_kept=is_kept) for segment in self.route.segments)
            route = Route(self.executor, tuple(filter(len, parts)))
            if is_kept:
                self.route.to_groups[number] = route
        return route

    def _of_zero_rows(self, batch: Batch) -> Keys:
        """Answers queries that are all zeros, which have the same score with every point."""
        score, slots = self.snapshot.metric.zero_score, self.slots()
        assert score is not None
        keys, bounds, k = batch.nothing(), batch.upper_bounds, batch.shape.k
        reaching = slice(None) if bounds is None else bounds >> 32 >= score
        if batch.mode is ResultMode.COUNT:
            keys[reaching] = len(slots)
        else:
            keys[reaching, : len(slots)] = slots[:k] + (score << 32)
        return keys
