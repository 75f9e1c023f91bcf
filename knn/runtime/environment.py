"""Prepares the process for OpenCL: finds unregistered drivers and steers round PoCL's traps."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

from knn.runtime.folders import make_folder, own_folder, temporary_folder, write_whole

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
    _give_pocl_a_cache()
    if "OCL_ICD_VENDORS" not in os.environ:
        _register(_unregistered_libraries())


def _give_pocl_a_cache() -> None:
    """PoCL silently lists no device when it cannot make its folder."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("POCL_CACHE_DIR") or Path(home, "pocl", "kcache"))
    if str(folder).startswith("~") or not make_folder(folder):
        spare = temporary_folder() or own_folder()
        if spare:
            os.environ["POCL_CACHE_DIR"] = str(spare / "pocl")


def _unregistered_libraries() -> list[Path]:
    """Drivers that are installed, but that the loader would miss."""
    intel = Path(sys.prefix, "lib", "libintelocl.so")  # pip's; its .icd file has a wrong path
    found = [intel] if intel.exists() else []
    for folder in filter(
        None, (*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *NVIDIA_FOLDERS)
    ):
        if os.path.exists(library := Path(folder, NVIDIA_LIBRARY)):
            if not (_loads(NVIDIA_LIBRARY) or _loads_with_companions(library)):
                continue
            # Once it is loaded, an .icd file that gives the bare name finds it too.
            if not any("nvidia" in entry for entry in _system_entries()):
                found.append(library)
            break
    return found


def _loads(library: str) -> bool:
    import ctypes

    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _loads_with_companions(library: Path) -> bool:
    for pattern in NVIDIA_COMPANIONS:
        for companion in library.parent.glob(pattern):
            _loads(str(companion))
    return _loads(str(library))


def _system_entries() -> list[str]:
    entries = []
    for path in sorted(SYSTEM_VENDORS.glob("*.icd")):
        with suppress(OSError, UnicodeError):
            entries.append(path.read_text().strip())
    return entries


def _register(libraries: list[Path]) -> None:
    """Points the loader at a folder of .icd files: the system's, and one per library."""
    root = libraries and (own_folder() or temporary_folder())
    if not root:
        return
    entries = list(dict.fromkeys((*_system_entries(), *map(str, libraries))))
    # Named by its content, so that machines which share a home do not disturb each other.
    folder = root / f"vendors-{hashlib.sha256(repr(entries).encode()).hexdigest()[:12]}"
    if make_folder(folder) and all(
        write_whole(folder / f"{number}.icd", f"{entry}\n".encode())
        for number, entry in enumerate(entries)
    ):
        os.environ["OCL_ICD_VENDORS"] = str(folder)
