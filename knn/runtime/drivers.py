"""Finds the drivers that are installed, and tells the ICD loader which of them to load."""

import hashlib
import os
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from knn.runtime.folders import make_folder, own_folder, read_trusted, temporary_folder, write_whole

SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
CPU_RUNTIMES = "pocl", "intelocl"  # in their libraries' names; any other driver is a card's
NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
NVIDIA_FOLDERS = (
    "/usr/lib64/nvidia",
    "/usr/local/nvidia/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu/nvidia/current",  # Debian's
    "/usr/lib/aarch64-linux-gnu/nvidia/current",
    "/usr/lib64",
    "/usr/lib",
)
# What NVIDIA's OpenCL library opens by bare name, which fails off the library path.
# Each may need those before it.
NVIDIA_COMPANIONS = (
    "libnvidia-fatbinaryloader.so*",
    "libcuda.so.1",
    "libnvidia-gpucomp.so*",
    "libnvidia-compiler.so*",
    "libnvidia-nvvm.so.4",
    "libnvidia-nvvm70.so.4",
    "libnvidia-ptxjitcompiler.so.1",
)


class Installed(NamedTuple):
    """The drivers' libraries."""

    cpus: list[str]
    cards: list[str]


def installed() -> Installed:
    """Those to choose among, found without loading any.

    OCL_ICD_VENDORS may name a folder, which stands for all of the system's drivers,
    or else the one driver to use.
    """
    named = os.environ.get("OCL_ICD_VENDORS")
    if named and not os.path.isdir(named):
        return Installed([], [])
    libraries = [*registered_libraries(), *_from_pip()]
    libraries += [] if named else map(str, islice(nvidia_libraries(), 1))
    cpus = [name for name in libraries if any(word in Path(name).name for word in CPU_RUNTIMES)]
    return Installed(cpus, [name for name in libraries if name not in cpus])


def register_all() -> None:
    """Adds the drivers that the loader would miss."""
    if libraries := _unregistered_libraries():
        register([*registered_libraries(), *libraries])


def register(libraries: list[str]) -> None:
    """Points the loader at a folder with an .icd file for each library, and for no other."""
    entries = list(dict.fromkeys(libraries))
    name = _named_after("vendors", entries)
    for root in _roots():
        if _fill(root / name, entries):
            os.environ["OCL_ICD_VENDORS"] = str(root / name)
            return


def registered_libraries() -> list[str]:
    """The drivers that the loader's folder of .icd files names."""
    entries = []
    for path in sorted(_vendors().glob("*.icd")):
        with suppress(OSError, UnicodeError):
            entries.append(path.read_text().strip())
    return entries


def nvidia_libraries() -> Iterator[Path]:
    for folder in (*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *NVIDIA_FOLDERS):
        if os.path.isabs(folder) and os.path.exists(f"{folder}/{NVIDIA_LIBRARY}"):
            yield Path(folder, NVIDIA_LIBRARY)


def load_error(library: str) -> str | None:
    """Loads a library, or says why that fails."""
    import ctypes

    try:
        ctypes.CDLL(library)
    except OSError as error:
        return str(error).removeprefix(f"{library}: ")
    return None


def _vendors() -> Path:
    return Path(os.environ.get("OCL_ICD_VENDORS") or SYSTEM_VENDORS)


def _unregistered_libraries() -> list[str]:
    named = os.environ.get("OCL_ICD_VENDORS")
    if named and not os.path.isdir(named):
        return []
    found = _from_pip()
    nvidia = None if named else next(filter(loads_with_companions, nvidia_libraries()), None)
    if not found and not nvidia:
        return []
    # Once a library is loaded, an .icd file that gives its bare name finds it too.
    registered = registered_libraries()
    if nvidia and all(load_error(entry) for entry in registered if "nvidia" in entry):
        found.append(str(nvidia))
    return [library for library in found if library not in registered]


def _from_pip() -> list[str]:
    """Intel's runtime, whose own .icd file holds a wrong path."""
    intel = [f"{root}/lib/libintelocl.so" for root in (sys.prefix, site.USER_BASE)]
    return [_without_spaces(library) for library in intel if os.path.exists(library)][:1]


def _without_spaces(library: str) -> str:
    """Intel's runtime looks for its files beside its own path, which it cuts at a space.

    It resolves symbolic links first, so it gets hard ones in another folder.
    """
    real = Path(library).resolve()
    if " " not in str(real):
        return library
    for root in _roots():
        folder = root.resolve() / _named_after("intel", (str(real), real.stat().st_mtime_ns))
        if " " not in str(folder) and make_folder(folder):
            for path in real.parent.iterdir():
                with suppress(OSError):  # linked before, a folder, or on another disk
                    os.link(path, folder / path.name)
            if (folder / real.name).exists():
                return str(folder / real.name)
    return library


def _roots() -> Iterator[Path]:
    return filter(None, (find() for find in (own_folder, temporary_folder)))


def _named_after(kind: str, content: object) -> str:
    """A name by which machines that share a home do not disturb each other."""
    return f"{kind}-{hashlib.sha256(repr(content).encode()).hexdigest()[:12]}"


def loads_with_companions(library: Path) -> bool:
    """Whether NVIDIA's library loads. Those beside it that the path lacks are loaded first."""
    is_on_path = not load_error(NVIDIA_LIBRARY)
    real = library.resolve().parent  # a link on the path may lead to a folder that is not
    for pattern in NVIDIA_COMPANIONS:
        for companion in (*library.parent.glob(pattern), *real.glob(pattern)):
            if not (is_on_path and (library.parent / companion.name).exists()):
                load_error(str(companion))
    return is_on_path or not load_error(str(library))


def _fill(folder: Path, entries: list[str]) -> bool:
    files = {folder / f"{n}.icd": os.fsencode(f"{entry}\n") for n, entry in enumerate(entries)}
    return make_folder(folder) and all(
        read_trusted(path) == line or write_whole(path, line) for path, line in files.items()
    )
