"""pyopencl, imported once the process is ready for it."""

from knn.runtime import environment

environment.prepare()

import pyopencl as cl  # noqa: E402

__all__ = ["cl"]
