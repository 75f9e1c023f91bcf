"""Finds the package `ziglang`, whose clang compiles the kernels for `native` and for `cuda`."""

import os
import sys
from functools import cache
from importlib.util import find_spec

# What makes clang read OpenCL C, without the header that comes with a runtime.
OPENCL_C = ["-x", "cl", "-cl-std=CL1.2", "-cl-no-stdinc", "-Xclang", "-cl-ext=+cl_khr_fp64"]


@cache
def program() -> str | None:
    """Returns the path of the program `zig`, or None if the package is not installed."""
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        return None
    name = "zig.exe" if sys.platform == "win32" else "zig"
    return os.path.join(os.path.dirname(package.origin), name)


def release() -> str:
    """Names the installed release by its folder of metadata, such as `ziglang-0.17.1.dist-info`.

    Importing `importlib.metadata` would take longer than a small job.
    """
    packages = os.path.dirname(os.path.dirname(program() or ""))
    return " ".join(sorted(name for name in os.listdir(packages) if name.startswith("ziglang-")))
