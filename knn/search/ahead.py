"""Names and builds programs before any job asks for them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from codegen.kernels import KERNELS
from codegen.parser import Parser
from codegen.program import Family, Program
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.errors import DeviceError, KnnError
from knn.runtime import devices
from knn.runtime.builders import build_all
from knn.runtime.cache import CAPACITY
from knn.runtime.device import Device
from knn.runtime.folders import own_folder
from knn.runtime.health import NONE_WORKS
from knn.search.engine import check_kernel
from knn.search.planner import brute_force, possible_kernels
from knn.search.tuning import preferred

Progress = Callable[..., Iterable[Program]]  # wraps the builds, as tqdm does

# Pairs that share neither d nor k, across the range. What both of a pair need, others do too.
UNRELATED_SHAPES = [(Shape(d, 3), Shape(d + 1, 7)) for d in (3, 12, 40, 500)]


class Warmed(NamedTuple):
    device: str
    folder: Path | None
    ready: int
    new: int


def source(shape: Shape, kernel: str | None, target: str | None, spec: str | None) -> str:
    """A kernel's source for a named target, or else for the device that `knn` would use."""
    check_kernel(kernel, shape)
    if target:
        name = kernel or brute_force(shape, TARGETS[target])
        return KERNELS[name].default(shape, TARGETS[target]).render()
    if not devices.choices(spec):
        raise DeviceError(f"there is no OpenCL device; give --target, one of {', '.join(TARGETS)}")
    return _family(shape, kernel, devices.choices(spec)[0]).render()


def build(shape: Shape, kernel: str | None, spec: str | None) -> list[Path]:
    """Builds a kernel and its helpers, and returns where their binaries lie."""
    check_kernel(kernel, shape)
    for device in devices.choices(spec):
        try:
            family = _family(shape, kernel, device)
            paths = [device.build(program) for program in (family, *family.helpers)]
        except DeviceError as error:
            devices.give_up(device, error, spec)
            continue
        if None in paths:
            raise _not_stored()
        return list(filter(None, paths))
    raise DeviceError(NONE_WORKS)


def warm(shapes: Sequence[Shape], spec: str | None, progress: Progress) -> Iterator[Warmed]:
    """Builds what is `needed` on the best GPU and the best CPU, or on all that share the work.

    Beside a GPU, the CPU may parse the file and take small jobs.
    """
    kinds: set[str] = set()
    for device in devices.choices(spec):
        if device.target.kind not in kinds or devices.several(spec):
            try:
                yield _warm(shapes, device, progress)
                kinds.add(device.target.kind)
            except DeviceError as error:
                devices.give_up(device, error, spec)
    if not kinds:
        raise DeviceError(NONE_WORKS)


def needed(shapes: Iterable[Shape], device: Device) -> list[Program]:
    """All that a job of any of these shapes may launch, and all that any job may."""
    programs = _for_every_shape(device)
    for shape in shapes:
        programs += _for_shape(shape, device)
    return list({program.identity: program for program in programs}.values())


def _warm(shapes: Sequence[Shape], device: Device, progress: Progress) -> Warmed:
    programs = needed(shapes, device)
    missing = [program for program in programs if not device.is_cached(program)]
    for program in progress(build_all(device, missing), total=len(missing)):
        if not device.is_cached(program):
            raise _not_stored()
    if not all(map(device.is_cached, programs)):
        raise KnnError(f"these shapes need more than the cache's {CAPACITY >> 20} MiB")
    return Warmed(device.name, own_folder(), len(programs), len(missing))


def _not_stored() -> KnnError:
    return KnnError(f"cannot write to {own_folder() or 'any cache'}; set KNN_CACHE_DIR to another")


def _family(shape: Shape, kernel: str | None, device: Device) -> Family:
    return preferred(kernel or brute_force(shape, device.target), shape, device)


def _for_shape(shape: Shape, device: Device) -> Iterator[Program]:
    for name in possible_kernels(shape, device.target):
        family = preferred(name, shape, device)
        yield family
        yield from family.helpers


def _for_every_shape(device: Device) -> list[Program]:
    device.target.instructions()  # builds its own probes
    programs = [Parser.for_target(device.target), _family(Shape(1, 1), "naive", device)]
    for one, other in UNRELATED_SHAPES:
        identities = {program.identity for program in _for_shape(one, device)}
        programs += [p for p in _for_shape(other, device) if p.identity in identities]
    return programs
