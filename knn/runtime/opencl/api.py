"""pyopencl, imported once the process is ready for it."""

from knn.runtime.opencl import drivers

drivers.prepare()

import pyopencl as cl  # noqa: E402

__all__ = ["cl"]
