"""The one way into a search, for the library and for the commands."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import SINGLE, Floats, Longs, RowSource, held_bytes, is_small_and_sound
from knn.errors import InputError
from knn.formats.stored import Stored
from knn.limits import MAX_POINTS
from knn.metrics import metric_named
from knn.plan.batch import OnProgress, no_progress
from knn.plan.tiers import specialise_later
from knn.points.snapshot import Snapshot
from knn.runtime.devices import Selection
from knn.search.executor import Executor
from knn.search.nearest import nearest
from knn.search.neighbours import Neighbours, checked_k
from knn.search.prepared import PreparedSearch
from knn.system.forks import new_lock
from knn.system.memory import require_memory


class Index:
    """Exact nearest-neighbour search among `points`, an array with one row per point.

    `metric` is euclidean, manhattan, chebyshev, cosine, haversine, inner_product, or minkowski
    with the power `p`. `device` and `kernel` take what `knn-gen devices` and `knn-gen kernels`
    list. They change the speed, never the answer. So does `memory`, in bytes or as "512M", which
    caps what a search holds at a time. The points are copied, unless they are a file that is mapped
    read-only.
    """

    # What checks arrays and files is imported where it is used. A job file needs none of it.

    def __init__(
        self,
        points: ArrayLike,
        *,
        metric: str = "euclidean",
        p: float | None = None,
        device: str | int | None = None,
        kernel: str | None = None,
        memory: int | str | None = None,
    ) -> None:
        stored = Stored.of(points, metric_named(metric, p))
        self._open(stored, device, kernel, stored.usual_cap if memory is None else memory)

    def __len__(self) -> int:
        return self._search.snapshot.numbering.alive

    def __repr__(self) -> str:
        snapshot = self._search.snapshot
        d, metric = snapshot.values.shape[1], snapshot.metric
        power = "" if metric.p is None else f" with p = {metric.p:g}"
        return f"<knn.Index of {len(self):,} × {d:,} points, {metric.name}{power}>"

    @property
    def nbytes(self) -> int:
        """The host's memory that it holds: the points, unless they are mapped, and all layouts."""
        kept = (shard.arrays() for shard in self.executor.shards)
        return held_bytes(chain(self._search.snapshot.arrays(), *kept))

    def search(
        self,
        queries: ArrayLike | None,
        k: int,
        *,
        where: ArrayLike | None = None,
        max_distance: ArrayLike | None = None,
    ) -> tuple[Floats, Longs]:
        """The distances and rows of each query's k nearest points, nearest first.

        Both have the shape (len(queries), k), or (k,) for one query as a 1-D array. Of equally near
        points, the first row wins. With None for `queries`, each point is a query that leaves out
        its own row. `where`, a mask or an array of rows, and `max_distance` restrict the
        neighbours. A place that then stays empty has the row -1.
        """
        search = self._begin(where)
        asked, is_one = (None, False) if queries is None else self._checked(queries, "queries")
        metric, numbering = search.snapshot.metric, search.snapshot.numbering
        q = numbering.alive if asked is None else len(asked)
        is_restricted = where is not None or max_distance is not None
        k = checked_k(
            k, MAX_POINTS if is_restricted else numbering.alive, among_others=asked is None
        )

        require_memory(12 * q * k, "the result")
        distances, rows = np.empty((q, k), SINGLE), np.empty((q, k), np.int64)
        most = min(k, max(numbering.slots - 1, 0) if asked is None else numbering.slots)
        if most < k:
            distances[:, most:], rows[:, most:] = metric.nowhere, -1
        for place, found in nearest(search, asked, most, max_distance) if most else ():
            distances[place, :most] = found.single_distances
            rows[place, :most] = numbering.rows_at(found.rows)
        specialise_later()
        return (distances[0], rows[0]) if is_one else (distances, rows)

    def search_radius(
        self, queries: ArrayLike | None, radius: ArrayLike, *, where: ArrayLike | None = None
    ) -> tuple[Floats, Longs, Longs]:
        """The distances, rows and offsets of the points within `radius` of each query.

        Query i's are at `offsets[i]:offsets[i + 1]`, in the order of `search`. `radius` is
        one number or one for each query, and a point at exactly that distance is within it.
        """
        from knn.search.radius import RadiusQuery

        search = self._begin(where)
        asked = None if queries is None else self._checked(queries, "queries")[0]
        distances, slots, offsets = RadiusQuery.of(search, asked, radius).neighbours()
        return distances, np.asarray(search.snapshot.numbering.rows_at(slots), np.int64), offsets

    def count_radius(
        self, queries: ArrayLike | None, radius: ArrayLike, *, where: ArrayLike | None = None
    ) -> Longs:
        """How many points `search_radius` would give for each query. It keeps none of them."""
        from knn.search.radius import RadiusQuery

        search = self._begin(where)
        asked, is_one = (None, False) if queries is None else self._checked(queries, "queries")
        counts = RadiusQuery.of(search, asked, radius).counts()
        return counts[0] if is_one else counts

    def add(self, points: ArrayLike) -> Longs:
        """Adds points, and returns their rows, which follow all that there have ever been."""
        from knn.formats.arrays import in_common_type

        more = self._checked(points, "points")[0][:]
        with self._changing:
            snapshot = self._search.snapshot
            if snapshot.numbering.slots + len(more) > MAX_POINTS:
                raise InputError(f"an index holds at most {MAX_POINTS:,} points")
            rows = snapshot.numbering.issued + np.arange(len(more))
            if len(more):
                self._change_to(snapshot.with_more(in_common_type(snapshot.values, more)))
        return rows

    def remove(self, rows: ArrayLike) -> None:
        """Removes rows. The others keep their numbers, and these are never used again."""
        from knn.formats.rows import as_distinct_rows

        with self._changing:
            snapshot = self._search.snapshot
            numbers = as_distinct_rows(rows, snapshot.numbering.issued, snapshot.numbering.alive)
            if len(numbers):
                self._change_to(snapshot.without(numbers))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the points, their rows and the metric to a file, whole or not at all."""
        from knn.formats.index_file import write_index

        write_index(os.fspath(path), self._stored())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | int | None = None,
        kernel: str | None = None,
        memory: int | str | None = None,
        mmap: bool = False,
    ) -> "Index":
        """The index that `save` wrote, on any device. With `mmap`, its points stay in the file."""
        from knn.formats.index_file import read_index

        stored = read_index(os.fspath(path), in_place=mmap)
        return cls.of(stored, device, kernel, stored.usual_cap if memory is None else memory)

    def __getstate__(self) -> dict[str, Any]:
        from knn.formats.index_file import as_state

        return as_state(self._stored()) | self._choices

    def __setstate__(self, state: dict[str, Any]) -> None:
        from knn.formats.index_file import from_state

        self._open(from_state(state), state["device"], state["kernel"], state["memory"])

    # The commands' side, which is private. They bring rows that are checked, and need not be in
    # memory, and they take the answer batch by batch.

    @classmethod
    def of(
        cls, stored: Stored, device: object, kernel: str | None, memory: int | str | None
    ) -> "Index":
        """`device` may be a Selection."""
        index = cls.__new__(cls)
        index._open(stored, device, kernel, memory)
        return index

    def batches(
        self,
        queries: RowSource | None,
        k: int,
        max_distance: float | None = None,
        on_progress: OnProgress = no_progress,
        later: int = 0,
    ) -> Iterator[tuple[slice, Neighbours]]:
        """`search`, with slots for rows. `later` more queries are still to come."""
        asked = None if queries is None else self._admitted(queries, "queries")
        return nearest(self._begin(), asked, k, max_distance, on_progress, later)

    def radius_batches(
        self, queries: RowSource | None, radius: float
    ) -> Iterator[tuple[int, Floats, Longs, Longs]]:
        """The number of each batch's first query, and `search_radius` with slots for rows."""
        from knn.search.radius import in_batches

        asked = None if queries is None else self._admitted(queries, "queries")
        return in_batches(self._begin(), asked, radius)

    def _open(
        self, stored: Stored, device: object, kernel: str | None, memory: int | str | None
    ) -> None:
        points, metric, self._columns, held, self._scale, self._table = stored
        name = None if device is None else str(device)
        self._choices = {"device": name, "kernel": kernel, "memory": memory}
        devices = device if isinstance(device, Selection) else Selection(name)
        d = metric.columns(points.shape[1])
        self.executor = Executor(d, metric.power, devices, kernel=kernel, memory=memory)
        self._search = PreparedSearch(self.executor, Snapshot.of(points, metric, held))
        self._changing = new_lock()  # searches take none, since a change only replaces `_search`

    def _change_to(self, snapshot: Snapshot) -> None:
        if snapshot.is_due_for_rebuild:
            from knn.formats.arrays import as_array, as_points

            with suppress(MemoryError):  # it is right as it is
                points = as_points(as_array(snapshot.live_values()), is_ours=True)
                snapshot = Snapshot.of(points, snapshot.metric, snapshot.numbering.held())
        self._search = PreparedSearch(self.executor, snapshot)

    def _stored(self) -> Stored:
        """The index as it is now, without the removed points."""
        snapshot = self._search.snapshot
        points, held = snapshot.live_values(), snapshot.numbering.held()
        return Stored(points, snapshot.metric, self._columns, held, self._scale, self._table)

    def _begin(self, where: ArrayLike | None = None) -> PreparedSearch:
        """What a call searches from its start to its end, whatever changes meanwhile."""
        self.executor.begin_call()
        search = self._search
        if where is None:
            return search
        from knn.formats.rows import as_where

        numbering = search.snapshot.numbering
        return search.among(numbering.subset(as_where(where, numbering.issued, numbering.alive)))

    def _checked(self, values: ArrayLike, what: str) -> tuple[RowSource, bool]:
        """A user's rows, and whether they were a single one in one dimension."""
        rows: Any = values
        if is_small_and_sound(rows) and 1 <= rows.ndim <= 2:
            is_one = rows.ndim == 1
            rows = rows[None] if is_one else rows
        else:
            from knn.formats.arrays import as_queries

            rows, is_one = as_queries(values, self._columns, what)
        if rows.shape[1] != (d := self._search.snapshot.values.shape[1]):
            theirs = "the points have" if what == "queries" else "the index has"
            raise InputError(f"{what} have {rows.shape[1]} columns, but {theirs} {d}")
        return self._admitted(rows, what), is_one

    def _admitted(self, rows: RowSource, what: str) -> RowSource:
        """On the points' scale, and with a meaning under the metric."""
        rows = self._scale.apply_lazily(rows) if self._scale else rows
        self._search.snapshot.metric.check(rows, what)
        return rows
