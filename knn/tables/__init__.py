"""Reads users' tables as datasets."""

from importlib.util import find_spec

from knn.errors import KnnError

if find_spec("polars") is None:
    raise KnnError("tables need Polars: pip install polars")
