"""Chooses the device for sparse rows, and runs kernels on the host's arrays there."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from codegen.recipe import Launch
from codegen.sparse import GROUP_ROWS
from knn.arrays import Longs, Values, aligned_empty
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


def zeros(shape: Any, dtype: DTypeLike = np.float64) -> Values:
    """Makes an array for a kernel to write, which is aligned so that no driver copies it."""
    return aligned_empty(shape if isinstance(shape, tuple) else (shape,), dtype, np.zeros)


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


def row_ranges(indptr: Longs, parts: int = 1) -> Longs:
    """Cuts the rows into equal parts, and each part into ranges that are short enough for a launch.

    The result has the shape (parts, launches, 2). No range ends inside a group of rows.
    """
    launches = indptr[-1] // (parts * ENTRIES_PER_LAUNCH) + 1
    starts = indptr.searchsorted(indptr[-1] * np.arange(parts * launches) // (parts * launches))
    edges = np.append(starts // GROUP_ROWS * GROUP_ROWS, len(indptr) - 1)
    return np.column_stack([edges[:-1], edges[1:]]).reshape(parts, launches, 2)
