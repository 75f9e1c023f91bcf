"""The GPU kernels, each adding one technique to the one before."""

from codegen.shape import EUCLIDEAN, Shape

MOST_KEYS_IN_REGISTERS = 32
# A pair costs about d + 5 instructions as a dot product and 2d + 2 by the formula. From here
# on, the difference also pays for measuring the marked points.
FEWEST_MATRIX_DIMENSIONS = 10

# name -> the fields of a codegen.kernels.Kernel
RUNGS: dict[str, tuple[str, str, str, bool]] = {
    "unrolled": ("unrolled.candidates", "gpu", "d and k fixed, neighbours in registers", False),
    "coalesced": ("scan.coalesced", "gpu", "a layout in which loads coalesce", False),
    "tiled": ("scan.tiled", "gpu", "training points pass through local memory", False),
    "blocked": ("scan.blocked", "gpu", "several queries per work-item", False),
    "matrix": ("matrix.candidates", "gpu", "8 × 8 register tiles of a dot-product bound", True),
    "filter-gpu": ("filter_gpu.candidates", "gpu", "the same tiles on 8-bit codes", True),
}


def brute_force(shape: Shape) -> str:
    """The fastest rung that looks at every point."""
    large = shape.d >= FEWEST_MATRIX_DIMENSIONS or shape.k > MOST_KEYS_IN_REGISTERS
    return "matrix" if large and shape.power == EUCLIDEAN else "blocked"
