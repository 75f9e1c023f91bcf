"""Chooses the kernel for a search: the one whose family expects the least time."""

from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from typing import NamedTuple

from codegen.cost import DataStats, UniformStats, Workload
from codegen.family import Kernel
from codegen.kernels import BASELINE, contenders, for_groups, for_radius, kernels, radius_contenders
from codegen.recipe import Layout
from codegen.shape import EUCLIDEAN, Shape, counts_bits
from knn.errors import InputError
from knn.plan.batch import Batch, ResultMode
from knn.plan.tuned import preferred
from knn.runtime.device import Device

TINY_JOB_SECONDS = 3e-3  # are not worth another kernel to a program that then ends
TINY_BATCH_SECONDS = 1e-4  # nor are these to any, however often they come
WEIGHING_SECONDS = 1e-3  # a job that brute force ends so soon is not worth comparing kernels for
FEW_QUERIES = 256  # do not earn a new sample of the data
ANOTHER_LAYOUT = 1.2  # times as fast as a resident one it must be, to be worth its memory
EXPECTED_RETURNS = 100  # of a caller who has come back once with few queries
ONLY_EUCLIDEAN = "serves only the Euclidean and cosine metrics"


class Plan(NamedTuple):
    kernel: Kernel
    reason: str
    seconds: float = 0  # expected of one search
    named: bool = False  # whether no other kernel may take its place
    is_unweighed: bool = False  # whether the job is too small to compare kernels for
    is_provisional: bool = False  # whether the next such batch should be planned anew


def kernel_named(name: str | None, power: float = EUCLIDEAN) -> Kernel | None:
    """Refuses a kernel that does not exist, or does not serve the metric."""
    if name is None:
        return None
    for kernel in kernels():
        if kernel.name == name and kernel.serves(power):
            return kernel
        if kernel.name == name:
            only = "does not count bits" if counts_bits(power) else ONLY_EUCLIDEAN
            raise InputError(f"the kernel {name} {only}")
    names = ", ".join(kernel.name for kernel in kernels())
    raise InputError(f"there is no kernel {name!r}; choose from {names}")


def by_name(kernel: Kernel, device: Device, shape: Shape, n: int, q: int) -> Plan:
    """The plan of a kernel that was asked for. Its time is the best case."""
    variant = partial(kernel.default, shape, device.target)
    work = Workload(
        device.target, device.cores, shape, n, q, partial(UniformStats, n, shape.d), variant
    )
    seconds = next(kernel.estimates(work)).searching if kernel.estimates else 0
    return Plan(kernel, "asked for by name", seconds, named=True)


def choose(
    device: Device,
    shape: Shape,
    n: int,
    q: int,
    *,
    data: Callable[[], DataStats] | None = None,
    resident: Collection[Kernel] = (),
    repeats: float = 1,
    returning: bool = False,
    mode: ResultMode = ResultMode.NEAREST,
    is_only_job: bool = True,
) -> Plan:
    """The plan for a search of n points for q queries, whose layout `repeats` searches will share.

    The kernel that looks cheapest is asked for a closer estimate, until it has none left. So the
    data is sampled, and a filter's codes are tried, only where that could change the choice.
    """
    stats = cache(data or partial(UniformStats, n, shape.d))

    def estimates(kernel: Kernel) -> Iterator[tuple[float, str]]:
        variant = cache(partial(preferred, kernel, shape, device))
        work = Workload(device.target, device.cores, shape, n, q, stats, variant)
        shares = repeats * (EXPECTED_RETURNS if returning else 1)
        for preparing, searching, reason in kernel.estimates(work) if kernel.estimates else ():
            if kernel in resident:
                yield searching, reason
            else:
                yield (searching + preparing / shares) * (ANOTHER_LAYOUT if resident else 1), reason

    seconds, reason = next(estimates(BASELINE))
    is_cpu = device.target.kind == "cpu"  # beside a card's start, a plan takes no time
    is_tiny_job = is_cpu and is_only_job and seconds * repeats < TINY_JOB_SECONDS
    if seconds < TINY_BATCH_SECONDS or is_tiny_job:
        return Plan(BASELINE, reason, seconds, is_unweighed=True)

    weighed = _weighed(shape, device, mode)
    if is_cpu and not (is_only_job or resident):
        plain = next(kernel for kernel in weighed if kernel.brute_force)
        seconds, _ = next(estimates(plain))
        if seconds * repeats < WEIGHING_SECONDS:
            return Plan(plain, reason, seconds, is_unweighed=True)

    closer = {kernel: estimates(kernel) for kernel in weighed}
    latest = {kernel: next(rest) for kernel, rest in closer.items()}
    while not latest[best := min(latest, key=latest.__getitem__)][1]:
        latest[best] = next(closer[best])
    seconds, reason = latest.pop(best)
    others = ", ".join(
        f"{kernel.name} {'' if final else 'at best about '}{theirs / seconds:.1f}×"
        for kernel, (theirs, final) in sorted(latest.items(), key=lambda item: item[1])
    )
    return Plan(best, f"{reason}; expected of the others: {others} its time", seconds)


