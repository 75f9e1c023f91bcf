"""Where a search begins when the user has named no device, or many for many ranks."""

import logging

from codegen.shape import Shape
from knn.plan.planner import choose
from knn.runtime.devices import Selection

log = logging.getLogger("knn")

GPU_START_SECONDS = 0.25  # assumed for a context and its programs


def for_one_job(devices: Selection, shape: Shape, n: int, q: int) -> Selection:
    """For a process that does just this search: a CPU first, if a GPU would start too late."""
    if devices.named or devices.together:
        return devices
    cpu = next((device for device in devices.working if device.target.kind == "cpu"), None)
    if cpu is None or cpu is devices.best or choose(cpu, shape, n, q).seconds > GPU_START_SECONDS:
        return devices
    gpu = devices.best.name
    log.info("using %s: it ends a job this small before %s has started", cpu.name, gpu)
    return devices.beginning_with(cpu)


def for_rank(devices: Selection, place: int, ranks: int) -> Selection:
    """For one of the `ranks` on a node. They take turns at the devices of the best kind.

    Devices that are to work together are all dealt out.
    """
    if not (found := devices.working):
        return devices
    if devices.together:
        return devices.only(found[place % len(found) :: ranks])
    kind = found[0].target.kind, found[0].platform
    alike = [device for device in found if (device.target.kind, device.platform) == kind]
    own = alike[place % len(alike)]
    return devices.only([own]) if devices.named else devices.beginning_with(own)
