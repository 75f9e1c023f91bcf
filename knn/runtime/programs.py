"""One device's programs: taken from the cache, or compiled and saved there."""

import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from codegen.program import Program, TemplateError
from knn.errors import BuildError, LimitError
from knn.runtime import cache, memory, pocl
from knn.runtime.opencl import cl

BUILD_OPTIONS = ["-cl-std=CL1.2", "-w"]
MORE_OPTIONS = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")  # that reach the compiler
# Address space without which PoCL hangs or crashes: once, and for each build.
COMPILER_BYTES, COMPILING_BYTES = 128 << 20, 280 << 20


class Usage:
    """What a device has done in this process. Kernel and transfer times come from events."""

    compiled = 0
    compile_s = kernel_s = transfer_s = 0.0


def compiler_identity(handle: cl.Device) -> str:
    """Everything about a device, its driver and the options that a binary depends on."""
    driver = handle.platform.name, handle.platform.version, handle.driver_version
    options = *BUILD_OPTIONS, *(os.environ.get(name, "") for name in MORE_OPTIONS)
    return "|".join((*driver, handle.name, handle.version, *options))


class Programs:
    """One thread calls at a time."""

    def __init__(self, context: cl.Context, usage: Usage, device: str) -> None:
        self._device = device  # its name
        self._context = context
        self._usage = usage
        self._handle = context.devices[0]
        self._compiler = compiler_identity(self._handle)
        self._ready: dict[str, cl.Program] = {}
        self._kernels: dict[tuple[str, str], cl.Kernel] = {}

    def kernel(self, program: Program, name: str) -> cl.Kernel:
        if (kernel := self._kernels.get(key := (program.identity, name))) is None:
            kernel = self._kernels[key] = cl.Kernel(self.get(program), name)
        return kernel

    def __contains__(self, program: Program) -> bool:
        """Whether it can be had without compiling."""
        return program.identity in self._ready or cache.exists(self._name(program))

    def get(self, program: Program) -> cl.Program:
        if program.identity not in self._ready:
            name = self._name(program)
            self._ready[program.identity] = self._load(name) or self._compile(program, name)
        return self._ready[program.identity]

    def compile(self, program: Program) -> None:
        """Compiles a program without a look at any cache."""
        self._ready[program.identity] = self._from_source(program)[0]

    def _name(self, program: Program) -> str:
        return cache.entry_name(program, self._compiler)

    def _load(self, name: str) -> cl.Program | None:
        if (found := cache.load(name)) is None:
            return None
        self._require_room(binary := found[1])
        pocl.repair(binary)
        try:
            return _built(cl.Program(self._context, [self._handle], [binary]))
        except cl.Error:
            return None  # the driver no longer takes it

    def _compile(self, program: Program, name: str) -> cl.Program:
        start = perf_counter()
        built, source = self._from_source(program)
        _generate_code(built)
        binary = bytes(built.binaries[0])
        self._usage.compiled += 1
        self._usage.compile_s += perf_counter() - start
        cache.store(name, self._device, binary, source)
        return built

    def _from_source(self, program: Program) -> tuple[cl.Program, str]:
        try:
            source = program.render()
        except TemplateError as error:
            raise BuildError(f"{self._device}: cannot build: {error}") from error
        needed = COMPILING_BYTES + COMPILER_BYTES * (not self._usage.compiled)
        if not memory.has_address_space(needed):
            raise LimitError(f"{self._device}: cannot build: {memory.too_tight()}")
        self._require_room(None)
        unbuilt = cl.Program(self._context, source)
        try:
            # With this, nothing in the driver's own cache matches. A damaged entry would abort.
            return _built(unbuilt, f"-DBUILD_{os.urandom(8).hex()}"), source
        except cl.Error as error:
            ask: Callable[..., str] = unbuilt.get_build_info
            log = ask(self._handle, cl.program_build_info.LOG).strip()
            path = cache.store_log(self._name(program), source, f"{log}\n")
            status = str(error).partition(" - ")[0]
            fault = BuildError(f"{self._device}: cannot build: {_cause(status, log, path)}")
            fault.log = log
            raise fault from error

    def _require_room(self, binary: bytes | None) -> None:
        """LLVM ends the process if it cannot write a file."""
        if self._handle.platform.name == pocl.PLATFORM and (cause := pocl.lack_of_room(binary)):
            raise LimitError(f"{self._device}: cannot build: {cause}")


def _cause(status: str, log: str, source: Path | None) -> str:
    """A failed build in one line: its first error, and where to read more."""
    line = next((line for line in log.splitlines() if "error:" in line), "")
    # PoCL puts a file's name after that word, and other compilers before.
    cause = re.sub(r".*error: (.*:\d+:\d+>?: )?", "", line) or status + ", with no log" * (not log)
    if source is None:
        return cause
    number = re.search(r"(:\d+):\d+", line)
    return f"{cause} (in {source}{number[1] if number else ''}, with the .log beside it)"


def _built(program: cl.Program, *options: str) -> cl.Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program.build([*BUILD_OPTIONS, *options])
    return program


def _generate_code(program: cl.Program) -> None:
    """Asks for the binary's size, which is when PoCL generates its machine code.

    That can take seconds. pyopencl would hold Python's lock meanwhile, and Ctrl-C with it.
    """
    from ctypes import CDLL, byref, c_size_t, c_void_p, sizeof

    # The extension leads to the very loader that pyopencl uses. The wrappers of a preloaded
    # runtime, such as Oclgrind, come first for pyopencl, and so they do here.
    for library in (CDLL(None), CDLL(cl._cl.__file__)):
        if ask := getattr(library, "clGetProgramInfo", None):
            size = c_size_t()
            what = int(cl.program_info.BINARY_SIZES)
            ask(c_void_p(program.int_ptr), what, c_size_t(sizeof(size)), byref(size), None)
            return
