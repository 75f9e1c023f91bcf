"""The GPU kernels, each adding one technique to the one before."""

from codegen.shape import Shape

# name -> the fields of a codegen.kernels.Kernel
RUNGS: dict[str, tuple[str, str, str, bool]] = {}


def brute_force(shape: Shape) -> str:
    """The fastest rung that looks at every point."""
    return "naive"
