"""Makes a shared library of a source, with the clang and the linkers in the package `ziglang`."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from shutil import rmtree

from knn.errors import DeviceError, LimitError
from knn.runtime.native.machine import Machine
from knn.runtime.programs import CompilerError
from knn.system import memory
from knn.system.cleanup import on_abort

# Each takes `object`, and makes `library`.
LINKERS = {
    "linux": "ld.lld -shared object.o -o library",
    "windows": "lld-link /dll /noentry object.o /out:library",
    # In its debugging mode, Zig would first spend seconds on a runtime of its own.
    "macos": "build-lib -dynamic -OReleaseFast -fno-compiler-rt -fallow-shlib-undefined "
    "-target {triple} object.o -femit-bin=library",
}
FULL_DISK = "No space left on device", "Disk quota exceeded"
FILES_TOO_LARGE = "`ulimit -f` is too low"
LIMITS: dict[int | None, str] = {
    errno.EFBIG: FILES_TOO_LARGE,
    errno.EAGAIN: "`ulimit -u` allows no further process",
    errno.EMFILE: "`ulimit -n` allows no further open file",
    errno.ENOMEM: "there is no memory for the compiler",
}


def compile_library(source: str, language: list[str], machine: Machine, zig: str) -> bytes:
    clang = ["clang", *language, *machine.flags, "-c", "source", "-o", "object.o"]
    try:
        with tempfile.TemporaryDirectory(prefix="knn-") as name, on_abort(lambda: rmtree(name)):
            folder = Path(name)
            (folder / "source").write_text(source, encoding="utf-8")
            _run(zig, clang, folder)
            _run(zig, LINKERS[machine.system].format(triple=machine.triple).split(), folder)
            return (folder / "library").read_bytes()
    except OSError as error:
        cause = LIMITS.get(error.errno) or f"TMPDIR: {error.strerror}"
        raise LimitError(f"native: cannot build: {cause}") from error


def _run(zig: str, arguments: list[str], folder: Path) -> None:
    # Zig wants folders for caches of its own.
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(folder))
    try:
        child = subprocess.Popen(
            [zig, *arguments], cwd=folder, env=os.environ | caches,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            text=True, errors="replace",
        )  # fmt: skip
    except (FileNotFoundError, PermissionError) as error:
        raise DeviceError(f"native: cannot build: {zig}: {error.strerror}") from error
    with child, on_abort(child.kill):
        try:
            log = child.communicate()[0].strip()
        finally:
            child.kill()  # after Ctrl-C
    if child.returncode == 0:
        return
    if cause := _limit_behind(child.returncode, log):
        raise LimitError(f"native: cannot build: {cause}")
    raise CompilerError(f"{arguments[0]} ended with status {child.returncode}", log)


def _limit_behind(status: int, log: str) -> str | None:
    """The limit on the process that has stopped the compiler, if one has."""
    if (sys.platform != "win32" and status == -signal.SIGXFSZ) or "File too large" in log:
        return FILES_TOO_LARGE
    if memory.address_space_limit() and "source:" not in log:
        return memory.too_tight()
    return next((f"TMPDIR: {words}" for words in FULL_DISK if words in log), None)
