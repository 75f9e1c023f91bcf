"""Finds and loads the libraries of NVIDIA's driver, which are often off the library path."""

import os
from collections.abc import Iterator
from contextlib import suppress

FOLDERS = (
    "/usr/lib64/nvidia",
    "/usr/lib64-nvidia",  # Colab's
    "/usr/local/nvidia/lib64",
    "/usr/lib/wsl/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu/nvidia/current",  # Debian's
    "/usr/lib/aarch64-linux-gnu/nvidia/current",
    "/usr/lib/aarch64-linux-gnu/nvidia",  # Jetson's, as is the next
    "/usr/lib/aarch64-linux-gnu/tegra",
    "/usr/lib64",
    "/usr/lib",
)
CUDA_LIBRARY = "libcuda.so.1"


def paths_of(name: str) -> Iterator[str]:
    """Yields the path of each copy of one of the driver's libraries."""
    for folder in (*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *FOLDERS):
        if folder and os.path.exists(path := os.path.join(folder, name)):
            yield os.path.abspath(path)


def has_cuda() -> bool:
    return any(paths_of(CUDA_LIBRARY))


def load_error(library: str) -> str | None:
    """Loads a library, or says why that fails."""
    import ctypes

    try:
        ctypes.CDLL(library)
    except OSError as error:
        return str(error).removeprefix(f"{library}: ")
    return None


def loads_with_companions(library: str, companions: tuple[str, ...]) -> bool:
    """Loads the library at a path, and says whether that worked.

    The driver opens its `companions` by their bare names, which fails off the library path unless
    they are loaded already. So those that lie beside it are loaded first, in the given order.
    """
    is_on_path = not load_error(os.path.basename(library))
    # A link on the path may lead to a folder that is not.
    linked, real = os.path.dirname(library), os.path.dirname(os.path.realpath(library))
    beside = [(folder, name) for folder in (linked, real) for name in names_in(folder)]
    for companion in companions:
        for folder, name in beside:
            if name.startswith(companion) and not (is_on_path and (linked, name) in beside):
                load_error(os.path.join(folder, name))
    return is_on_path or not load_error(library)


def names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []
