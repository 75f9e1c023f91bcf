"""Builds programs before a search asks for them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from codegen.check import Probe
from codegen.family import Kernel
from codegen.kernels import (
    BASELINE,
    SPECIALISED_BASELINE,
    contenders,
    for_groups,
    kernels,
    radius_contenders,
)
from codegen.parser import Parser
from codegen.program import Program
from codegen.shape import LIFTED, SCALED, Shape, Storage
from codegen.target import Target
from knn.errors import BuildError, DeviceError, KnnError
from knn.metrics.base import Metric
from knn.plan.planner import by_name, choose
from knn.plan.tiers import in_best_tier
from knn.plan.tuned import preferred
from knn.runtime.cache import CAPACITY_BYTES
from knn.runtime.device import BuildTarget, Device
from knn.runtime.devices import Selection
from knn.runtime.folders import own_folder

if TYPE_CHECKING:
    from knn.runtime.cuda.ptx import AbsentCard

# Takes the number of builds, and gives what to call after each.
Watch = Callable[[int], AbstractContextManager[Callable[[], object]]]

# One shape from each range of d and k. Together they need every program of the general tier.
GENERAL_SHAPES = [Shape(d, k) for d in (3, 8, 64, 128, 500) for k in (1, 100, 1000)]


class Built(NamedTuple):
    device: str
    binaries: list[str]
    new: int  # how many of them were not cached before


def for_shapes(
    shapes: list[Shape],
    kernel: Kernel | None,
    devices: Selection,
    watch: Watch,
    general: Metric | None,
) -> Iterator[Built]:
    """Builds one kernel for the shapes, or else all that a job of theirs may launch.

    It also builds the general tier for the metric `general`, if one is given.

    It builds for the best GPU and for the best CPU, which may parse the file and take small jobs.
    If several devices are to share the work, it builds for them all.
    """
    kinds: set[str] = set()
    tried: list[Device] = []
    # When a device fails, `working` may gain others that stand in for it.
    while device := next((each for each in devices.working if each not in tried), None):
        tried.append(device)
        if device.target.kind not in kinds or devices.together:
            try:
                yield _fill_cache(device, _needed(shapes, kernel, device, general), watch)
                kinds.add(device.target.kind)
            except DeviceError as error:
                if isinstance(error, BuildError) and not (kinds or devices.has_stand_in(device)):
                    raise  # this says more than "no device works" would
                devices.give_up(device, error)
    if not kinds:
        raise DeviceError(devices.why_none)


def for_absent_card(shapes: list[Shape], card: "AbsentCard", watch: Watch, metric: Metric) -> Built:
    """Builds for a card on another machine, which may have no compiler to add what is missing."""
    # If the card fails the probe of its best instructions, it goes on to those of the others.
    probes = map(Probe, card.instruction_sets)
    return _fill_cache(card, [*_needed(shapes, None, card, metric), *probes], watch)


def beside_parser(
    reader: Device, searcher: Device, kernel: Kernel | None, shape: Shape, n: int, q: int
) -> None:
    """Builds the parser and the job's likely kernel at once.

    A wrong guess costs little, since the parser takes as long. A failure is ignored here, since it
    recurs where the program is needed.
    """
    sizes = searcher, shape, n, q
    with suppress(DeviceError):
        likely = by_name(kernel, *sizes) if kernel else choose(*sizes)
        programs = (
            in_best_tier(likely, shape, searcher).variant.programs if reader is searcher else []
        )
        reader.programs.build([Parser.for_target(reader.target), *programs])


def _needed(
    shapes: list[Shape], kernel: Kernel | None, device: BuildTarget, general: Metric | None
) -> list[Program]:
    target = device.target
    variants = [
        preferred(each, shape, device)
        for shape in shapes
        for each in ([kernel] if kernel else [*_likely(shape, target), SPECIALISED_BASELINE])
    ]
    for shape in (
        [replace(bucket, power=general.formula) for bucket in GENERAL_SHAPES] if general else []
    ):
        variants += [
            each.general(shape, target)
            for each in _likely(shape, target)
            if each.has_general_tier or each is BASELINE
        ]
        if target.isa == "ptx":  # builds are quick, and its machine may have no compiler
            variants.append(for_groups(target).general(shape, target))
            variants += [each.general(shape, target) for each in radius_contenders(shape, target)]
    if general and general.has_terms:  # a large index is read through its terms
        storage = Storage(terms=SCALED if general.is_distance else LIFTED)
        variants += [variant.fitted(storage, lambda dot: dot) for variant in variants]
    programs = [program for variant in variants for program in variant.programs]
    programs += [] if kernel else [Parser.for_target(target)]
    return list({program.identity: program for program in programs}.values())


def _likely(shape: Shape, target: Target) -> list[Kernel]:
    """Lists the kernels that the planner may choose, or on a GPU all, since students name them."""
    if target.kind == "gpu":
        return [kernel for kernel in kernels("gpu") if kernel.serves(shape.power)]
    return [*contenders(shape, target), BASELINE]


def _fill_cache(device: BuildTarget, programs: list[Program], watch: Watch) -> Built:
    missing = [program for program in programs if not device.programs.cached(program)]
    unwritable = KnnError(f"cannot write to {own_folder() or 'any cache'}; set KNN_CACHE_DIR")
    if missing and own_folder() is None:
        raise unwritable
    with watch(len(missing)) as done:
        device.programs.build(missing, done)
    found = [entry.path for entry in map(device.programs.cached, programs) if entry]
    if missing and not any(map(device.programs.cached, missing)):
        raise unwritable
    if len(found) < len(programs):
        raise KnnError(f"these shapes need more than the cache's {CAPACITY_BYTES >> 20} MiB")
    return Built(device.name, found, len(missing))
