"""PoCL's traps.

It unpacks every binary into a cache of its own, and runs the code from there. It lists no
device if it cannot make that folder, and aborts if the folder is full or a file in it damaged.
"""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from knn.runtime import folders

PLATFORM = "Portable Computing Language"
LEAST_ROOM_BYTES = 1 << 18  # a few programs
COMPILING_BYTES = 4 << 20  # of files during a build, with room to spare
HEADER = re.compile(rb"poclbin\0.{0,64}?([A-P]{2}/[A-P]{30,})\0", re.DOTALL)  # names its folder
CODE = b"\x7fELF", b"BC\xc0\xde"  # how a library and LLVM's bitcode begin
TOO_OLD = "this PoCL is older than the processor"


def mistakes_processor(driver: str, version: str, width: int) -> bool:
    """PoCL 3.0, which pip offers, compiles for Zen 3 on a Zen 4 but links AVX-512's library.

    Scalar kernels work. On wide vectors it aborts the process.
    """
    return driver.startswith("3.0") and version.strip().endswith("znver3") and width == 16


@cache
def folder() -> Path | None:
    """PoCL's usual folder, or another where that one will not do."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usual = os.environ.get("POCL_CACHE_DIR") or f"{home}/pocl/kcache"
    for room in (COMPILING_BYTES, LEAST_ROOM_BYTES):
        if not usual.startswith("~") and _will_do(Path(usual).absolute(), room):
            return Path(usual).absolute()
        for find_root in (folders.temporary_folder, folders.own_folder):
            if (root := find_root()) and _will_do(root / "pocl", room):
                return root / "pocl"
    return None


def lack_of_room(binary: bytes | None = None) -> str | None:
    """Why PoCL could not write its files, for a build or for a binary that is new to it."""
    root, header = folder(), HEADER.match(binary or b"")
    if root and header and os.path.isdir(f"{root}/{header[1].decode()}"):
        return None
    size = 2 * len(binary) if binary else COMPILING_BYTES
    if root and folders.has_room(root, size):
        return None
    if 0 <= (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) < max(size, LEAST_ROOM_BYTES):
        return f"`ulimit -f` is {limit >> 10:,} KiB, which is too little"
    return f"there is no room in {root or 'any cache'}"


@contextmanager
def pinning_workers() -> Iterator[None]:
    """Gives each thread that PoCL starts in the block a core, if there is exactly one for each.

    Linux tends to wake them all on one core, which doubles the time of a short launch.
    POCL_AFFINITY would do this too, but it ignores `taskset`, and child processes inherit it.
    """
    before = _threads()
    yield
    workers = sorted(_threads() - before)
    if workers and "POCL_AFFINITY" not in os.environ:
        cores = sorted(os.sched_getaffinity(0))
        with suppress(OSError):
            for worker, core in (
                zip(workers, cores, strict=True) if len(workers) == len(cores) else ()
            ):
                os.sched_setaffinity(worker, {core})


def _threads() -> set[int]:
    with suppress(OSError):
        return set(map(int, os.listdir("/proc/self/task")))
    return set()


def repair(binary: bytes) -> None:
    """Makes the files that PoCL once unpacked from a sound binary equal to it again."""
    root, header = folder(), HEADER.match(binary)
    if not root or not header:
        return
    unpacked = f"{root}/{header[1].decode()}"
    for parent, _, names in os.walk(unpacked):
        for name in names:
            path = Path(parent, name)
            content = _packed(binary, os.fsencode(f"{parent}/{name}"[len(unpacked) :]))
            if content.startswith(CODE) and folders.read_trusted(path) != content:
                folders.write_whole(path, content)


def _packed(binary: bytes, name: bytes) -> bytes:
    """A file in a binary is its name and its content, each after its length."""
    rest = binary.partition(len(name).to_bytes(4, "little") + name)[2]
    return rest[4 : 4 + int.from_bytes(rest[:4], "little")]


def _will_do(path: Path, room: int) -> bool:
    if not (folders.make_folder(path) and folders.is_trusted(path)):
        return False
    with suppress(OSError):
        disk = os.statvfs(path)
        if not disk.f_flag & getattr(os, "ST_NOEXEC", 0) and disk.f_bavail * disk.f_frsize >= room:
            return folders.has_room(path, LEAST_ROOM_BYTES)
    return False
