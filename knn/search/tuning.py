"""The parameters that a kernel runs with on a device: the tuner's choice, or else the default.

A choice is a small JSON file in the cache. Its name depends on the device, the driver and the
generator, so a timing never outlives the source that it measured.
"""

import json
from pathlib import Path

from codegen.kernels import KERNELS
from codegen.program import Family
from codegen.shape import Shape
from knn.errors import KnnError
from knn.runtime.cache import entry_name
from knn.runtime.device import Device
from knn.runtime.folders import cache_folders, own_folder, read_trusted, write_whole

VERSION = 1


def preferred(name: str, shape: Shape, device: Device) -> Family:
    """The kernel `name` with the best parameters known for this device."""
    default = KERNELS[name].default(shape, device.target)
    file = _file_name(name, default, device)
    for folder in reversed(cache_folders()):  # the user's own choice comes before a teacher's
        if stored := _parameters(read_trusted(folder / file)):
            candidates = KERNELS[name].candidates(shape, device.target)
            return next((kernel for kernel in candidates if repr(kernel) == stored), default)
    return default


def remember(name: str, kernel: Family, device: Device) -> Path:
    """Makes one of a kernel's candidates the preferred one, and says where that is noted."""
    file = _file_name(name, KERNELS[name].default(kernel.shape, device.target), device)
    record = {"version": VERSION, "device": device.name, "parameters": repr(kernel)}
    folder = own_folder()
    if folder is None or not write_whole(folder / file, json.dumps(record).encode() + b"\n"):
        raise KnnError(f"cannot write to {folder or 'any cache'}; set KNN_CACHE_DIR to another")
    return folder / file


def _file_name(name: str, default: Family, device: Device) -> str:
    return f"tuned-{entry_name(default, f'{device.identity}|{name}|{default.shape}')}.json"


def _parameters(content: bytes | None) -> object:
    """What a file chooses. One that is damaged, or of another version, chooses nothing."""
    try:
        record = json.loads(content) if content else None
    except (ValueError, RecursionError):
        return None
    return (
        isinstance(record, dict) and record.get("version") == VERSION and record.get("parameters")
    )
