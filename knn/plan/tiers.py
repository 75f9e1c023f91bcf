"""Chooses between a kernel's general tier and its specialised one. Both give the same bits."""

import os
from collections.abc import Iterator
from dataclasses import replace

from codegen.family import Family, Kernel
from codegen.kernels import BASELINE, SPECIALISED_BASELINE, brute_force, radius_kernels
from codegen.shape import Shape
from knn.errors import InputError
from knn.plan.batch import Batch, Wanted
from knn.plan.planner import Plan
from knn.plan.tuned import preferred
from knn.runtime.device import Device

MODES = "auto", "now", "never"
# Specialising takes about two seconds, and saves up to a tenth of a search.
WORTH_WAITING_SECONDS = 20

Choice = tuple[Kernel, Family]
Wish = tuple[Device, Kernel, Shape]
_wishes: dict[Wish, None] = {}  # that the helper has not been told of


def mode() -> str:
    given = os.environ.get("KNN_SPECIALISE", "")
    if (word := given.strip().lower() or "auto") not in MODES:
        raise InputError(f"KNN_SPECIALISE must be auto, now or never, not {given!r}")
    return word


def in_best_tier(plan: Plan, shape: Shape, device: Device, searches: float = 1) -> Choice:
    """What to run for a job of so many `searches`. If that is general, a wish is noted."""
    when, kernel = mode(), plan.kernel
    special = SPECIALISED_BASELINE if kernel is BASELINE and not plan.named else kernel
    if special is kernel and not kernel.has_general_tier:
        return kernel, preferred(kernel, shape, device)
    if when != "never":
        variant = preferred(special, shape, device)
        is_long = plan.seconds * searches > WORTH_WAITING_SECONDS
        if when == "now" or is_long or all(map(device.has, variant.programs)):
            return special, variant
        _wishes[device, special, shape] = None
    return kernel, kernel.general(shape, device.target)


def with_stand_ins(plan: Plan, batch: Batch, device: Device, searches: float) -> Iterator[Choice]:
    """`in_best_tier`, and then what may take its place if it fails: ever plainer programs.

    A radius has no k to specialise for. Its own kernels count where k is 0.
    """
    shape, kernel, target = batch.shape, plan.kernel, device.target
    if batch.wanted.is_nearest:
        yield in_best_tier(plan, shape, device, searches)
    counts = batch.wanted is Wanted.COUNT and kernel in radius_kernels()
    yield kernel, kernel.general(replace(shape, k=0) if counts else shape, target)
    if not plan.named and kernel is not BASELINE:
        for plainer in (brute_force(shape, target), BASELINE):
            yield plainer, plainer.general(shape, target)


def specialise_later() -> None:
    """Leaves what has run in the general tier to the helper. For when the answer is out."""
    if _wishes:
        from knn.plan import helper

        for wish in (wishes := list(_wishes)):
            _wishes.pop(wish, None)
        helper.ask(wishes)
