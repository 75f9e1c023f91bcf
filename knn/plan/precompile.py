"""Builds programs before a search asks for them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from codegen.family import Kernel
from codegen.kernels import BASELINE, contenders
from codegen.parser import Parser
from codegen.program import Program
from codegen.shape import Shape
from knn.errors import DeviceError, KnnError
from knn.plan.planner import choose
from knn.plan.tuned import preferred
from knn.runtime.builders import build_all, built_meanwhile
from knn.runtime.cache import CAPACITY_BYTES
from knn.runtime.device import Device
from knn.runtime.devices import NONE_WORKS, Selection
from knn.runtime.folders import own_folder

Watch = Callable[[Iterator[Program], int], Iterable[Program]]  # wraps that many builds

# Pairs that share neither d nor k, across the range. What both of a pair need, others do too.
UNRELATED_SHAPES = [(Shape(d, 3), Shape(d + 1, 7)) for d in (3, 12, 64, 500)]


class Built(NamedTuple):
    device: str
    binaries: list[Path]
    new: int  # how many of them were not cached before


def for_shapes(
    shapes: list[Shape], kernel: Kernel | None, devices: Selection, watch: Watch
) -> Iterator[Built]:
    """Builds one kernel for the shapes, or else all that a job of theirs may launch.

    That is done for the best GPU and the best CPU, which may parse the file and take small
    jobs, or for all the devices that are to share the work.
    """
    kinds: set[str] = set()
    for device in devices.working:
        if device.target.kind not in kinds or devices.together:
            try:
                yield _fill_cache(device, _needed(shapes, kernel, device), watch)
                kinds.add(device.target.kind)
            except DeviceError as error:
                devices.give_up(device, error)
    if not kinds:
        raise DeviceError(NONE_WORKS)


def beside_parser(
    reader: Device, searcher: Device, kernel: Kernel | None, shape: Shape, n: int, q: int
) -> None:
    """Has another process build the parser, while this one builds the job's likely kernel.

    A wrong guess costs little, since the parser takes as long. A failure comes again where
    the program is needed, and is dealt with there.
    """
    with built_meanwhile(reader, Parser.for_target(reader.target)), suppress(DeviceError):
        likely = kernel or choose(searcher, shape, n, q).kernel
        for program in preferred(likely, shape, searcher).programs:
            searcher.build(program)


def _needed(shapes: list[Shape], kernel: Kernel | None, device: Device) -> list[Program]:
    programs = [program for shape in shapes for program in _for_shape(shape, kernel, device)]
    if kernel is None:
        programs.append(Parser.for_target(device.target))
        for one, other in UNRELATED_SHAPES:  # naming the filters also builds the device's probe
            common = {program.identity for program in _for_shape(one, None, device)}
            programs += [p for p in _for_shape(other, None, device) if p.identity in common]
    return list({program.identity: program for program in programs}.values())


def _for_shape(shape: Shape, kernel: Kernel | None, device: Device) -> Iterator[Program]:
    for each in [kernel] if kernel else [*contenders(shape, device.target), BASELINE]:
        yield from preferred(each, shape, device).programs


def _fill_cache(device: Device, programs: list[Program], watch: Watch) -> Built:
    missing = [program for program in programs if not device.cached(program)]
    for program in watch(build_all(device, missing), len(missing)):
        if not device.cached(program):
            raise KnnError(f"cannot write to {own_folder() or 'any cache'}; set KNN_CACHE_DIR")
    found = list(filter(None, map(device.cached, programs)))
    if len(found) < len(programs):
        raise KnnError(f"these shapes need more than the cache's {CAPACITY_BYTES >> 20} MiB")
    return Built(device.name, found, len(missing))
