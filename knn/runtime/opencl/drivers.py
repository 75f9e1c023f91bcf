"""Finds the drivers that are installed, and tells the ICD loader of those that it would miss."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice

from knn.runtime import nvidia
from knn.runtime.folders import make_folder, own_folder, read_trusted, temporary_folder, write_whole
from knn.system import cleanup, memory

# Folders of .icd files. conda's loader reads only the second, and any other only the first.
SYSTEM_VENDORS, CONDA_VENDORS = "/etc/OpenCL/vendors", f"{sys.prefix}/etc/OpenCL/vendors"
CPU_RUNTIMES = "pocl", "intelocl"  # in their libraries' names; any other driver is a card's
NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
# What NVIDIA's OpenCL library opens by bare name, which fails off the library path.
# Each may need those before it.
NVIDIA_COMPANIONS = (
    "libnvidia-fatbinaryloader.so",
    "libcuda.so.1",
    "libnvidia-gpucomp.so",
    "libnvidia-compiler.so",
    "libnvidia-nvvm.so.4",
    "libnvidia-nvvm70.so.4",
    "libnvidia-ptxjitcompiler.so.1",
)
POCL_FOLDER = "knn-pocl-"  # the prefix of the name of PoCL's temporary cache


def one_is_chosen() -> bool:
    """Whether the user has put one driver in the place of all, as `oclgrind PROGRAM` does.

    OCL_ICD_VENDORS may name that driver, or else a folder, which stands for all of the system's.
    """
    if "oclgrind" in os.environ.get("LD_PRELOAD", ""):
        return True
    named = os.environ.get("OCL_ICD_VENDORS")
    return bool(named and not os.path.isdir(named))


@cache
def cards() -> list[str]:
    """The libraries of the graphics cards' drivers, found without loading any."""
    if one_is_chosen():
        return []
    libraries = registered_libraries()
    if not os.environ.get("OCL_ICD_VENDORS"):
        libraries += islice(nvidia.paths_of(NVIDIA_LIBRARY), 1)
    return [
        library
        for library in libraries
        if not any(word in os.path.basename(library) for word in CPU_RUNTIMES)
    ]


@cache
def prepare() -> None:
    """Sets what pyopencl and PoCL read once, when they start."""
    # pyopencl's own cache is an SQLite file, which needs a home and locks badly on NFS.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    # Otherwise PoCL compiles each kernel again at its first launch, outside the saved binary.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    memory.economise()
    if POCL_FOLDER in os.environ.get("POCL_CACHE_DIR", POCL_FOLDER):
        _give_pocl_a_folder()


@contextmanager
def all_registered() -> Iterator[None]:
    """Points the loader at a folder with an .icd file for each driver, if it would miss one.

    The loader reads OCL_ICD_VENDORS once, in its first call. The variable is then put back, since
    a child process would take it for the user's choice, and not load NVIDIA's companions.
    """
    before = os.environ.get("OCL_ICD_VENDORS")
    if before or (folder := _complete_vendors()) is None:
        yield
        return
    os.environ["OCL_ICD_VENDORS"] = folder
    try:
        yield
    finally:
        del os.environ["OCL_ICD_VENDORS"]


def _complete_vendors() -> str | None:
    """Makes a folder of .icd files for all drivers, unless the loader's own folder has them."""
    libraries = registered_libraries()
    found = next(filter(_loads_with_companions, nvidia.paths_of(NVIDIA_LIBRARY)), None)
    # Once a library is loaded, an .icd file that gives its bare name finds it too.
    if found and all(nvidia.load_error(library) for library in libraries if "nvidia" in library):
        libraries.append(found)
    elif not (libraries and _is_conda()):
        return None
    # Machines that share a home must not disturb each other.
    name = f"vendors-{hashlib.sha256(repr(libraries).encode()).hexdigest()[:12]}"
    folders = (os.path.join(root, name) for root in (own_folder(), temporary_folder()) if root)
    return next((folder for folder in folders if _fill(folder, libraries)), None)


def registered_libraries() -> list[str]:
    """The drivers that .icd files name."""
    if sys.platform == "win32":  # whose loader reads the registry
        return []
    named, libraries = os.environ.get("OCL_ICD_VENDORS"), []
    usual = [SYSTEM_VENDORS, CONDA_VENDORS] if _is_conda() else [SYSTEM_VENDORS]
    for folder in [named] if named else usual:
        for name in nvidia.names_in(folder):
            if name.endswith(".icd"):
                with suppress(OSError), open(os.path.join(folder, name), "rb") as file:
                    libraries.append(os.fsdecode(file.readline().strip()))
    return list(dict.fromkeys(filter(None, libraries)))


def wake_cards() -> bool:
    """Does the slow part of starting every card's driver, and says whether any has a card."""
    # A library that is loaded by its path helps the same one to load by its bare name.
    answers = [_wake(library) for library in sorted(cards(), key=os.path.isabs, reverse=True)]
    return any(answers)


def _wake(library: str) -> bool:
    """Asks a driver for its platforms, as a loader does, and says whether it has any."""
    from ctypes import CDLL, CFUNCTYPE, byref, c_int, c_uint, c_void_p

    if library.endswith(f"/{NVIDIA_LIBRARY}"):
        _loads_with_companions(library)
    with suppress(OSError, AttributeError):
        find = CDLL(library).clGetExtensionFunctionAddress
        find.restype = c_void_p
        if address := find(b"clIcdGetPlatformIDsKHR"):
            handles, count = (c_void_p * 8)(), c_uint()
            ask = CFUNCTYPE(c_int, c_uint, c_void_p, c_void_p)(address)
            return ask(len(handles), handles, byref(count)) == 0 and count.value > 0
    return False


def _loads_with_companions(library: str) -> bool:
    return nvidia.loads_with_companions(library, NVIDIA_COMPANIONS)


def _is_conda() -> bool:
    return os.path.isdir(f"{sys.prefix}/conda-meta")


def _fill(folder: str, libraries: list[str]) -> bool:
    lines = {f"{folder}/{n}.icd": os.fsencode(f"{name}\n") for n, name in enumerate(libraries)}
    return make_folder(folder) and all(
        read_trusted(path) == line or write_whole(path, line) for path, line in lines.items()
    )


def _give_pocl_a_folder() -> None:
    """Gives PoCL a temporary cache, on a disk from which code may run.

    PoCL unpacks every binary into a cache of its own, which it neither checks nor empties.
    """
    for root in filter(None, (temporary_folder(), own_folder()) if sys.platform == "linux" else ()):
        if not os.statvfs(root).f_flag & os.ST_NOEXEC:
            folder = os.path.join(root, POCL_FOLDER + os.urandom(6).hex())
            os.environ["POCL_CACHE_DIR"] = folder
            cleanup.at_end(partial(_remove, folder))
            return


def _remove(folder: str) -> None:
    import shutil

    if threading.current_thread() is not threading.main_thread():
        # A signal is ending the program. A build that is under way would complain of the loss.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    shutil.rmtree(folder)
