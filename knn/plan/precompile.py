"""Builds programs before a search asks for them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from codegen.family import Kernel
from codegen.kernels import BASELINE, SPECIALISED_BASELINE, contenders
from codegen.parser import Parser
from codegen.program import Program
from codegen.shape import Shape
from knn.errors import BuildError, DeviceError, KnnError
from knn.plan.planner import by_name, choose
from knn.plan.tiers import in_best_tier
from knn.plan.tuned import preferred
from knn.runtime.builders import build_all, built_meanwhile
from knn.runtime.cache import CAPACITY_BYTES
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.runtime.folders import own_folder

Watch = Callable[[Iterator[Program], int], Iterable[Program]]  # wraps that many builds

# One of each bucket: between them they need all of the general tier.
BUCKETS = [Shape(d, k) for d in (3, 8, 64, 128, 500) for k in (1, 100, 1000)]


class Built(NamedTuple):
    device: str
    binaries: list[Path]
    new: int  # how many of them were not cached before


def for_shapes(
    shapes: list[Shape],
    kernel: Kernel | None,
    devices: Selection,
    watch: Watch,
    power: float | None,
) -> Iterator[Built]:
    """Builds one kernel for the shapes, or else all that a job of theirs may launch.

    With a Minkowski `power`, it also builds the general tier for that.

    That is done for the best GPU and the best CPU, which may parse the file and take small
    jobs, or for all the devices that are to share the work.
    """
    kinds: set[str] = set()
    for device in devices.working:
        if device.target.kind not in kinds or devices.together:
            try:
                yield _fill_cache(device, _needed(shapes, kernel, device, power), watch)
                kinds.add(device.target.kind)
            except DeviceError as error:
                if isinstance(error, BuildError) and not kinds and device is devices.working[-1]:
                    raise  # which says more than that no device is left
                devices.give_up(device, error)
    if not kinds:
        raise DeviceError(devices.why_none)


def beside_parser(
    reader: Device, searcher: Device, kernel: Kernel | None, shape: Shape, n: int, q: int
) -> None:
    """Has another process build the parser, while this one builds the job's likely kernel.

    A wrong guess costs little, since the parser takes as long. A failure comes again where
    the program is needed, and is dealt with there.
    """
    with built_meanwhile(reader, Parser.for_target(reader.target)), suppress(DeviceError):
        sizes = searcher, shape, n, q
        likely = by_name(kernel, *sizes) if kernel else choose(*sizes)
        for program in in_best_tier(likely, shape, searcher)[1].programs:
            searcher.build(program)


def _needed(
    shapes: list[Shape], kernel: Kernel | None, device: Device, power: float | None
) -> list[Program]:
    target = device.target
    variants = [
        preferred(each, shape, device)
        for shape in shapes
        for each in (
            [kernel] if kernel else [*contenders(shape, target), SPECIALISED_BASELINE, BASELINE]
        )
    ]
    for shape in [replace(bucket, power=power) for bucket in BUCKETS] if power else []:
        variants += [each.general(shape, target) for each in (*contenders(shape, target), BASELINE)]
    programs = [program for variant in variants for program in variant.programs]
    programs += [] if kernel else [Parser.for_target(target)]
    return list({program.identity: program for program in programs}.values())


def _fill_cache(device: Device, programs: list[Program], watch: Watch) -> Built:
    missing = [program for program in programs if not device.cached(program)]
    for program in watch(build_all(device, missing), len(missing)):
        if not device.cached(program):
            raise KnnError(f"cannot write to {own_folder() or 'any cache'}; set KNN_CACHE_DIR")
    found = list(filter(None, map(device.cached, programs)))
    if len(found) < len(programs):
        raise KnnError(f"these shapes need more than the cache's {CAPACITY_BYTES >> 20} MiB")
    return Built(device.name, found, len(missing))
