"""Chooses between a kernel's general tier and its specialised one. Both give the same bits."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from codegen.family import Family, Kernel
from codegen.kernels import BASELINE, SPECIALISED_BASELINE, radius_kernels
from codegen.shape import Shape
from knn.errors import InputError
from knn.plan.batch import Batch, ResultMode
from knn.plan.planner import Plan
from knn.plan.tuned import preferred
from knn.runtime.device import Device

MODES = "auto", "now", "never"
SAVED_SHARE = 0.1  # the share of a search's time that specialising saves
ASSUMED_BUILD_SECONDS = 1.0  # for a program that has not been built here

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
    """Chooses the tier for a job of so many `searches`. If general, requests a later build."""
    when, kernel = mode(), plan.kernel
    special = SPECIALISED_BASELINE if kernel is BASELINE and not plan.named else kernel
    if special is kernel and not kernel.has_general_tier:
        return KernelChoice(kernel, fit(preferred(kernel, shape, device)))
    best = None if when == "never" else fit(preferred(special, shape, device))
    if best and (when == "now" or all(program in device.programs for program in best.programs)):
        return KernelChoice(special, best)
    general = fit(kernel.general(shape, device.target))
    if best and SAVED_SHARE * plan.seconds * searches > _build_seconds(general, device):
        return KernelChoice(special, best)
    if best and best != general:
        _requests[device, best] = None
    return KernelChoice(kernel, general)


def _build_seconds(general: Family, device: Device) -> float:
    """Expects specialising to take as long as the general tier's build took."""
    entries = map(device.programs.cached, general.programs)
    return sum(entry.seconds if entry else ASSUMED_BUILD_SECONDS for entry in entries)


def for_batch(
    plan: Plan, batch: Batch, device: Device, fit: Fit, *, general: bool = False
) -> KernelChoice:
    """Chooses the variant that runs a plan: in its best tier, unless `general` is set.

    A radius search has no k to specialise for. Its own kernels count if they are given k = 0.
    """
    shape, kernel = Shape(batch.shape.d, batch.shape.k, batch.shape.power), plan.kernel
    if batch.mode.is_nearest and not general:
        searches = max(batch.expected / len(batch.queries), 1) / batch.share
        return in_best_tier(plan, shape, device, searches, fit)
    if batch.mode is ResultMode.COUNT and kernel in radius_kernels():
        shape = replace(shape, k=0)
    return KernelChoice(kernel, fit(kernel.general(shape, device.target)))


def specialise_later() -> None:
    """Starts the requested builds in the background. Call it once the answer is out."""
    if requests := list(_requests):
        from knn.plan import background

        _requests.clear()  # if it is busy, the next plan asks again
        background.start(requests)
