"""Narrows a one-off search of a few queries down to a few candidates, in one pass over the points.

So few queries do not repay a check, a conversion and codes, which would each read all the points.
The screen is brute force on the rows as they were given, and lists those with the lowest lower
bounds. A row that is not finite comes first. The candidates are then searched as usual, and that
is the answer if its k-th distance is below the bound of all the other rows.
"""

from typing import Any, NamedTuple

import numpy as np

from codegen.kernels import for_screening
from codegen.shape import Shape
from knn.arrays import SINGLE, Floats, Longs, Values
from knn.checks.arrays import lies_in_rows
from knn.errors import DeviceError
from knn.metrics.base import Metric
from knn.plan.batch import Batch
from knn.runtime.devices import Selection
from knn.runtime.keys import rows_of
from knn.search import variants
from knn.search.resident import Resident

# For fewer values or dimensions, or for more queries or neighbours, the usual search is as quick.
FEWEST_SCREENED_VALUES, FEWEST_SCREENED_DIMENSIONS = 1 << 20, 32
MOST_SCREENED_QUERIES, MOST_SCREENED_NEIGHBOURS = 128, 120
SAFETY = 1e-3  # the share by which the k-th distance must be lower: ten times the promised error


class Candidates(NamedTuple):
    rows: Longs  # in ascending order
    beyond: Floats  # for each query, a lower bound on all the other rows' distances
    metric: Metric

    def suffice(self, kth: Floats) -> bool:
        """Whether no other row can be as near as these k-th distances among the candidates."""
        value = kth.astype(np.float64) * (1 if self.metric.is_distance else -1)
        value = value**2 if self.metric.screen == "square" else value
        with np.errstate(invalid="ignore"):  # the lowest bound of all is NaN
            return bool((value + SAFETY * abs(value) < self.beyond).all())


def can_screen(points: Any, queries: Any) -> bool:
    """Whether both are plain arrays of floats, and a kernel can read the points as they lie."""
    if type(points) not in (np.ndarray, np.memmap) or type(queries) is not np.ndarray:
        return False
    are_rows = queries.dtype.kind == "f" and queries.ndim in (1, 2)
    return points.ndim == 2 and points.dtype == SINGLE and lies_in_rows(points) and are_rows


def screened(
    points: Floats, queries: Values, k: int, metric: Metric, devices: Selection
) -> Candidates | None:
    """Finds the candidates. It returns None where the usual search must decide, or is as quick."""
    (n, d), width = points.shape, 2 * k + 8
    is_few = 0 < len(queries) <= MOST_SCREENED_QUERIES and 0 < k <= MOST_SCREENED_NEIGHBOURS
    is_large = d >= FEWEST_SCREENED_DIMENSIONS and n * d >= FEWEST_SCREENED_VALUES and n > width
    if not (is_few and is_large and metric.screen and queries.shape[1] == d):
        return None
    if not (cpus := [device for device in devices.working if device.target.kind == "cpu"]):
        return None
    variant = for_screening(
        Shape(d, width, metric.power, general=True), cpus[0].target, metric.screen
    )
    with np.errstate(all="ignore"):
        batch = Batch(queries.astype(np.float32), variant.shape)
    try:
        keys = variants.search(variant, Resident(cpus[0], points), batch)
    except DeviceError:  # the usual search has the fallbacks
        return None
    rows = np.unique(rows_of(keys)).astype(np.int64)
    if not np.isfinite(points[rows]).all():  # the usual check names the first such row
        return None
    ordered = ((keys[:, -1] >> 32) - (1 << 30) << 1).astype(np.int32)  # see cpu/screen.mako
    return Candidates(rows, (ordered ^ (ordered >> 31 & 2**31 - 1)).view(np.float32), metric)
