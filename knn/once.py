"""A search that keeps nothing, and so needs no copy of the points."""

from numpy.typing import ArrayLike

from knn.arrays import Floats, Longs
from knn.formats.stored import Stored
from knn.index import Index
from knn.metrics import metric_named


def nearest(
    points: ArrayLike,
    queries: ArrayLike | None,
    k: int,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    where: ArrayLike | None = None,
    max_distance: ArrayLike | None = None,
    device: str | int | None = None,
    kernel: str | None = None,
    memory: int | str | None = None,
) -> tuple[Floats, Longs]:
    """What `Index(points).search(queries, k)` gives, with the options of both.

    The points are read where they lie, so they must not change during the call.
    """
    stored = Stored.of(points, metric_named(metric, p), is_borrowed=True)
    index = Index.of(stored, device, kernel, stored.usual_cap if memory is None else memory)
    return index.search(queries, k, where=where, max_distance=max_distance)
