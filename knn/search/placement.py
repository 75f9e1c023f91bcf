"""Where a search begins when the user has named no device, or many for many ranks."""

import logging

from codegen.shape import Shape
from knn.runtime import devices

log = logging.getLogger("knn")

GPU_START_SECONDS = 0.25  # assumed for a context and its programs
# What a CPU's core needs at most, with room for a slow one.
SECONDS_PER_COORDINATE = 5e-11  # of a pair, by brute force
SECONDS_PER_TREE_POINT = 3e-7
SECONDS_PER_TREE_STEP = 2e-8  # a query takes about k × 2^d of them
TREE_DIMENSIONS = 8  # up to which a tree prunes whatever the data


def for_one_job(spec: str | None, n: int, q: int, shape: Shape) -> str | None:
    """The spec for a process that does just this search: a CPU, if a GPU would start too late."""
    if devices.requested(spec) is not None or devices.several(spec):
        return spec
    found = devices.choices(spec)
    cpu = next((device for device in found if device.target.kind == "cpu"), None)
    if cpu is None or cpu is found[0]:
        return spec
    seconds = n * q * shape.d * SECONDS_PER_COORDINATE
    if shape.d <= TREE_DIMENSIONS:
        walks = q * shape.k * 2**shape.d * SECONDS_PER_TREE_STEP
        seconds = min(seconds, n * SECONDS_PER_TREE_POINT + walks)
    if seconds / cpu.cores > GPU_START_SECONDS:
        return spec
    log.info("using %s: it ends a job this small before %s has started", cpu.name, found[0].name)
    return devices.beginning_with(cpu)


def for_rank(spec: str | None, place: int, ranks: int) -> str | None:
    """The spec for one of the `ranks` on a node. They take turns at the devices of the best kind.

    Devices that are to work together are all dealt out.
    """
    found = devices.choices(spec)
    if not found:
        return spec
    if devices.several(spec):
        own = found[place % len(found) :: ranks]
    else:
        kind = found[0].target.kind, found[0].platform
        alike = [device for device in found if (device.target.kind, device.platform) == kind]
        own = [alike[place % len(alike)]]
        if devices.requested(spec) is None:
            return devices.beginning_with(own[0])
    return ",".join(str(devices.all_devices().index(device)) for device in own)
