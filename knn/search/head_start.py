"""Shortens a large job's very first run, in which the parser has to be built too."""

from contextlib import suppress

from codegen.parser import Parser
from codegen.shape import Shape
from knn.errors import DeviceError
from knn.formats.parallel import WORTH_COMPILING, parsing_devices
from knn.runtime import devices
from knn.runtime.device import Device
from knn.search.placement import TREE_DIMENSIONS
from knn.search.planner import possible_kernels
from knn.search.tuning import preferred


def head_start(size: int, shape: Shape, kernel: str | None, spec: str | None) -> None:
    """Has another process build the parser, while this one builds the likely search kernel.

    `size` is the file's, in bytes. A wrong guess costs little, since the parser takes as long.
    """
    if size < WORTH_COMPILING:
        return
    for reader in parsing_devices(spec, size)[:1]:
        if reader.is_cached(parser := Parser.for_target(reader.target)):
            return
        from knn.runtime.builders import built_meanwhile

        searcher = devices.choices(spec)[0]
        # A failure comes again where the program is needed, and is dealt with there.
        with built_meanwhile(reader, parser), suppress(DeviceError):
            family = preferred(kernel or _likely_kernel(shape, searcher), shape, searcher)
            for program in (family, *family.helpers):
                searcher.build(program)


def _likely_kernel(shape: Shape, device: Device) -> str:
    """The planner's usual choice for many points in no special arrangement."""
    brute_force, tree, *others = possible_kernels(shape, device.target)
    if shape.d <= TREE_DIMENSIONS:
        return tree
    return next((name for name in others if name != "naive"), brute_force)
