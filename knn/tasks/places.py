"""Places on the Earth. The commands take degrees and give kilometres; a search has radians."""

import numpy as np

from codegen.power import INFINITY
from knn.arrays import Distances, Doubles, Floats, Labels, Values
from knn.errors import file_error
from knn.formats.dataset import Dataset
from knn.limits import POLE_DEGREES
from knn.metrics.base import Metric

EARTH_KILOMETRES = 6371.0088  # the mean radius


def in_radians(dataset: Dataset) -> Dataset:
    """Converts a dataset from degrees to radians. Reading a latitude beyond 90 is an error.

    Points that lie in place are those of a saved index, which has radians already.
    """
    if dataset.d != 2:
        cause = f"a place needs 2 coordinates, latitude and longitude, not {dataset.d}"
        raise file_error(dataset.name, None, cause)

    def turned(degrees: Values, first: int, what: str) -> Doubles:
        if (beyond := abs(degrees[:, 0]) > POLE_DEGREES).any():
            row = int(beyond.argmax())
            cause = f"{what} {first + row + 1:,} has the latitude {degrees[row, 0]:g}"
            raise file_error(dataset.name, None, f"{cause}, which is beyond {POLE_DEGREES}")
        return np.asarray(np.radians(degrees.astype(np.float64)))

    def points(first: int, last: int) -> tuple[Values, Labels]:
        degrees, labels = dataset.points(first, last)
        return turned(degrees, first, "point"), labels

    return dataset._replace(
        points=points if dataset.in_place is None else dataset.points,
        queries=lambda first, last: turned(dataset.queries(first, last), first, "query"),
    )


def written_distances(distances: Distances, metric: Metric) -> Floats:
    """Converts distances to the user's unit. Beyond float32's range they become inf or 0."""
    with np.errstate(over="ignore", under="ignore"):
        if metric.takes_places:
            distances = distances.astype(np.float64) * EARTH_KILOMETRES
        return distances.astype(np.float32)


def searched_radius(radius: float | None, metric: Metric) -> float | None:
    """Converts a radius to the search's unit, so that no written distance exceeds it."""
    if radius is None or not (metric.takes_places and radius >= 0):
        return radius
    with np.errstate(over="ignore", under="ignore"):
        bits = np.float32(radius / EARTH_KILOMETRES).view(np.int32)
        nearby = (bits + np.arange(-4, 5, dtype=np.int32)).clip(0, INFINITY).view(np.float32)
        return float(nearby[written_distances(nearby, metric) <= np.float32(radius)].max())
