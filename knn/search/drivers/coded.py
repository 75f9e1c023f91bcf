"""What the filters' drivers share: turning points and queries into codes, on the device."""

from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from codegen.dots import Dot
from codegen.filter import MOST_COMPONENTS, Coded
from codegen.shape import ceil_div, round_up
from knn.arrays import Floats, aligned_empty
from knn.runtime.device import Buffer, Device
from knn.search.blas import one_thread
from knn.search.coding import Coding, choose_coding, principal_directions
from knn.search.driver import Driver, golden_stride
from knn.search.drivers.simd import in_panels

C = TypeVar("C", bound=Coded)
Rows = NDArray[np.int32]

SUMMARY = np.dtype([("error", np.float32), ("clamped", np.float32), ("norm", np.uint32)])
PRODUCTS_PER_LAUNCH = 1 << 32  # of `encode`, for each core


class Encoded(NamedTuple):
    vectors: Buffer
    codes: Buffer
    rows: Buffer  # the vector at each place of the codes
    summaries: Buffer


class Corpus(NamedTuple):
    coding: Coding
    coded: Encoded
    error: float  # the largest of any point that the bound applies to


class CodedDriver(Driver[C]):
    def __init__(self, device: Device, points: Floats) -> None:
        super().__init__(device, points)
        self._corpora: dict[tuple[Dot, int, int], Corpus] = {}
        self._codings: dict[tuple[Dot, int], Coding] = {}

    def corpus(self, kernel: C) -> Corpus:
        """The points' codes, which serve every k."""
        layout = kernel.dot, kernel.components, kernel.tile
        if layout not in self._corpora:
            self._corpora = {}
            coding, n = self.coding(kernel), len(self.points)
            coded = self._encode(kernel, coding, self.points, _shuffled(n), are_queries=False)
            summaries = np.empty(n, SUMMARY)
            self.device.download(summaries, coded.summaries)
            error = summaries["error"].max(initial=0, where=np.isfinite(summaries["error"]))
            self._corpora[layout] = Corpus(coding, coded, float(error))
        return self._corpora[layout]

    def encode_queries(self, kernel: C, queries: Floats) -> Encoded:
        coding = self.corpus(kernel).coding
        order = np.arange(len(queries), dtype=np.int32)
        if coding.basis is not None:
            # A projection leaves many long rows to read, which like queries share in cache.
            with np.errstate(all="ignore"), one_thread():
                order = _by_likeness(queries @ coding.basis[:, :16], kernel.panel)
        return self._encode(kernel, coding, queries, order, are_queries=True)

    def coding(self, kernel: C) -> Coding:
        key = kernel.dot, kernel.components
        if key not in self._codings:
            directions = self._directions[:, : kernel.components - 1] if kernel.components else None
            self._codings[key] = choose_coding(self.points, kernel.dot, directions)
        return self._codings[key]

    @cached_property
    def _directions(self) -> Floats:
        return principal_directions(self.points, MOST_COMPONENTS - 1)

    def _encode(
        self, kernel: C, coding: Coding, vectors: Floats, rows: Rows, *, are_queries: bool
    ) -> Encoded:
        device, (count, d) = self.device, vectors.shape
        group = kernel.panel if are_queries else kernel.tile
        coded = Encoded(
            vectors=device.upload(vectors),
            codes=device.zeros(4 * round_up(count, group) * (kernel.words + 1)),
            rows=device.upload(rows),
            summaries=device.empty(SUMMARY.itemsize * count),
        )
        centre = np.append(coding.centre, np.float32(coding.residual * coding.scale))
        basis = aligned_empty((0,), np.float32)
        if coding.basis is not None:
            basis = in_panels(coding.basis.T, 2 * kernel.width)
        buffers = device.upload(centre), device.upload(basis)

        step = max(1, PRODUCTS_PER_LAUNCH * device.cores // (d * max(kernel.components, 16)))
        items_per_group = min(32, device.target.max_group) if device.target.kind == "gpu" else 1
        for first in range(0, count, step):
            last = min(first + step, count)
            device.launch(
                kernel, "encode", (ceil_div(last - first, kernel.encoded_together),),
                (items_per_group,), coded.vectors, coded.rows, first, last, group, int(are_queries),
                buffers[0], coding.scale, coding.shift, buffers[1], coded.codes, coded.summaries,
            )  # fmt: skip
            device.wait()
        return coded


def _shuffled(n: int) -> Rows:
    """The rows in strides of the golden section, so that every prefix is an even sample."""
    return (np.arange(n) * golden_stride(n) % n).astype(np.int32)


def _by_likeness(sketches: Floats, group: int) -> Rows:
    """An order in which each stretch of rows is split at the median of its widest column."""
    order = np.arange(len(sketches), dtype=np.int32)
    stretches = [order]
    while stretches:
        stretch = stretches.pop()
        if len(stretch) > 4 * group:
            rows, half = sketches[stretch], round_up(len(stretch) // 2, group)
            widest = np.ptp(rows[:: len(rows) // 64 + 1], axis=0).argmax()
            stretch[:] = stretch[rows[:, widest].argpartition(half)]
            stretches += [stretch[:half], stretch[half:]]
    return order
