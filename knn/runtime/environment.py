"""Prepares the process for OpenCL: finds unregistered drivers and steers round PoCL's traps."""

import hashlib
import os
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from knn.runtime import memory, pocl
from knn.runtime.folders import make_folder, own_folder, read_trusted, temporary_folder, write_whole

SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
NVIDIA_FOLDERS = (
    "/usr/lib64/nvidia",
    "/usr/local/nvidia/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
)
# What NVIDIA's OpenCL library opens by bare name, which fails off the library path.
NVIDIA_COMPANIONS = (
    "libnvidia-fatbinaryloader.so*",
    "libcuda.so.1",
    "libnvidia-compiler.so*",
    "libnvidia-nvvm.so.4",
    "libnvidia-ptxjitcompiler.so.1",
)


def prepare() -> None:
    """Sets what pyopencl, the ICD loader and PoCL read once, when they start."""
    # pyopencl's own cache is an SQLite file, which needs a home and locks badly on NFS.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    # Otherwise PoCL compiles each kernel again at its first launch, outside the saved binary.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    memory.economise()
    if folder := pocl.folder():
        os.environ["POCL_CACHE_DIR"] = str(folder)
    _register(_unregistered_libraries())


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
    """Drivers that are installed, but that the loader would miss.

    OCL_ICD_VENDORS may name a folder, which stands for all of the system's drivers,
    or else the one driver to use.
    """
    named = os.environ.get("OCL_ICD_VENDORS")
    if named and not os.path.isdir(named):
        return []
    # pip's; its own .icd file holds a wrong path.
    intel = [f"{root}/lib/libintelocl.so" for root in (sys.prefix, site.USER_BASE)]
    found = [_without_spaces(library) for library in intel if os.path.exists(library)][:1]
    nvidia = None if named else next(filter(_loads_with_companions, nvidia_libraries()), None)
    if not found and not nvidia:
        return []
    # Once a library is loaded, an .icd file that gives its bare name finds it too.
    registered = registered_libraries()
    if nvidia and all(load_error(entry) for entry in registered if "nvidia" in entry):
        found.append(str(nvidia))
    return [library for library in found if library not in registered]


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


def _loads_with_companions(library: Path) -> bool:
    if not load_error(NVIDIA_LIBRARY):
        return True
    for pattern in NVIDIA_COMPANIONS:
        for companion in library.parent.glob(pattern):
            load_error(str(companion))
    return not load_error(str(library))


def _register(libraries: list[str]) -> None:
    """Points the loader at a folder of .icd files: those it had, and one per library."""
    if not libraries:
        return
    entries = list(dict.fromkeys((*registered_libraries(), *libraries)))
    name = _named_after("vendors", entries)
    for root in _roots():
        if _fill(root / name, entries):
            os.environ["OCL_ICD_VENDORS"] = str(root / name)
            return


def _fill(folder: Path, entries: list[str]) -> bool:
    files = {folder / f"{n}.icd": os.fsencode(f"{entry}\n") for n, entry in enumerate(entries)}
    return make_folder(folder) and all(
        read_trusted(path) == line or write_whole(path, line) for path, line in files.items()
    )
