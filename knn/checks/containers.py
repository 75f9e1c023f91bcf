"""Takes the arrays out of tensors and columns of lists, and copies them from a GPU."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from knn.arrays import Values
from knn.errors import InputError
from knn.packed import BFLOAT16

ROW_TYPES = list, tuple, np.ndarray
HOST_MEMORY = 1, 3, 11  # DLPack's types of device: the CPU, and its memory as CUDA or ROCm pins it


def unwrapped(values: Any, what: str) -> Any:
    """Returns the array inside a tensor or a column of lists. Other values pass unchanged."""
    if isinstance(values, list | tuple):
        has_tensors = bool(values) and (_is_tensor(values[0]) or _is_on_gpu(values[0]))
        return _stacked([unwrapped(row, what) for row in values], what) if has_tensors else values
    values = on_host(values, what)
    if isinstance(values, np.ndarray) and values.dtype.name == "bfloat16":  # from ml_dtypes
        return values.view(BFLOAT16)
    shape = getattr(values, "shape", None)
    if hasattr(values, "to_pylist") and shape is None:  # an array of Arrow's
        shape = (len(values),)
    if shape is None or shape[1:] not in ((), (1,)) or hasattr(values, "toarray"):
        return values
    if hasattr(values, "to_series"):  # a Polars frame, whose NumPy form would flatten an Array
        values = values.to_series() if values.dtypes[0].is_nested() else values
    cells = np.asarray(values)
    if cells.ndim == 2 and cells.shape[1] > 1:
        return cells
    if cells.dtype != object or not any(isinstance(cell, ROW_TYPES) for cell in cells.flat):
        return values if hasattr(values, "shape") else cells
    return _stacked(list(cells.flat), what)


def on_host(values: Any, what: str) -> Any:
    """Copies an array that lies on a GPU to the host. Anything else is returned as it is."""
    if _is_tensor(values):
        return _of_tensor(values, what)
    if not _is_on_gpu(values):
        return values
    with suppress(AttributeError, TypeError):  # CuPy has `get`, and JAX `__array__`
        return np.asarray(values.get() if hasattr(values, "get") else values.__array__())
    try:
        return np.from_dlpack(values, device="cpu")
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        cause = "its library does not hand them to NumPy, so copy them to the host first"
        raise InputError(f"{what} are on a GPU, and {cause}") from error


def _is_on_gpu(values: Any) -> bool:
    if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack_device__"):
        return False
    with suppress(TypeError):  # which Arrow raises for lists
        return values.__dlpack_device__()[0] not in HOST_MEMORY
    return False


def _is_tensor(values: object) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def _of_tensor(tensor: Any, what: str) -> Values:
    torch = sys.modules["torch"]
    if tensor.is_meta:
        raise InputError(f"{what} have no values: the tensor is on the device `meta`")
    if tensor.layout != torch.strided:
        raise InputError(f"{what} must be dense: call to_dense() on a sparse tensor")
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy(force=True).view(BFLOAT16))
    try:
        return np.asarray(tensor.numpy(force=True))
    except TypeError as error:
        raise InputError(f"{what} cannot be of {tensor.dtype}: call float() on them") from error


def _stacked(rows: list[Any], what: str) -> Any:
    """Stacks arrays of one dtype. Lists stay lists, since their cells may differ in type."""
    for number, row in enumerate(rows):
        if not isinstance(row, ROW_TYPES):
            raise InputError(f"{what}: row {number} holds {repr(row)[:40]}, which is not a list")
        if np.shape(row)[:1] != np.shape(rows[0])[:1]:
            lengths = f"{np.size(row):,} values, but row 0 has {np.size(rows[0]):,}"
            raise InputError(f"{what}: row {number} has {lengths}")
    types = {getattr(row, "dtype", None) for row in rows}
    return np.array(rows) if len(types) == 1 and isinstance(rows[0], np.ndarray) else rows
