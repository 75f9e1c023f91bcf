"""Estimators that stand in for those of `sklearn.neighbors`, and are instances of them."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError("knn.sklearn needs scikit-learn: pip install scikit-learn")

from knn.sklearn.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from knn.sklearn.supervised import KNeighborsClassifier, KNeighborsRegressor
from knn.sklearn.unsupervised import (
    KNeighborsTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
