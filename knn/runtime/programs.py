"""One device's programs: taken from the cache, or compiled and saved there."""

import os
import warnings
from time import perf_counter

from codegen.program import Program
from knn.errors import LimitError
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

    def __init__(self, context: cl.Context, usage: Usage) -> None:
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
        self._ready[program.identity] = self._from_source(program.render())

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
        built = self._from_source(source := program.render())
        _generate_code(built)
        binary = bytes(built.binaries[0])
        self._usage.compiled += 1
        self._usage.compile_s += perf_counter() - start
        cache.store(name, self._handle.name.strip(), binary, source)
        return built

    def _from_source(self, source: str) -> cl.Program:
        needed = COMPILING_BYTES + COMPILER_BYTES * (not self._usage.compiled)
        if not memory.has_address_space(needed):
            raise LimitError(f"{self._handle.name.strip()}: cannot build: {memory.too_tight()}")
        self._require_room(None)
        # With this, no entry of the driver's own cache matches. A damaged one aborts the process.
        return _built(cl.Program(self._context, source), f"-DBUILD_{os.urandom(8).hex()}")

    def _require_room(self, binary: bytes | None) -> None:
        """LLVM ends the process if it cannot write a file."""
        if self._handle.platform.name == pocl.PLATFORM and (cause := pocl.lack_of_room(binary)):
            raise LimitError(f"{self._handle.name.strip()}: cannot build: {cause}")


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
