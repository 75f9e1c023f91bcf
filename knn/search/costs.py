"""What each kernel is expected to cost, in seconds. Only the ratios between them matter.

The CPU's constants are nanoseconds of one core, fitted to `python -m bench.planner`.
The GPU's come from counting instructions.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from codegen.filter import Coded
from codegen.shape import Shape, ceil_div, round_up
from codegen.simd import vector_width
from codegen.target import Target

LEAF = 32
GPU_LANES = 128  # instructions that a compute unit starts in a nanosecond, roughly


class Cost(NamedTuple):
    preparing: float  # once for all searches
    searching: float


@dataclass(frozen=True)
class Costs:
    """The costs of one search of n points for q queries."""

    target: Target
    cores: int
    shape: Shape
    n: int
    q: int

    def naive(self) -> Cost:
        d, k = self.shape.d, self.shape.k
        query = self.n * (0.7 * d + 1) + self._insertions * (10 + k / 2)
        if self.target.kind == "gpu":  # a work-item waits for each of its loads
            return Cost(0, 20e-9 * query * ceil_div(self.q, 4 * GPU_LANES * self.cores))
        return Cost(0, 1e-9 * query * ceil_div(self.q, self.cores))

    def brute_force(self, name: str) -> Cost:
        d, k = self.shape.d, self.shape.k
        if self.target.kind == "gpu":
            return Cost(0, self._on_gpu(self.n * (d + 5 if name == "matrix" else 2 * d + 2)))
        width = vector_width(self.target)
        scan = round_up(self.q, 2 * width) * self.n * (0.48 * d + 0.5) / width
        surprises = min(self._insertions / 2, self.n / 256)  # tiles that take the rare path
        select = self._insertions * (6 + min(k, 512) / 6) + 120 * surprises
        return Cost(0, self._shared(scan + self.q * select))

    def tree(self, visited: float) -> Cost:
        """`visited` counts the points in the leaves that a query scans."""
        n, d, k = self.n, self.shape.d, self.shape.k
        if self.target.kind == "gpu":
            return Cost(2e-3 + 2e-8 * n, self._on_gpu(40 * (d + 5) * (visited + 4 * LEAF)))
        levels = math.log2(max(n / LEAF, 2))
        build = n * (levels * (8 + d / 6) + 4 * d)
        insertions = k * (1.5 + math.log(max(visited / k, 1)) / 4) * (12 + min(k, 256) / 4)
        # What one query reads stays in cache for the next, up to about a megabyte.
        per_value = 0.09 + 0.12 * min(4 * d * visited / 2e6, 1)
        query = 200 + visited * (per_value * d + 0.6) + insertions
        return Cost(4e-4 + self._shared(build), self._shared(query * self.q, self.q))

    def filter(self, kernel: Coded, survivors: float, lost: float = 0) -> Cost:
        """`lost` is the share of the queries that brute force has to do again."""
        n, d, k, dot = self.n, self.shape.d, self.shape.k, kernel.dot
        if self.target.kind == "gpu":
            pairs = n * (kernel.words + 5) + 50 * (d + 5) * survivors
            return Cost(5e-3, self._on_gpu(pairs))
        step = {"fma": 0.3, "portable": 1.5 * dot.per_word}.get(dot.instruction, 0.3)
        step *= 1.5 if dot.instruction.startswith("pmadd") and dot.width == 16 else 1
        scan = round_up(self.q, kernel.panel) * n * (kernel.words + 1.5) * step / dot.width
        check = 30 + d * (0.15 if kernel.sketched else 0.7)
        survivors *= 3 if kernel.components else 1  # they are measured in every stage
        settle = 2000 + k * (40 + d) + survivors * check
        encode = 30 + 2.5 * d + 0.02 * d * kernel.components
        searching = self._shared(scan + self.q * (settle + encode), ceil_div(self.q, kernel.panel))
        again = lost * self.brute_force("simd").searching
        return Cost(self.coding(kernel) + self._shared(n * encode), 3e-4 + searching + again)

    def coding(self, kernel: Coded) -> float:
        """The host's work to choose a filter's codes."""
        return 5e-4 + self.shape.d * (5e-5 if kernel.components else 5e-6)

    def any_filter(self) -> Cost:
        """What no filter can beat, whatever instructions the device has."""
        if self.target.kind == "gpu":
            return Cost(5e-3, 0)
        scan = self.n * (min(self.shape.d, 64) / 4 + 1.5) * 0.3 / 16
        encode = self.n * (30 + 2.5 * self.shape.d)
        return Cost(5e-4 + self._shared(encode), self._shared(self.q * (scan + 2000)))

    @property
    def _insertions(self) -> float:
        """Into a query's list, if the points come in a random order."""
        return self.shape.k * (1 + math.log(self.n / self.shape.k))

    def _shared(self, nanoseconds: float, pieces: int | None = None) -> float:
        return 1e-9 * nanoseconds / min(self.cores, pieces or self.cores)

    def _on_gpu(self, instructions: float) -> float:
        return 1e-9 * instructions * self.q / (GPU_LANES * self.cores)
