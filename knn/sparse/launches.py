"""Chooses the device for sparse rows, and runs kernels on the host's arrays there."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from codegen.recipe import Launch
from knn.arrays import Longs, Span, Values, aligned_empty
from knn.runtime.device import Device
from knn.runtime.devices import Selection

C_TYPES = {"int32": "int", "int64": "long", "float32": "float", "float64": "double"}
ENTRIES_PER_LAUNCH = 1 << 22  # so that Ctrl-C need not wait long


def cpu_for(spec: str | int | None) -> Device:
    """Returns the CPU that `spec` or the environment names, or else the best one."""
    selection = Selection(None if spec is None else str(spec))
    if selection.named and selection.best.target.kind == "cpu":
        return selection.best
    return Selection("cpu").best


def zeros(size: int, dtype: DTypeLike = np.float64) -> Values:
    """Makes an array for a kernel to write, which is aligned so that no driver copies it."""
    return aligned_empty((size,), dtype, np.zeros)


def as_arguments(device: Device, values: dict[str, Any]) -> dict[str, Any]:
    """Turns arrays into buffers that kernels may read, and whole numbers into C's long."""
    arguments = dict(values)
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            arguments[name] = device.upload(value)
        elif isinstance(value, int):
            arguments[name] = np.int64(value)
    return arguments


def run(device: Device, launch: Launch, outputs: dict[str, Values], **inputs: Any) -> None:
    """Runs a kernel to its end. It may write the arrays in `outputs`."""
    buffers = {name: device.output(array) for name, array in outputs.items()}
    device.launch(launch, **as_arguments(device, inputs) | buffers)
    for name, array in outputs.items():
        device.download(array, buffers[name])


def row_ranges(indptr: Longs) -> list[Span]:
    """Cuts rows into ranges that each have few enough entries for one launch."""
    cuts = indptr.searchsorted(range(ENTRIES_PER_LAUNCH, indptr[-1], ENTRIES_PER_LAUNCH))
    return list(pairwise(sorted({0, *cuts.tolist(), len(indptr) - 1})))
