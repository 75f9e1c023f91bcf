"""Finds the drivers that are installed, and tells the ICD loader of those that it would miss."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice

from knn.runtime.folders import make_folder, own_folder, read_trusted, temporary_folder, write_whole
from knn.system import cleanup, memory

# Folders of .icd files. conda's loader reads only the second, and any other only the first.
SYSTEM_VENDORS, CONDA_VENDORS = "/etc/OpenCL/vendors", f"{sys.prefix}/etc/OpenCL/vendors"
CPU_RUNTIMES = "pocl", "intelocl"  # in their libraries' names; any other driver is a card's
NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
NVIDIA_FOLDERS = (
    "/usr/lib64/nvidia",
    "/usr/lib64-nvidia",  # Colab's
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
    "libnvidia-fatbinaryloader.so",
    "libcuda.so.1",
    "libnvidia-gpucomp.so",
    "libnvidia-compiler.so",
    "libnvidia-nvvm.so.4",
    "libnvidia-nvvm70.so.4",
    "libnvidia-ptxjitcompiler.so.1",
)
# Of address space, for a driver with its compiler and for each of its threads.
DRIVER_BYTES, THREAD_BYTES = 1 << 30, 32 << 20
POCL_FOLDER = "knn-pocl-"  # how its name begins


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
        libraries += islice(nvidia_libraries(), 1)
    return [
        library
        for library in libraries
        if not any(word in os.path.basename(library) for word in CPU_RUNTIMES)
    ]


def have_room() -> bool:
    """Whether `ulimit -v` lets drivers start. They abort or hang where it does not."""
    return memory.has_address_space(DRIVER_BYTES + THREAD_BYTES * (os.cpu_count() or 1))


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


def register_all() -> None:
    """Points the loader at a folder with an .icd file for each driver, if it would miss one."""
    if os.environ.get("OCL_ICD_VENDORS"):
        return
    libraries = registered_libraries()
    nvidia = next(filter(loads_with_companions, nvidia_libraries()), None)
    # Once a library is loaded, an .icd file that gives its bare name finds it too.
    if nvidia and all(load_error(library) for library in libraries if "nvidia" in library):
        libraries.append(nvidia)
    elif not (libraries and _is_conda()):
        return
    # Machines that share a home must not disturb each other.
    name = f"vendors-{hashlib.sha256(repr(libraries).encode()).hexdigest()[:12]}"
    for root in filter(None, (own_folder(), temporary_folder())):
        if _fill(folder := os.path.join(root, name), libraries):
            os.environ["OCL_ICD_VENDORS"] = folder
            return


def registered_libraries() -> list[str]:
    """The drivers that .icd files name."""
    if sys.platform == "win32":  # whose loader reads the registry
        return []
    named, libraries = os.environ.get("OCL_ICD_VENDORS"), []
    usual = [SYSTEM_VENDORS, CONDA_VENDORS] if _is_conda() else [SYSTEM_VENDORS]
    for folder in [named] if named else usual:
        for name in _names_in(folder):
            if name.endswith(".icd"):
                with suppress(OSError), open(os.path.join(folder, name), "rb") as file:
                    libraries.append(os.fsdecode(file.readline().strip()))
    return list(dict.fromkeys(filter(None, libraries)))


def nvidia_libraries() -> Iterator[str]:
    for folder in (*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *NVIDIA_FOLDERS):
        if os.path.isabs(folder) and os.path.exists(path := os.path.join(folder, NVIDIA_LIBRARY)):
            yield path


def load_error(library: str) -> str | None:
    """Loads a library, or says why that fails."""
    import ctypes

    try:
        ctypes.CDLL(library)
    except OSError as error:
        return str(error).removeprefix(f"{library}: ")
    return None


def loads_with_companions(library: str) -> bool:
    """Whether NVIDIA's library loads. Those beside it that the path lacks are loaded first."""
    is_on_path = not load_error(NVIDIA_LIBRARY)
    # A link on the path may lead to a folder that is not.
    linked, real = os.path.dirname(library), os.path.dirname(os.path.realpath(library))
    beside = [(folder, name) for folder in (linked, real) for name in _names_in(folder)]
    for companion in NVIDIA_COMPANIONS:
        for folder, name in beside:
            if name.startswith(companion) and not (is_on_path and (linked, name) in beside):
                load_error(os.path.join(folder, name))
    return is_on_path or not load_error(library)


def _is_conda() -> bool:
    return os.path.isdir(f"{sys.prefix}/conda-meta")


def _names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []


def _fill(folder: str, libraries: list[str]) -> bool:
    lines = {f"{folder}/{n}.icd": os.fsencode(f"{name}\n") for n, name in enumerate(libraries)}
    return make_folder(folder) and all(
        read_trusted(path) == line or write_whole(path, line) for path, line in lines.items()
    )


def _give_pocl_a_folder() -> None:
    """PoCL unpacks every binary into a cache of its own, which it neither checks nor empties.

    So it gets one that ends with this process, on a disk from which code may run.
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
