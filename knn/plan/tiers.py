"""Chooses between a kernel's general tier and its specialised one. Both give the same bits."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from codegen.family import Family, Kernel
from codegen.kernels import BASELINE, SPECIALISED_BASELINE, brute_force, radius_kernels
from codegen.shape import Shape
from knn.errors import InputError
from knn.plan.batch import Batch, ResultMode
from knn.plan.planner import Plan
from knn.plan.tuned import preferred
from knn.runtime.device import Device

MODES = "auto", "now", "never"
SAVED_SHARE = 0.1  # of a search's time, by specialising
ASSUMED_BUILD_SECONDS = 1.0  # of a program that has not been built here

_requests: dict[tuple[Device, Family], None] = {}  # for the background build


Fit = Callable[[Family], Family]  # from a kernel's variant to its form for the points at hand


class KernelChoice(NamedTuple):
    kernel: Kernel
    variant: Family


def mode() -> str:
    given = os.environ.get("KNN_SPECIALISE", "")
    if (word := given.strip().lower() or "auto") not in MODES:
        raise InputError(f"KNN_SPECIALISE must be auto, now or never, not {given!r}")
    return word


def in_best_tier(
    plan: Plan, shape: Shape, device: Device, searches: float = 1, fit: Fit = lambda same: same
) -> KernelChoice:
    """What to run for a job of so many `searches`. If that is general, a build is requested."""
    when, kernel = mode(), plan.kernel
    special = SPECIALISED_BASELINE if kernel is BASELINE and not plan.named else kernel
    if special is kernel and not kernel.has_general_tier:
        return KernelChoice(kernel, fit(preferred(kernel, shape, device)))
    general = fit(kernel.general(shape, device.target))
    if when != "never":
        variant = fit(preferred(special, shape, device))
        if (
            when == "now"
            or all(program in device.programs for program in variant.programs)
            or SAVED_SHARE * plan.seconds * searches > _build_seconds(general, device)
        ):
            return KernelChoice(special, variant)
        if variant != general:
            _requests[device, variant] = None
    return KernelChoice(kernel, general)


def _build_seconds(general: Family, device: Device) -> float:
    """What specialising is expected to take: as long as the general tier's build took."""
    times = map(device.programs.build_seconds, general.programs)
    return sum(ASSUMED_BUILD_SECONDS if seconds is None else seconds for seconds in times)


def with_fallbacks(
    plan: Plan, batch: Batch, device: Device, searches: float, fit: Fit
) -> Iterator[KernelChoice]:
    """`in_best_tier`, and then what may take its place if it fails: ever plainer programs.

    A failure may lower the device's limits. A radius has no k to specialise for. Its own kernels
    count where k is 0.
    """
    shape, kernel = batch.shape, plan.kernel
    if batch.mode.is_nearest:
        yield in_best_tier(plan, shape, device, searches, fit)
    counts = batch.mode is ResultMode.COUNT and kernel in radius_kernels()
    own_shape = replace(shape, k=0) if counts else shape
    yield KernelChoice(kernel, fit(kernel.general(own_shape, device.target)))
    if not plan.named and kernel is not BASELINE:
        for plainer in (brute_force(shape, device.target), BASELINE):
            yield KernelChoice(plainer, fit(plainer.general(shape, device.target)))


def specialise_later() -> None:
    """Has what ran in the general tier built in the background. For when the answer is out."""
    if requests := list(_requests):
        from knn.plan import background

        _requests.clear()  # if it is busy, the next plan asks again
        background.start(requests)
