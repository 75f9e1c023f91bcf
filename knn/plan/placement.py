"""Where a search runs: whether it waits for a card, and which device each rank takes."""

import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from codegen.cost import DataStats, Workload
from codegen.family import Kernel
from codegen.kernels import BASELINE, contenders
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.runtime import cards
from knn.system import log
from knn.system.cores import cores

if TYPE_CHECKING:
    from knn.runtime.devices import Selection


ASSUMED_CPU = TARGETS["avx2"]  # before any device is listed
# NumPy's seconds to compare a coordinate, to keep a pair, and to parse a number.
HOST_SECONDS = 1.5e-8, 2e-8, 3e-7


def at_a_glance(path: str) -> None:
    """Starts the cards before NumPy is imported, if a job file's header shows that it pays.

    Anything unusual in the file is left for the real reader to deal with.
    """
    is_chosen = os.environ.get("KNN_DEVICE") or os.environ.get("PYOPENCL_CTX")
    if is_chosen or not cards.have_a_driver():
        return
    if not os.path.isfile(path):  # a pipe can be read only once
        return
    with suppress(OSError, ValueError), open(path, "rb") as file:
        n, d, _, q, k = map(int, file.readline(80).split())
        is_sound = 0 < k <= n and min(d, q) > 0 and (n + q) * d < os.path.getsize(path)
        if is_sound and not _cpu_ends_sooner(Shape(d, k), n, q):
            cards.start()


def for_one_job(
    devices: "Selection", kernel: Kernel | None, shape: Shape, n: int, q: int
) -> "Selection":
    """Picks the devices of a process with one job. It starts the cards now, or not at all."""
    devices, spec = devices.for_kernel(kernel), devices.spec.lower()
    if not cards.have_a_driver() or spec in ("cpu", "native"):
        return devices
    if spec == "auto" and not kernel:
        host = devices.without_cards()
        ends_sooner = _numpy_ends_sooner if host.on_host else _cpu_ends_sooner
        if ends_sooner(shape, n, q):
            name = "NumPy" if host.on_host else "the CPU"
            log.info("using %s: it finishes a job this small before a GPU has started", name)
            return host
    cards.start(spec)
    return devices


def _numpy_ends_sooner(shape: Shape, n: int, q: int) -> bool:
    compare, keep, parse = HOST_SECONDS
    return n * q * (shape.d * compare + keep) + (n + q) * shape.d * parse < cards.start_seconds()


def _cpu_ends_sooner(shape: Shape, n: int, q: int) -> bool:
    """Whether a job on uniform data ends before a card has started."""
    limit = cards.start_seconds()

    def seconds(kernel: Kernel) -> float:
        data = partial(DataStats, n, shape.d)
        variant = partial(kernel.default, shape, ASSUMED_CPU)
        work = Workload(ASSUMED_CPU, cores(), shape, n, q, data, variant)
        assert kernel.estimates
        *_, last = kernel.estimates(work)
        return last.preparing + last.searching

    return seconds(BASELINE) < limit or min(map(seconds, contenders(shape, ASSUMED_CPU))) < limit


def for_rank(devices: "Selection", place: int, ranks: int) -> "Selection":
    """Picks the devices of one of the `ranks` on a node, which take turns at the best kind.

    If the user asked for several devices together, they are all divided among the ranks.
    """
    if not (found := devices.working):
        return devices
    if devices.together:
        return devices.only(found[place % len(found) :: ranks])
    kind = found[0].target.kind, found[0].platform
    alike = [device for device in found if (device.target.kind, device.platform) == kind]
    own = alike[place % len(alike)]
    return devices.only([own]) if devices.named else devices.beginning_with(own)
