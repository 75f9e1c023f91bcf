"""`Index`, the library's main class."""

import os
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from knn.arrays import SINGLE, Doubles, Floats, Longs, RowSource, Values, chosen, held_bytes
from knn.checks.arrays import as_points
from knn.checks.rows import as_distinct_rows, as_rows, as_where, checked_radii
from knn.errors import InputError
from knn.formats.index_file import read_index, write_index
from knn.formats.state import as_state, from_state
from knn.intake import checked_additions, checked_groups, checked_points, checked_rows
from knn.limits import MAX_POINTS
from knn.metrics import metric_named
from knn.packed import as_array, as_numbers
from knn.plan.tiers import specialise_later
from knn.points.snapshot import Snapshot
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.search import periodic
from knn.search.nearest import nearest
from knn.search.neighbours import checked_k
from knn.search.prepared import PreparedSearch
from knn.search.radius import RadiusQuery
from knn.search.saved_codes import with_codes
from knn.stored import Stored, scaled
from knn.system.forks import new_lock
from knn.system.memory import require_memory


class Index:
    """Exact nearest-neighbour search among `points`, an array with one row per point.

    `metric` is euclidean, manhattan, chebyshev, cosine, haversine, inner_product, hamming, jaccard,
    or minkowski with the power `p`. With `groups`, a whole number for each point, a query meets
    only its own group's. With `box`, distances wrap round at that length. With `dtype`, the points
    and all that are added are rounded to that type. `device`, `kernel` and `memory` change the
    speed, never the answer. The points are copied, unless they are a file that is mapped read-only.
    """

    __iter__ = None  # its rows need not be 0, 1, 2...

    def __init__(
        self,
        points: ArrayLike,
        *,
        metric: str = "euclidean",
        p: float | None = None,
        groups: ArrayLike | None = None,
        box: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        device: str | int | None = None,
        kernel: str | None = None,
        memory: int | str | None = None,
    ) -> None:
        stored = checked_points(points, metric_named(metric, p), groups, box, dtype)
        self._open(stored, device, kernel, memory)

    def __len__(self) -> int:
        return self._search.snapshot.numbering.alive

    def __repr__(self) -> str:
        snapshot = self._search.snapshot
        bits, metric = self._form.bits, snapshot.metric
        d = bits.length if bits else snapshot.values.shape[1]
        power = "" if metric.p is None else f" with p = {metric.p:g}"
        return f"<knn.Index of {len(self):,} × {d:,} points, {metric.name}{power}>"

    def __getitem__(self, rows: Any) -> Values:
        """Returns the points of some rows, as they were given. A slice skips removed rows."""
        self.check_file()
        snapshot, bits = self._search.snapshot, self._form.bits
        numbering, is_slice = snapshot.numbering, isinstance(rows, slice)
        numbers = as_rows(rows, numbering.issued, numbering.alive)
        slots = numbering.slots_of_live(numbers.ravel(), skips_removed=is_slice)
        points = as_numbers(as_array(chosen(snapshot.given, slots)))
        points = bits.as_given(points) if bits else points
        return points if is_slice else points.reshape(*numbers.shape, points.shape[1])

    @property
    def rows(self) -> Longs:
        """The numbers of the rows that have not been removed, in ascending order."""
        return self._search.snapshot.numbering.live_rows()

    @property
    def nbytes(self) -> int:
        """The bytes that it holds on the host: the points, unless mapped, and all layouts."""
        return held_bytes(self._search, stop_at=Device)  # which other indexes share

    def search(
        self,
        queries: ArrayLike | None,
        k: int,
        *,
        where: ArrayLike | None = None,
        max_distance: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> tuple[Floats, Longs]:
        """Finds the distances and rows of each query's k nearest points, nearest first.

        Both have the shape (len(queries), k), or (k,) for one query as a 1-D array. Of equally near
        points, the first row wins. With None for `queries`, each point is a query that leaves out
        its own row. `where`, a mask or an array of rows, `max_distance` and the queries' `groups`
        restrict the neighbours. A place that then stays empty has the row -1.
        """
        search, asked, is_one = self._begin(queries, where, groups)
        snapshot, numbering = search.snapshot, search.snapshot.numbering
        q = numbering.alive if asked is None else len(asked)
        is_restricted = where is not None or max_distance is not None or search.groups is not None
        k = checked_k(
            k, MAX_POINTS if is_restricted else numbering.alive, among_others=asked is None
        )

        require_memory(12 * q * k, "the result")
        distances, rows = np.empty((q, k), SINGLE), np.empty((q, k), np.int64)
        most = min(k, max(numbering.slots - 1, 0) if asked is None else numbering.slots)
        if most < k:
            distances[:, most:], rows[:, most:] = snapshot.metric.nowhere, -1
        find = periodic.nearest if snapshot.box else nearest
        for place, found in find(search, asked, most, max_distance) if most else ():
            distances[place, :most] = found.single_distances
            rows[place, :most] = numbering.rows_at(found.rows)
        specialise_later()
        return (distances[0], rows[0]) if is_one else (distances, rows)

    def search_radius(
        self,
        queries: ArrayLike | None,
        radius: ArrayLike,
        *,
        where: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> tuple[Floats, Longs, Longs]:
        """Finds the distances, rows and offsets of the points within `radius` of each query.

        Query i's are at `offsets[i]:offsets[i + 1]`, in the order of `search`. `radius` is
        one number or one for each query, and a point at exactly that distance is within it.
        """
        search, asked, _ = self._begin(queries, where, groups)
        query, own = _within(search, asked, radius)
        distances, slots, offsets = query.neighbours(own)
        return distances, np.asarray(search.snapshot.numbering.rows_at(slots), np.int64), offsets

    def count_radius(
        self,
        queries: ArrayLike | None,
        radius: ArrayLike,
        *,
        where: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Longs:
        """Counts the points that `search_radius` would give for each query, and keeps none."""
        search, asked, is_one = self._begin(queries, where, groups)
        query, own = _within(search, asked, radius)
        counts = query.counts(own)
        return counts[0] if is_one else counts

    def add(self, points: ArrayLike, *, groups: ArrayLike | None = None) -> Longs:
        """Adds points, and returns their row numbers, which follow all that were ever used."""
        self.check_file()
        with self._changing:
            snapshot = self._search.snapshot
            more = checked_additions(points, self._form, snapshot.given)
            if snapshot.numbering.slots + len(more) > MAX_POINTS:
                raise InputError(f"an index holds at most {MAX_POINTS:,} points")
            own = checked_groups(groups, snapshot, len(more), "points")
            rows = snapshot.numbering.issued + np.arange(len(more))
            if len(more):
                self._change_to(snapshot.with_more(more, own))
        return rows

    def remove(self, rows: ArrayLike) -> None:
        """Removes rows. The others keep their numbers, and these are never used again."""
        self.check_file()
        with self._changing:
            snapshot = self._search.snapshot
            numbers = as_distinct_rows(rows, snapshot.numbering.issued, snapshot.numbering.alive)
            if len(numbers):
                self._change_to(snapshot.without(numbers))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the points, their rows and codes and the metric to a file, whole or not at all."""
        self.check_file()
        devices = [state.device for state in self.executor.states]
        write_index(os.fspath(path), with_codes(self._stored(self._search.snapshot), devices))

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
        """Reads an index that `save` wrote. With `mmap`, its points stay in the file."""
        return cls.of(read_index(os.fspath(path), in_place=mmap), device, kernel, memory)

    def __getstate__(self) -> dict[str, Any]:
        self.check_file()
        return as_state(self._stored(self._search.snapshot)) | self._choices

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._open(from_state(state), state["device"], state["kernel"], state["memory"])

    # What follows is private. `knn.nearest` and the estimators use it.

    @classmethod
    def of(cls, stored: Stored, device: Any, kernel: str | None, memory: Any) -> "Index":
        """Makes an index of points that have been checked."""
        index = cls.__new__(cls)
        index._open(stored, device, kernel, memory)
        return index

    def check_file(self) -> None:
        """Refuses to go on if the points lie in a mapped file, and that has been written to."""
        if file := self._form.file:
            file.check()

    def measure(self, queries: Any, lines: Longs, slots: Longs) -> Doubles:
        """Returns the float64 distance from each point slots[i] to the query lines[i]."""
        snapshot = self._search.snapshot
        if queries is None:
            return snapshot.distances(snapshot.values, lines, slots)
        asked = scaled(checked_rows(queries, self._form, "queries")[0], snapshot.scale)
        return snapshot.distances(asked, lines, slots)

    def _open(self, stored: Stored, device: Any, kernel: Any, memory: Any) -> None:
        name = None if device is None else str(device)
        self._search = PreparedSearch.of(stored, Selection(name), kernel, memory, stored.usual_cap)
        self.executor = self._search.executor
        self._choices = {"device": name, "kernel": kernel, "memory": memory}
        # All that stays the same while the points change.
        self._form = stored._replace(
            points=stored.points[:0].copy(), held=None, groups=None, codes=None
        )
        self._changing = new_lock()  # searches take none, since a change only replaces `_search`

    def _change_to(self, snapshot: Snapshot) -> None:
        if snapshot.is_due_for_rebuild:
            with suppress(MemoryError):  # the snapshot is still right without a rebuild
                stored = self._stored(snapshot)
                points: RowSource = as_array(stored.points)
                if not stored.bits:
                    points = as_points(points[:], fixed=stored.dtype, is_ours=True)
                snapshot = Snapshot(stored._replace(points=points))
        self._search = PreparedSearch(self.executor, snapshot)

    def _stored(self, snapshot: Snapshot) -> Stored:
        """Returns the index as a snapshot has it, without the removed points."""
        points, held = snapshot.live(snapshot.given), snapshot.numbering.held()
        return self._form._replace(points=points, held=held, groups=snapshot.live_groups())

    def _begin(
        self, queries: Any, where: Any, groups: Any
    ) -> tuple[PreparedSearch, RowSource | None, bool]:
        """Starts a call. Returns the search that it keeps using, whatever changes meanwhile.

        It also returns the checked queries, and whether they were a single 1-D row.
        """
        self.check_file()
        search, asked, is_one = self._search, None, False
        snapshot, numbering, subset = search.snapshot, search.snapshot.numbering, search.subset
        if queries is not None:
            asked, is_one = checked_rows(queries, self._form, "queries")
            own = checked_groups(groups, snapshot, len(asked), "queries")
        elif groups is None:
            own = snapshot.live_groups()
        else:
            cause = "with None for queries, each point searches its own group"
            raise InputError(f"{cause}: give no groups")
        if where is not None:
            subset = numbering.subset(as_where(where, numbering.issued, numbering.alive))
        asked = search.begin(asked)
        return search.among(subset, own), asked, is_one


def _within(search: PreparedSearch, queries: Any, radius: Any) -> tuple[RadiusQuery, Longs | None]:
    """Makes a radius search. With it come the queries' own slots, if they are the points."""
    kind = periodic.PeriodicRadiusQuery if search.snapshot.box else RadiusQuery
    asked, own = search.snapshot.as_queries(queries)
    return kind(search, asked, checked_radii(radius, len(asked), search.snapshot.metric)), own
