"""Names and builds programs before any job asks for them."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from codegen.kernels import KERNELS
from codegen.parser import Parser
from codegen.program import Program
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.errors import DeviceError, KnnError
from knn.runtime import cache, devices
from knn.runtime.builders import build_all
from knn.runtime.device import Device
from knn.runtime.folders import own_folder
from knn.runtime.health import NONE_WORKS
from knn.search.engine import check_kernel
from knn.search.planner import brute_force, possible_kernels
from knn.search.tuning import preferred

Watch = Callable[[Iterator[Program], int], Iterable[Program]]  # wraps that many builds

# Pairs that share neither d nor k, across the range. What both of a pair need, others do too.
UNRELATED_SHAPES = [(Shape(d, 3), Shape(d + 1, 7)) for d in (3, 12, 64, 500)]


class Built(NamedTuple):
    device: str
    binaries: list[Path]
    new: int  # how many of them were not cached before


def source(shape: Shape, kernel: str | None, target: str | None, spec: str | None) -> str:
    """A kernel's source for a named target, or else for the device that `knn` would use."""
    check_kernel(kernel, shape)
    if target:
        name = kernel or brute_force(shape, TARGETS[target])
        return KERNELS[name].default(shape, TARGETS[target]).render()
    for device in devices.choices(spec):
        return preferred(kernel or brute_force(shape, device.target), shape, device).render()
    raise DeviceError(f"there is no OpenCL device; give --target, one of {', '.join(TARGETS)}")


def build(
    shapes: list[Shape], kernel: str | None, spec: str | None, watch: Watch
) -> Iterator[Built]:
    """Builds one kernel for the shapes, or else all that a job of theirs may launch.

    That is done for the best GPU and the best CPU, which may parse the file and take small
    jobs, or for all the devices that are to share the work.
    """
    for shape in shapes:
        check_kernel(kernel, shape)
    kinds: set[str] = set()
    for device in devices.choices(spec):
        if device.target.kind not in kinds or devices.several(spec):
            try:
                yield _fill_cache(device, _needed(shapes, kernel, device), watch)
                kinds.add(device.target.kind)
            except DeviceError as error:
                devices.give_up(device, error, spec)
    if not kinds:
        raise DeviceError(NONE_WORKS)


def _needed(shapes: list[Shape], kernel: str | None, device: Device) -> list[Program]:
    programs = [program for shape in shapes for program in _for_shape(shape, kernel, device)]
    if kernel is None:
        programs.append(Parser.for_target(device.target))
        for one, other in UNRELATED_SHAPES:  # naming the filters also builds the device's probe
            common = {program.identity for program in _for_shape(one, None, device)}
            programs += [p for p in _for_shape(other, None, device) if p.identity in common]
    return list({program.identity: program for program in programs}.values())


def _for_shape(shape: Shape, kernel: str | None, device: Device) -> Iterator[Program]:
    for name in [kernel] if kernel else possible_kernels(shape, device.target):
        family = preferred(name, shape, device)
        yield family
        yield from family.helpers


def _fill_cache(device: Device, programs: list[Program], watch: Watch) -> Built:
    missing = [program for program in programs if not device.is_cached(program)]
    for program in watch(build_all(device, missing), len(missing)):
        if not device.is_cached(program):
            raise KnnError(f"cannot write to {own_folder() or 'any cache'}; set KNN_CACHE_DIR")
    found = [cache.load(cache.entry_name(program, device.identity)) for program in programs]
    if None in found:
        raise KnnError(f"these shapes need more than the cache's {cache.CAPACITY >> 20} MiB")
    return Built(device.name, [entry[0] for entry in found if entry], len(missing))
