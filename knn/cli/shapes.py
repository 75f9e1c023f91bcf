"""The shape that is built or tuned when a command is given d, k and a metric."""

from codegen.shape import Shape
from knn.errors import InputError
from knn.metrics import Metric
from knn.search.exact import CROWDED_DIMENSIONS
from knn.search.products import first_width


def searched(metric: Metric, d: int, k: int) -> Shape:
    """What a search of float32 rows first asks of the kernels."""
    if metric.name == "inner_product":
        return Shape(d + 1, first_width(k))
    shape = measured(metric, d, k)
    has_spare = metric.convert is not None and shape.d <= CROWDED_DIMENSIONS
    return Shape(shape.d, k + has_spare, shape.power)


def measured(metric: Metric, d: int, k: int) -> Shape:
    """The same for a host that wants just the k nearest by the formula."""
    if metric.name == "inner_product":
        raise InputError("inner_product has no program of its own, but is many Euclidean searches")
    if metric.name == "haversine" and d != 2:
        raise InputError(f"haversine takes 2 columns, latitude and longitude, not {d}")
    return Shape(metric.columns(d), k, metric.power)
