"""`knn.nearest`: a one-off search, which keeps no index and so needs no copy of the points."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from knn.arrays import Floats, Longs
from knn.checks.arrays import refuse_masked
from knn.checks.containers import on_host, unwrapped
from knn.errors import InputError
from knn.index import Index
from knn.intake import checked_points
from knn.limits import whole_number
from knn.metrics import metric_named
from knn.runtime.devices import Selection
from knn.search.neighbours import checked_k
from knn.search.screen import can_screen, screened


def nearest(
    points: ArrayLike,
    queries: ArrayLike | None,
    k: int,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    box: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    groups: Any = None,
    where: ArrayLike | None = None,
    max_distance: ArrayLike | None = None,
    device: str | int | None = None,
    kernel: str | None = None,
    memory: int | str | None = None,
) -> tuple[Floats, Longs]:
    """Returns what `Index(points).search(queries, k)` would, with the options of both.

    The points are read where they lie, so they must not change during the call. `groups` is a pair:
    the points' and the queries'. Arrays (B, n, d) and (B, q, d) are B clouds, each searched by its
    own queries. The results are then (B, q, k), and rows count within a cloud. If the
    points or the queries are a sparse matrix, a `SparseIndex` searches.
    """
    if hasattr(points, "tocsr") or hasattr(queries, "tocsr"):
        from knn.sparse.index import SparseIndex

        if any(option is not None for option in (p, box, dtype, groups, kernel, memory)):
            raise InputError("sparse rows take no p, box, dtype, groups, kernel or memory")
        sparse_index = SparseIndex(points, metric=metric, device=device)
        return sparse_index.search(queries, k, where=where, max_distance=max_distance)

    def search(
        points: Any, queries: Any, groups: Any, where: Any, max_distance: Any
    ) -> tuple[Floats, Longs]:
        own, theirs = _pair(groups, has_queries=queries is not None)
        stored = checked_points(points, metric_named(metric, p), own, box, dtype, is_borrowed=True)
        index = Index.of(stored, device, kernel, memory)
        return index.search(queries, k, where=where, max_distance=max_distance, groups=theirs)

    options = box, dtype, groups, where, max_distance, kernel, memory
    if all(option is None for option in options) and can_screen(points, queries):
        given, devices = np.asarray(points), Selection(None if device is None else str(device))
        asked, most = np.atleast_2d(np.asarray(queries)), whole_number(k, "k")
        if candidates := screened(given, asked, most, metric_named(metric, p), devices):
            distances, rows = search(given[candidates.rows], queries, None, None, None)
            if candidates.suffice(distances[..., -1]):
                return distances, candidates.rows[rows]
    if (clouds := _clouds(points, "points")) is None:
        return search(points, queries, groups, where, max_distance)

    count, n, d = clouds.shape
    asked = clouds if queries is None else _clouds(queries, "queries")
    if asked is None or len(asked) != count:
        raise InputError(f"for {count:,} clouds, queries must have the shape ({count}, q, {d})")
    if groups is not None:
        raise InputError("each cloud is a group already: give no groups")
    if where is None and max_distance is None:
        checked_k(k, n, among_others=queries is None)
    q, numbers = asked.shape[1], np.arange(count)
    where, max_distance = on_host(where, "the rows"), on_host(max_distance, "the radii")
    if where is not None and np.asarray(where).dtype != bool:
        raise InputError(f"for clouds, where must be a mask of the shape ({count}, {n})")
    distances, rows = search(
        clouds.reshape(count * n, d),
        None if queries is None else asked.reshape(count * q, asked.shape[2]),
        (numbers.repeat(n), None if queries is None else numbers.repeat(q)),
        _for_each(where, (count, n), "where"),
        _for_each(max_distance, (count, q), "max_distance"),
    )
    shape = count, q, rows.shape[1]
    distances, rows = distances.reshape(shape), rows.reshape(shape)
    np.subtract(rows, n * numbers[:, None, None], out=rows, where=rows >= 0)
    return distances, rows


def _pair(groups: Any, *, has_queries: bool) -> tuple[Any, Any]:
    if isinstance(groups, tuple) and len(groups) == 2:
        return groups
    if groups is not None and has_queries:
        raise InputError("groups must be a pair: (the points' groups, the queries' groups)")
    return groups, None


def _clouds(values: Any, what: str) -> Any:
    """Returns the values as a 3-D array of clouds, or None if they are not 3-D."""
    refuse_masked(values, what)
    if _depth(values) != 3:
        return None
    values = on_host(values, what)
    try:
        return np.asarray(unwrapped(values, what))
    except ValueError as error:
        raise InputError(f"{what}: clouds of different sizes need groups") from error


def _depth(values: Any) -> int:
    if isinstance(values, list | tuple):
        return 1 + (_depth(values[0]) if values else 0)
    return len(getattr(values, "shape", ()))


def _for_each(values: Any, shape: tuple[int, int], name: str) -> Any:
    """Flattens an option that has a value for each row of each cloud. A scalar stays as it is."""
    if np.ndim(values) and np.shape(values) != shape:
        raise InputError(f"for clouds, {name} must have the shape {shape}")
    return np.ravel(values) if np.ndim(values) else values
