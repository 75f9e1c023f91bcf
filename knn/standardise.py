"""The former home of `Scale`."""

from knn.stored import Scale

__all__ = ["Scale"]
