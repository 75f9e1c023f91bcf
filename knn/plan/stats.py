"""The statistics that the planner gets: a sample, and how the block's quantisers do on it."""

from codegen.dots import Dot
from knn.arrays import Floats, RowSource
from knn.plan.quantisers import LOOSENESS, Quantisers
from knn.plan.sample import SampleStats


class CodedStats(SampleStats):
    """SampleStats that also try the filters' codes."""

    def __init__(self, points: RowSource, queries: Floats, quantisers: Quantisers) -> None:
        super().__init__(points, queries)
        self._quantisers = quantisers

    def survivors(self, dot: Dot, k: int, most: int) -> tuple[float, float]:
        return self.left_by(self._quantisers.get(dot), k, most)

    def fitted(self, dot: Dot) -> Dot:
        return self._quantisers.fitted(dot, lambda: self)

    def prefix(self, dot: Dot, k: int) -> tuple[int, float]:
        quantiser = self._quantisers.prefix(dot, lambda: self)
        assert quantiser.basis is not None
        passing, lost = self.left_by(quantiser, LOOSENESS * k, self.n)
        return quantiser.basis.shape[1] + 1, min(passing / self.n + lost, 1)
