"""The layout of the sweeps' codes: a plane of the high halves of the bytes, and one of the low.

It is the same on every device, so a saved index can keep the high plane.
templates/cpu/scaled_codes.mako describes what a plane holds.
"""

from codegen.recipe import Amount, Layout
from codegen.shape import ceil_div

PLANE_TILE = 64  # points; a plane is padded to whole tiles


def plane_shape(n: int, d: int) -> tuple[int, int]:
    """Returns a plane's tiles, and the 32-bit words in each. A point has three beside its codes."""
    return ceil_div(n, PLANE_TILE), PLANE_TILE * (3 + ceil_div(d, 8))


def plane(name: str, d: int) -> Layout:
    """Returns the layout of the plane `high` or `low`."""
    # These codes serve batches too, so the other filters' go until a batch is worth making them.
    replaced = ("point_codes", "point_leads") if name == "high" else ()
    return Layout((), {name: Amount("n", 4 * plane_shape(1, d)[1], per=PLANE_TILE)}, replaced)
