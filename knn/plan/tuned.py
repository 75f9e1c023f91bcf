"""The parameters that a kernel runs with on a device: the tuner's choice, or else the default.

A choice is a small JSON file in the cache, named for the device, its driver, the kernel, the shape
and the kernel's default. So it outlives an upgrade of knn that keeps that default, as long as it is
still one of the candidates. A change to a default needs a migration.
"""

import hashlib
import os
from functools import lru_cache

from codegen.family import Family, Kernel
from codegen.shape import Shape
from codegen.target import Target
from knn.errors import KnnError
from knn.runtime.device import Device
from knn.runtime.folders import cache_folders, own_folder, read_trusted, write_whole

VERSION = 1
# Part of every stored name. With another value, no file that users have would be found.
NAME_SALT = "90a9dda150d610fd3b673e9c1afcaa969eb59b15b78be8c60d66d0eaa4741e1b"


def preferred(kernel: Kernel, shape: Shape, device: Device) -> Family:
    """The kernel's best variant known for this device."""
    default, file = _default_and_file(kernel, shape, device.target, device.identity)
    for folder in reversed(cache_folders()):  # the user's own choice comes before a teacher's
        content = read_trusted(os.path.join(folder, file))
        if content and (stored := _parameters(content)):
            candidates = kernel.candidates(shape, device.target)
            return next((variant for variant in candidates if repr(variant) == stored), default)
    return default


def remember(kernel: Kernel, variant: Family, device: Device) -> str:
    """Makes one of a kernel's candidates the preferred one, and says where that is noted."""
    import json

    _, file = _default_and_file(kernel, variant.shape, device.target, device.identity)
    record = {"version": VERSION, "device": device.name, "parameters": repr(variant)}
    folder = own_folder()
    path = os.path.join(folder or "", file)
    if folder is None or not write_whole(path, json.dumps(record).encode() + b"\n"):
        raise KnnError(f"cannot write to {folder or 'any cache'}; set KNN_CACHE_DIR to another")
    return path


@lru_cache(256)
def _default_and_file(
    kernel: Kernel, shape: Shape, target: Target, compiler: str
) -> tuple[Family, str]:
    default = kernel.default(shape, target)
    key = f"{compiler}|{kernel.name}|{shape}\n{NAME_SALT}\n{default.identity}"
    return default, f"tuned-{default.label}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def _parameters(content: bytes) -> object:
    """What a file chooses. One that is damaged, or of another version, chooses nothing."""
    import json

    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return (
        isinstance(record, dict) and record.get("version") == VERSION and record.get("parameters")
    )
