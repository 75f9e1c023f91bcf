"""Launches the GPU's integer filter: the sieve's stages, on the filters' codes."""

from codegen.filter_gpu import GpuFilter
from knn.arrays import Floats
from knn.runtime.device import Argument, Buffer
from knn.search.drivers.batches import Batch
from knn.search.drivers.coded import CodedDriver
from knn.search.drivers.sieve import StagedDriver


class CodesieveDriver(CodedDriver[GpuFilter], StagedDriver[GpuFilter]):
    def bring(self, kernel: GpuFilter, queries: Floats, keys: Buffer) -> Batch:
        coded = self.encode_queries(kernel, queries)
        return Batch(len(queries), keys, coded.vectors, (coded.codes, coded.summaries))

    def operands(self, kernel: GpuFilter, batch: Batch) -> tuple[Buffer, tuple[Argument, ...]]:
        coding, coded, error = self.corpus(kernel)
        return coded.vectors, (coded.codes, *batch.prepared, coding.scale, error, coding.shift)
