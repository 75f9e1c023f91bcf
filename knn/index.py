"""The library's entry point."""

import os
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Doubles, Floats, LazyRows, Longs, Values, chosen, converted, is_mapped
from knn.errors import InputError, file_error
from knn.formats import pickles
from knn.formats.arrays import as_points, as_queries, as_rows, in_common_type
from knn.formats.columns import names_of
from knn.formats.index_file import Stored, read_index, write_index
from knn.limits import MAX_POINTS
from knn.metrics import Metric, unit_rows
from knn.plan.tiers import specialise_later
from knn.runtime.devices import Selection
from knn.search.edges import checked_radii
from knn.search.exact import ExactSearch
from knn.search.neighbours import EVERYTHING, Neighbours, Scope, checked_k
from knn.search.numbering import Numbering
from knn.search.radius import count_radius, search_radius
from knn.search.turns import Turns
from knn.standardise import Scale
from knn.system.memory import require_memory

CONVERTING_BYTES = 256 << 20  # the default cap where a mapped file must be converted


class Index:
    """Exact nearest-neighbour search among `points`, an array with one row per point.

    `metric` is euclidean, manhattan, chebyshev, cosine, haversine, inner_product, or minkowski
    with the power `p`. `device` and `kernel` take what `knn-gen devices` and `knn-gen kernels`
    list. They change the speed, never the answer. So does `memory`, in bytes or as "512M", which
    caps what a search holds at a time. The points are copied, unless they are a file that is mapped
    read-only.
    """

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
        chosen_metric = Metric(metric, p)  # refuses a wrong one before the points are copied
        stored = Stored(as_points(points), metric, p, names_of(points))
        chosen_metric.check(stored.points, "points")
        if memory is None and _is_converted_as_read(stored):
            memory = CONVERTING_BYTES
        self._open(stored, device, kernel=kernel, memory=memory)

    def __len__(self) -> int:
        return self._numbering.alive

    def __repr__(self) -> str:
        d, name, p = self._stored.points.shape[1], self._stored.metric, self._stored.p
        power = "" if p is None else f" with p = {p:g}"
        return f"<knn.Index of {len(self):,} × {d:,} points, {name}{power}>"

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
        queries, is_one = as_rows(queries)
        with self._turns:
            scope, asked = self._scope(where), None
            if max_distance is not None:
                count = len(self if (asked := self._queries(queries)) is None else asked)
                radii = checked_radii(max_distance, count, self._search.metric, "max_distance")
                scope = scope._replace(radii=radii)
            is_restricted = where is not None or max_distance is not None
            is_usual = type(k) is int and k <= self._numbering.alive and self._takes_rows_as_given
            if is_usual and (found := self._search.again(queries, k, scope)):
                found = self._cut(found, scope.radii) if is_restricted else found
                distances = found.single_distances
                rows = self._numbering.rows_at(found.rows).astype(np.int64)
            else:
                asked = self._queries(queries) if asked is None else asked
                distances, rows = self._nearest(asked, k, scope, is_restricted)
        return (distances[0], rows[0]) if is_one else (distances, rows)

    def search_radius(
        self, queries: ArrayLike | None, radius: ArrayLike, *, where: ArrayLike | None = None
    ) -> tuple[Floats, Longs, Longs]:
        """The distances, rows and offsets of the points within `radius` of each query.

        Query i's are at `offsets[i]:offsets[i + 1]`, in the order of `search`. `radius` is
        one number or one for each query, and a point at exactly that distance is within it.
        """
        with self._turns:
            asked = self._queries(as_rows(queries)[0])
            scope = self._scope(where, of_points=asked is None)
            distances, rows, offsets = search_radius(self._search, asked, radius, scope)
            return distances, np.asarray(self._numbering.rows_at(rows), np.int64), offsets

    def count_radius(
        self, queries: ArrayLike | None, radius: ArrayLike, *, where: ArrayLike | None = None
    ) -> Longs:
        """How many points `search_radius` would give for each query. It keeps none of them."""
        queries, is_one = as_rows(queries)
        with self._turns:
            scope = self._scope(where, of_points=queries is None)
            counts = count_radius(self._search, self._queries(queries), radius, scope)
        return counts[0] if is_one else counts

    def add(self, points: ArrayLike) -> Longs:
        """Adds points, and returns their rows, which follow all that there have ever been."""
        with self._turns.alone():
            more = self._checked(as_rows(points)[0], "points")
            if self._numbering.places + len(more) > MAX_POINTS:
                raise InputError(f"an index holds at most {MAX_POINTS:,} points")
            if len(more):
                self._search.add(in_common_type(self._search.points, more))
            rows = self._numbering.add(len(more))
            self._rebuild_if_due()
        return rows

    def remove(self, rows: ArrayLike) -> None:
        """Removes rows. The others keep their numbers, and these are never used again."""
        with self._turns.alone():
            self._numbering.remove(rows)
            self._rebuild_if_due()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the points, their rows and the metric to a file, whole or not at all."""
        with self._turns:
            write_index(os.fspath(path), self._live())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | int | None = None,
        kernel: str | None = None,
        memory: int | str | None = None,
    ) -> "Index":
        """The index that `save` wrote, on any device."""
        stored = read_index(os.fspath(path))
        index = cls.__new__(cls)
        try:
            metric = Metric(stored.metric, stored.p)
            metric.check(points := as_points(stored.points[:], is_ours=True), "points")
        except InputError as error:
            raise file_error(os.fspath(path), None, str(error)) from error
        index._open(stored._replace(points=points), device, kernel=kernel, memory=memory)
        return index

    def __getstate__(self) -> dict[str, Any]:
        with self._turns:
            stored = self._live()
            stored = stored._replace(points=stored.points[:])
        return pickles.stamped(stored._asdict() | self._choices)

    def __setstate__(self, state: dict[str, Any]) -> None:
        earlier = {"columns": None, "normalised": state["metric"] == "cosine", "held": None}
        state = earlier | {"table": None} | pickles.checked(state)
        stored = Stored(*map(state.pop, Stored._fields))
        self._open(stored._replace(points=as_points(stored.points[:], is_ours=True)), **state)

    def _open(self, stored: Stored, device: object, **choices: Any) -> None:
        self._choices = {"device": None if device is None else str(device), **choices}
        self._turns = Turns()
        self._scale = Scale.saved_in(stored.table, stored.points.shape[1])
        self._takes_rows_as_given = not (stored.normalised or self._scale)
        self._build(stored)

    def _build(self, stored: Stored) -> None:
        if stored.held is not None and not len(stored.points):  # a search needs a place
            stored = stored._replace(points=np.zeros((1, stored.points.shape[1]), np.float32))
        choices, metric = self._choices.copy(), Metric(stored.metric, stored.p)
        devices, convert = (
            Selection(choices.pop("device")),
            None if stored.normalised else metric.convert,
        )
        search = ExactSearch(stored.points, metric, devices, convert, **choices)
        self._engine = search.engine  # which refuses a wrong choice now
        self._numbering = Numbering(len(stored.points), stored.held)
        self._stored, self._search = stored._replace(held=None), search

    def _live(self) -> Stored:
        """The index as it is now, without the removed points."""
        points, live = self._search.points, self._numbering.live
        points = chosen(points, live.rows) if live else points
        return self._stored._replace(points=points, held=self._numbering.held())

    def _rebuild_if_due(self) -> None:
        """Once the points have doubled or halved. That frees removed ones. A file stays mapped."""
        original, numbering = self._stored.points, self._numbering
        is_due = numbering.places > 2 * len(original) or numbering.places > 2 * numbering.alive
        if (
            is_due
            and numbering.alive
            and isinstance(original, np.ndarray)
            and not is_mapped(original)
        ):
            with suppress(MemoryError):  # the index is right as it is
                stored = self._live()
                self._build(stored._replace(points=as_points(stored.points[:], is_ours=True)))

    def _scope(self, where: ArrayLike | None, *, of_points: bool = False) -> Scope:
        live = self._numbering.live
        if where is None and live is None:
            return EVERYTHING
        subset = live if where is None else self._numbering.subset(where)
        return Scope(subset, selves=live.rows if live and of_points else None)

    def _nearest(
        self, queries: Values | None, k: int, scope: Scope, is_restricted: bool
    ) -> tuple[Floats, Longs]:
        others, live = queries is None, self._numbering.live
        k = checked_k(k, MAX_POINTS if is_restricted else len(self), among_others=others)
        size = len(self if queries is None else queries), k
        require_memory(12 * size[0] * k, "the result")
        distances, rows = np.empty(size, np.float32), np.empty(size, np.int64)
        most = min(k, self._numbering.places - others)
        distances[:, most:], rows[:, most:] = self._nowhere, -1
        scope = scope._replace(selves=live.rows) if live and others else scope
        for place, found in self._search.batches(queries, most, scope=scope) if most else ():
            if is_restricted:
                radii = scope.radii
                found = self._cut(
                    found, radii if radii is None or len(radii) == 1 else radii[place]
                )
            distances[place, :most] = found.single_distances
            rows[place, :most] = self._numbering.rows_at(found.rows)
        specialise_later()
        return distances, rows

    @property
    def _nowhere(self) -> float:
        return -np.inf if self._stored.metric == "inner_product" else np.inf

    def _cut(self, found: Neighbours, radii: Doubles | None) -> Neighbours:
        """Empties the places beyond the radii, and gives all empty ones their distance."""
        is_empty = found.rows < 0 if radii is None else ~(found.distances <= radii[:, None])
        if is_empty.any():
            np.putmask(found.distances, is_empty, self._nowhere)
            np.putmask(found.rows, is_empty, -1)
        return found

    def _queries(self, queries: ArrayLike | None) -> Values | None:
        return None if queries is None else self._checked(queries, "queries")

    def _checked(self, values: ArrayLike, what: str) -> Values:
        rows, d = as_queries(values, self._stored.columns, what), self._stored.points.shape[1]
        if rows.shape[1] != d:
            theirs = "the points have" if what == "queries" else "the index has"
            raise InputError(f"{what} have {rows.shape[1]} columns, but {theirs} {d}")
        rows = self._scale.applied(rows) if self._scale else rows
        self._search.metric.check(rows, what)
        return converted(rows, unit_rows) if self._stored.normalised else rows


def _is_converted_as_read(stored: Stored) -> bool:
    """Whether the points are a mapped file that kernels cannot read in place."""
    if isinstance(stored.points, LazyRows):
        return True
    return is_mapped(stored.points) and (
        Metric(stored.metric).convert is not None
        or stored.metric == "inner_product"
        or stored.points[:0].dtype != np.float32
    )