def _weighed(shape: Shape, device: Device, mode: ResultMode) -> list[Kernel]:
    return (contenders if mode.is_nearest else radius_contenders)(shape, device.target)


class Planner:
    """Plans the searches of n points on one device.

    A layout is weighed against all the queries so far and to come. So an Index that is asked
    one query at a time builds its tree for the second.
    """

    def __init__(
        self, device: Device, n: int, kernel: Kernel | None = None, *, is_only_job: bool = True
    ) -> None:
        self._device, self.n, self._named = device, n, kernel
        self._is_only_job = is_only_job  # of the process
        self.served = 0  # queries
        self._has_layouts = False  # whether any of its plans has made one
        self._for_many: Kernel | None = None  # chosen for the latest large batch
        self._recent: dict[object, tuple[int, Plan]] = {}  # and until how many queries it holds

    def plan(
        self, batch: Batch, data: Callable[[], DataStats], holds: Callable[[Layout], bool]
    ) -> Plan:
        """`holds` says whether a layout is on the device."""
        q, expected = len(batch.queries), max(len(batch.queries), batch.expected)
        volume = self.served + expected
        returning = self.served > 0 and expected <= FEW_QUERIES
        self.served += q
        if batch.ranges is not None:
            return Plan(for_groups(self._device.target), "each query has a small group", named=True)
        if self._named:
            named = self._named if batch.mode.is_nearest else for_radius(self._named)
            return by_name(named, self._device, batch.shape, self.n, q)
        resident = frozenset(
            kernel
            for kernel in (
                _weighed(batch.shape, self._device, batch.mode) if self._has_layouts else ()
            )
            if any(map(holds, self._layouts(kernel, batch.shape)))
        )
        key = batch.shape, q.bit_length(), resident, batch.mode
        until, plan = self._recent.get(key, (0, None))
        if plan is None and returning and self._for_many in resident:
            # A few queries of a new kind, as those in doubt are, seldom come again.
            assert self._for_many is not None
            plan = Plan(self._for_many, "its layout is built", is_provisional=True)
            self._recent[key] = 0, plan
        elif plan is None or volume > until or not returning:
            plan = choose(
                self._device, batch.shape, self.n, q,
                data=data, resident=resident, repeats=volume / q, returning=returning,
                mode=batch.mode, is_only_job=self._is_only_job,
            )  # fmt: skip
            self._recent[key] = 2 * volume if returning else 0, plan
            if expected > FEW_QUERIES:
                self._for_many = plan.kernel
            if not (plan.kernel.brute_force and self._device.target.kind == "cpu"):
                self._has_layouts = True
        return plan

    def _layouts(self, kernel: Kernel, shape: Shape) -> list[Layout]:
        """Those of its two tiers, which are mostly one."""
        tiers = preferred(kernel, shape, self._device), kernel.general(shape, self._device.target)
        return [layout for variant in tiers for layout in variant.layouts]
