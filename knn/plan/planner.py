"""Chooses the kernel for a search: the one whose family expects the least time."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, cast

from codegen.cost import DataStats, Workload
from codegen.family import Kernel
from codegen.kernels import BASELINE, contenders, kernels, radius_contenders
from codegen.shape import EUCLIDEAN, Formula, Shape, counts_bits
from knn.errors import InputError
from knn.plan.batch import ResultMode
from knn.plan.tuned import preferred
from knn.runtime.device import Device

TINY_JOB_SECONDS = 3e-3  # a command uses the baseline if that finishes its only job this soon
TINY_BATCH_SECONDS = 1e-4  # any batch uses the baseline if that finishes it this soon
WEIGHING_SECONDS = 1e-3  # kernels are not compared if brute force finishes this soon
SAMPLING_SECONDS = 1e-2  # only a longer search can afford to be planned repeatedly
SMALL_CALL_QUERIES = 256  # a call this small is taken for one of many, if it recurs
EXPECTED_CALLS = 1000  # how many of those are then expected
ANOTHER_LAYOUT = 1.3  # a new layout must beat one that is built by this factor, to earn its memory
ONLY_EUCLIDEAN = "serves only the Euclidean and cosine metrics"


class Plan(NamedTuple):
    """The planner's choice of a kernel, with its reason."""

    kernel: Kernel
    reason: str
    seconds: float = 0  # the expected time of one search
    named: bool = False  # whether the user named it, so that no other may replace it
    horizon: float = math.inf  # the total of queries, past and expected, at which to plan again


class RememberedStats:
    """DataStats that remember their answers, and sample the data only for a new question.

    The answers take a few bytes, where the sample takes megabytes and ten milliseconds.
    """

    def __init__(self, answers: dict[object, Any], sample: Callable[[], DataStats]) -> None:
        self._answers, self._take = answers, sample
        self._sample: DataStats | None = None

    def __getattr__(self, name: str) -> Any:
        def answer(*arguments: object) -> Any:
            if (question := (name, arguments)) not in self._answers:
                self._sample = self._sample or self._take()
                self._answers[question] = getattr(self._sample, name)(*arguments)
            return self._answers[question]

        return answer


def kernel_named(name: str | None, formula: Formula = EUCLIDEAN) -> Kernel | None:
    """Refuses a kernel that does not exist, or does not serve the metric."""
    if name is None:
        return None
    for kernel in kernels():
        if kernel.name == name and kernel.serves(formula):
            return kernel
        if kernel.name == name:
            only = "does not count bits" if counts_bits(formula) else ONLY_EUCLIDEAN
            raise InputError(f"the kernel {name} {only}")
    names = ", ".join(kernel.name for kernel in kernels())
    raise InputError(f"there is no kernel {name!r}; choose from {names}")


def by_name(kernel: Kernel, device: Device, shape: Shape, n: int, q: int) -> Plan:
    """Returns the plan for a kernel that the user named. Its time is the best case."""
    variant = partial(kernel.default, shape, device.target)
    work = Workload(
        device.target, device.cores, shape, n, q, partial(DataStats, n, shape.d), variant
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
    answers: dict[object, Any] | None = None,
    resident: Mapping[Kernel, float] = {},
    expected: int = 0,
    served: int = 0,
    has_returned: bool = False,
    mode: ResultMode = ResultMode.NEAREST,
    is_only_job: bool = True,
) -> Plan:
    """Plans a search of n points for q queries, out of `expected` in the call.

    `resident` has the share of each kernel's layouts that is built. A large call weighs the rest
    against its queries and those that were `served` before. If a small call `has_returned`, many
    more are expected. So an Index that gets one query at a time builds its tree for the second,
    and plans no more.

    The kernel that looks cheapest is asked for a closer estimate, until it has none left. So the
    data is sampled, and a filter's codes are tried, only where that could change the choice. What
    a sample says is noted in `answers`, for the next plan.
    """
    sample = data or partial(DataStats, n, shape.d)
    stats = cast(DataStats, RememberedStats({} if answers is None else answers, sample))
    variant = cache(partial(preferred, shape=shape, device=device))
    cores, volume = device.cores, served + max(q, expected)
    is_small = max(q, expected) <= SMALL_CALL_QUERIES
    horizon = 0 if is_small and not has_returned else 2 * volume
    searches = volume / q
    if is_small:  # whatever large calls came before, it may be a rare one, such as a refinement
        searches = EXPECTED_CALLS if has_returned else max(expected / q, 1)

    def estimates(kernel: Kernel) -> Iterator[tuple[float, str]]:
        work = Workload(device.target, cores, shape, n, q, lambda: stats, partial(variant, kernel))
        missing = 1 - resident.get(kernel, 0)
        penalty = ANOTHER_LAYOUT**missing if resident else 1
        for preparing, searching, reason in kernel.estimates(work) if kernel.estimates else ():
            yield (searching + missing * preparing / searches) * penalty, reason

    seconds, reason = next(estimates(BASELINE))
    is_cpu = device.target.kind == "cpu"  # beside a card's start, planning takes no time
    if seconds < TINY_BATCH_SECONDS:
        return Plan(BASELINE, reason, seconds)
    if is_cpu and is_only_job and seconds * volume / q < TINY_JOB_SECONDS:
        return Plan(BASELINE, reason, seconds, horizon=horizon)

    weighed = weighed_kernels(shape, device, mode)
    if is_cpu and not (is_only_job or resident):
        plain = next(kernel for kernel in weighed if kernel.brute_force)
        seconds, _ = next(estimates(plain))
        if seconds * volume / q < WEIGHING_SECONDS:
            return Plan(plain, reason, seconds, horizon=horizon)

    closer = {kernel: estimates(kernel) for kernel in weighed}
    latest = {kernel: next(rest) for kernel, rest in closer.items()}
    while not latest[best := min(latest, key=latest.__getitem__)][1]:
        latest[best] = next(closer[best])
    seconds, reason = latest.pop(best)
    others = ", ".join(
        f"{kernel.name} {'' if final else 'at best about '}{theirs / seconds:.1f}×"
        for kernel, (theirs, final) in sorted(latest.items(), key=lambda item: item[1])
    )
    reason = f"{reason}; expected of the others: {others} its time"
    is_final = is_small and has_returned and seconds < SAMPLING_SECONDS
    return Plan(best, reason, seconds, horizon=math.inf if is_final else horizon)


def weighed_kernels(shape: Shape, device: Device, mode: ResultMode) -> list[Kernel]:
    return (contenders if mode.is_nearest else radius_contenders)(shape, device.target)
