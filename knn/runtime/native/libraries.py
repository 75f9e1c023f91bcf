"""The native device's programs, each a shared library."""

import ctypes
import hashlib
import itertools
import os
from contextlib import suppress

from codegen.program import Program
from knn.errors import DeviceError
from knn.runtime.folders import own_folder, read_trusted, temporary_folder, write_whole
from knn.runtime.native.machine import Machine
from knn.runtime.programs import Programs, Usage
from knn.runtime.ziglang import OPENCL_C, release

PLAIN_C = ["-x", "c", "-ffreestanding"]
# Each takes `object.o`, and makes `library`.
LINKERS = {
    "linux": "ld.lld -shared object.o -o library",
    "windows": "lld-link /dll /noentry object.o /out:library",
    # In its debugging mode, Zig would first spend seconds on a runtime of its own.
    "macos": "build-lib -dynamic -OReleaseFast -fno-compiler-rt -fallow-shlib-undefined "
    "-target {triple} object.o -femit-bin=library",
}

_serial_numbers = itertools.count()


class TeamLibrary(Program):
    """The thread pool's source. It is plain C, since OpenCL C has no pointers to functions."""

    template = identity = "native/team"
    language = "c"


TEAM = TeamLibrary()


def compiler_identity(machine: Machine) -> str:
    """Names the flags. Tuned parameters are stored under this, so it leaves out clang's release."""
    return " ".join(["native", *OPENCL_C, *machine.flags])


class Libraries(Programs[ctypes.CDLL]):
    compiles_in_parallel = True
    companions = (TEAM,)

    def __init__(self, machine: Machine, name: str, usage: Usage) -> None:
        super().__init__(name, f"{compiler_identity(machine)} {release()}", usage)
        self._machine = machine

    def _render(self, program: Program) -> str:
        from codegen.library import Library

        return (program if program is TEAM else Library(program.render())).render()

    def _compile(self, program: Program, source: str) -> tuple[ctypes.CDLL, bytes]:
        language = PLAIN_C if program is TEAM else OPENCL_C
        binary = compile_library(source, language, self._machine)
        return self._load(binary), binary

    def _load(self, binary: bytes) -> ctypes.CDLL:
        """Loads a library from its bytes. The cache's file could change, or be on a noexec disk."""
        with suppress(OSError, AttributeError):  # Linux alone can do it, and may forbid it
            return _from_memory(binary)
        cause = "there is no folder to write to"
        for folder in filter(None, (own_folder(), temporary_folder())):
            path = os.path.join(folder, f"library-{hashlib.sha256(binary).hexdigest()[:32]}.so")
            if read_trusted(path) == binary or write_whole(path, binary):
                try:
                    return ctypes.CDLL(path)
                except OSError as error:
                    cause = str(error)
        raise DeviceError(f"native: cannot load a kernel: {cause}")


def compile_library(source: str, language: list[str], machine: Machine) -> bytes:
    from knn.runtime.clang import building

    with building("native", source) as build:
        build.run("clang", *language, *machine.flags, "-c", "source", "-o", "object.o")
        build.run(*LINKERS[machine.system].format(triple=machine.triple).split())
        return (build.folder / "library").read_bytes()


def _from_memory(binary: bytes) -> ctypes.CDLL:
    with open(os.memfd_create("knn"), "wb") as file:
        file.write(binary)
        file.flush()
        # The dynamic loader identifies a library by its path, and file descriptors are reused. To
        # make each path unique, a serial number is spelt in binary with "/" and "./".
        steps = f"{next(_serial_numbers):b}".replace("0", "/").replace("1", "./")
        return ctypes.CDLL(f"/proc/self/fd/{steps}{file.fileno()}")
