"""Estimators that stand in for those of `sklearn.neighbors`."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError("knn.sklearn needs scikit-learn: pip install scikit-learn")

from knn.sklearn.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from knn.sklearn.supervised import KNeighborsClassifier, KNeighborsRegressor
from knn.sklearn.unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
]
