"""What every launcher is given: a variant's recipe, bound to some points on a device."""

import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from codegen.family import Family
from codegen.power import power_of
from codegen.recipe import Layout
from codegen.shape import round_up
from knn.arrays import Flags, Floats, Keys, Span
from knn.plan.batch import Batch
from knn.runtime.device import Argument, Buffer, Event
from knn.runtime.keys import HIGHEST_ROW, NO_NEIGHBOUR
from knn.search.resident import Arguments, Resident

if TYPE_CHECKING:
    from knn.runtime.bound import BoundLaunch

F = TypeVar("F", bound=Family, covariant=True)
# Takes a batch's queries, upper bounds and allowed points, and its ranges if it has them. One
# thread calls at a time.
BoundSearch = Callable[..., Keys]

# Well inside a display's watchdog and a user's patience after Ctrl-C.
LONGEST_LAUNCH_SECONDS = 0.25
# Coordinates that even a slow core compares in that time, under a plain formula.
SAFE_COORDINATES_PER_CORE = 1 << 30


class Run(Generic[F]):
    """One search by a variant. It holds the points and the batch, and launches the kernels."""

    def __init__(self, variant: F, resident: Resident, batch: Batch | None = None) -> None:
        self.batch = batch = batch or Batch(np.empty((0, 0), np.float32), variant.shape)
        self.upper_bounds, self.allowed = batch.upper_bounds, batch.allowed
        self.variant, self.resident, self.on_progress = variant, resident, batch.on_progress
        self.device, self.cores = resident.device, resident.device.cores
        self.n, self.d, self.k = len(resident.points), variant.shape.d, variant.shape.k
        self.slots = max(self.k, 1)  # of a query's result: its keys, or a count where k is 0
        self.cost = power_of(variant.shape.power).cost
        self.longest_launch = SAFE_COORDINATES_PER_CORE * self.cores // self.cost  # in coordinates
        self._launches = {launch.function: launch for launch in variant.recipe.launches}
        flags = None if self.allowed is None else self.device.upload(self.allowed)
        self._usual: Arguments = {"n": self.n, "d": self.d, "k": self.k, "allowed": flags}
        if not variant.shape.storage.is_plain:
            self._usual["terms"] = resident.terms

    @cached_property
    def points(self) -> Buffer:
        """The points' buffer, in the element type that the variant reads."""
        is_fitted = self.variant.shape.storage == self.resident.storage
        return self.resident.buffer if is_fitted else self.resident.floats()

    def launch(self, function: str, /, **values: Argument) -> Event:
        """Queues one of the recipe's launches. It adds n, d, k, `allowed` and `terms`."""
        return self.device.launch(self._launches[function], **self._usual, **values)

    def bind(self, most: int, lists: int, /, **values: Argument) -> "BoundLaunch":
        """Sets up the launch `search` for up to `most` queries, each with `lists` times k keys."""
        from knn.runtime.bound import BoundLaunch

        values |= self._usual | {"first": 0}
        return BoundLaunch(
            self.device, self._launches["search"], values, most, self.d, lists * self.slots
        )

    def sentinels(self, q: int, first: int = 0) -> Buffer:
        """Uploads the sentinel that each list starts full of, for q queries from the `first`."""
        if self.upper_bounds is None:
            return self.device.upload(np.full(q, NO_NEIGHBOUR))
        return self.device.upload(self.upper_bounds[first : first + q] | HIGHEST_ROW)

    def kept(self, buffer: str, **counts: int) -> Buffer:
        """Returns a buffer that later batches reuse. It holds zeros, or what the last one left."""
        size = self.size(buffer, **counts)
        layout = Layout(("kept", buffer), {})
        if self._kept(layout, size).size < size:
            self.resident.drop(layout)
        return self._kept(layout, size)

    def _kept(self, layout: Layout, size: int) -> Buffer:
        buffer = self.resident.get(layout, lambda: {"buffer": self.device.zeros(size)})["buffer"]
        assert isinstance(buffer, Buffer)
        return buffer

    def size(self, buffer: str, **counts: int) -> int:
        """The bytes of one of the recipe's buffers."""
        return self.variant.recipe.buffers[buffer].given({"n": self.n, **counts})

    def empty(self, buffer: str, **counts: int) -> Buffer:
        return self.device.empty(self.size(buffer, **counts))

    def layout(self, build: Callable[["Run[F]"], Arguments]) -> Arguments:
        """Returns the recipe's layout of the points, which `build` makes if it is not resident."""
        return self.resident.get(self.variant.recipe.layout, lambda: build(self))

    def paced(self, q: int, quantum: int, *, fixed: bool = False) -> Iterator[Span]:
        """Yields ranges of q queries that keep each launch short, and waits for each launch.

        A range has `quantum` queries, which should fill the device. Unless that is `fixed`, it has
        as large a multiple of that as the measured speed allows.
        """
        first, size = 0, self.longest_launch // (self.n * self.d)
        while first < q:
            last = min(first + round_up(1 if fixed else max(size, 1), quantum), q)
            start = time.perf_counter()
            yield first, last
            self.device.wait()
            self.on_progress(last - first)
            size = int(
                (last - first) * min(LONGEST_LAUNCH_SECONDS / (time.perf_counter() - start), 32)
            )
            first = last


def merging(launch: BoundSearch, k: int) -> BoundSearch:
    """Wraps a launch that gives each query several lists, so that it gives the k best."""

    def search(queries: Floats, upper_bounds: Keys | None, allowed: Flags | None) -> Keys:
        keys = launch(queries, upper_bounds, allowed)
        keys.sort()
        return keys[:, :k]

    return search


def in_parts(run: Run[F], queries: Floats, most: int, bind: Callable[..., BoundSearch]) -> Keys:
    """Searches a whole batch in parts of at most `most` queries, with one bound search."""
    search, found = bind(run, min(most, len(queries))), []
    for first, last in run.paced(len(queries), most, fixed=True):
        bounds = None if run.upper_bounds is None else run.upper_bounds[first:last]
        found.append(search(queries[first:last], bounds, run.allowed))
    return np.concatenate(found)


def golden_stride(n: int) -> int:
    """Returns a stride that visits each of n rows once, and spreads evenly over them."""
    return next(step for step in range(round(n * 0.6180339887), n + 1) if math.gcd(step, n) == 1)
