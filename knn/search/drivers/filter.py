"""Launches the CPU's filters, and hands the queries that defeat them to brute force."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from codegen.filter import Filter
from codegen.selection import stays_sorted
from codegen.shape import ceil_div
from knn.arrays import Floats, Keys, aligned_empty
from knn.search.driver import Advance
from knn.search.drivers.coded import CodedDriver
from knn.search.drivers.simd import SimdDriver
from knn.search.tuning import preferred

FOUND, GUESSED_TOO_LOW, GAVE_UP = range(3)


class FilterDriver(CodedDriver[Filter]):
    @cached_property
    def _brute_force(self) -> SimdDriver:
        return SimdDriver(self.device, self.points)

    def search(self, kernel: Filter, queries: Floats, advance: Advance) -> Keys:
        keys, outcomes = self.attempt(kernel, queries, advance, guess=True)
        if (again := outcomes == GUESSED_TOO_LOW).any():
            keys[again], outcomes[again] = self.attempt(kernel, queries[again], int, guess=False)
        if (left := outcomes != FOUND).any():
            plain = preferred("simd", kernel.shape, self.device)
            keys[left] = self._brute_force.search(plain, queries[left], int)  # type: ignore[arg-type]
        return keys

    def attempt(
        self, kernel: Filter, queries: Floats, advance: Advance, *, guess: bool
    ) -> tuple[Keys, NDArray[np.int8]]:
        """Each query's keys, and whether they are its answer."""
        device, q, per_item = self.device, len(queries), kernel.queries_per_item
        corpus, coded = self.corpus(kernel), self.encode_queries(kernel, queries)
        items = min(device.cores, ceil_div(q, per_item))
        scratch = device.empty(8 * items * per_item * (kernel.backlog + kernel.chunk))
        keys, outcomes = aligned_empty((q, kernel.shape.k), np.int64), aligned_empty((q,), np.int8)
        results = device.output(keys), device.output(outcomes)
        for first, last in self.paced(q, per_item * device.cores, advance):
            blocks_taken = device.zeros(4)
            device.launch(
                kernel, "search", (items,), (1,),
                *corpus.coded, len(self.points), *coded, first, last,
                corpus.coding.scale, corpus.error, corpus.coding.shift, int(guess),
                blocks_taken, scratch, *results,
            )  # fmt: skip
        device.download(keys, results[0])
        device.download(outcomes, results[1])
        if not stays_sorted(kernel.shape.k):
            keys.sort(axis=1)
        return keys, outcomes
