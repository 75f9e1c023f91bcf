"""Launches the CPU's filters, and hands the queries that defeat them to brute force."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.filter import Filter
from codegen.shape import ceil_div, round_up
from knn.arrays import Floats, Keys, aligned_empty
from knn.runtime.device import Buffer
from knn.search.coding import Coding
from knn.search.driver import Advance, Driver
from knn.search.drivers.coded import CodedDriver
from knn.search.drivers.simd import SimdDriver
from knn.search.tuning import preferred

FOUND, GUESSED_TOO_LOW, GAVE_UP = range(3)


class FilterDriver(CodedDriver[Filter]):
    _sketched: tuple[Coding, Buffer] | None = None

    @cached_property
    def _brute_force(self) -> Driver[Any]:
        return SimdDriver(self.device, self.points)

    def search(self, kernel: Filter, queries: Floats, advance: Advance) -> Keys:
        keys, outcomes = self.attempt(kernel, queries, advance, guess=True)
        if (again := outcomes == GUESSED_TOO_LOW).any():
            keys[again], outcomes[again] = self.attempt(kernel, queries[again], int, guess=False)
        if (left := outcomes != FOUND).any():
            plain = preferred("simd", kernel.shape, self.device)
            keys[left] = self._brute_force.search(plain, queries[left], int)
        keys.sort(axis=1)
        return keys

    def attempt(
        self, kernel: Filter, queries: Floats, advance: Advance, *, guess: bool
    ) -> tuple[Keys, NDArray[np.int8]]:
        """Each query's keys, in no order, and whether they are its answer."""
        device, q, k = self.device, len(queries), kernel.shape.k
        (coding, points, error), coded = self.corpus(kernel), self.encode_queries(kernel, queries)
        centre = device.upload(coding.centre)
        sketches = self._sketches(kernel, centre) if kernel.sketched else centre
        per_item = min(kernel.queries_per_item, round_up(ceil_div(q, device.cores), kernel.panel))
        items = min(device.cores, ceil_div(q, per_item))
        scratch = device.empty(8 * items * min(per_item, q) * (k + kernel.backlog + kernel.chunk))
        keys, outcomes = aligned_empty((q, k), np.int64), aligned_empty((q,), np.int8)
        results = device.output(keys), device.output(outcomes)
        for first, last in self.paced(q, per_item * device.cores, advance):
            blocks_taken = device.zeros(4)
            device.launch(
                kernel, "search", (items,), (1,),
                points.vectors, points.codes, points.rows, len(self.points), sketches,
                centre, coding.scale, error, coding.shift,
                *coded, first, last, per_item, int(guess), kernel.most_survivors(len(self.points)),
                blocks_taken, scratch, *results,
            )  # fmt: skip
        device.download(keys, results[0])
        device.download(outcomes, results[1])
        return keys, outcomes

    def _sketches(self, kernel: Filter, centre: Buffer) -> Buffer:
        (coding, points, _), n = self.corpus(kernel), len(self.points)
        if self._sketched is None or self._sketched[0] is not coding:
            sketches = self.device.empty(n * kernel.sketch_bytes)
            items = (ceil_div(n, kernel.encoded_together),)
            self.device.launch(kernel, "sketch", items, (1,), points.vectors, n, centre, sketches)
            self._sketched = coding, sketches
        return self._sketched[1]
