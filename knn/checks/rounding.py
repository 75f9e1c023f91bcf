"""The former home of `dtype_named`."""

from knn.packed import dtype_named

__all__ = ["dtype_named"]
