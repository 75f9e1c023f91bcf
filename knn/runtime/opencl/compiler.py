"""Builds and loads programs through a driver."""

import os
import warnings
from collections.abc import Callable

from codegen.program import Program
from knn.runtime.opencl.api import cl
from knn.runtime.opencl.context import KernelFunction
from knn.runtime.programs import CompilerError, Programs, Usage
from knn.system.forks import new_lock

BUILD_OPTIONS = ["-cl-std=CL1.2", "-w"]
MORE_OPTIONS = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")  # that reach the compiler

_building = new_lock()  # the filter of warnings is the whole process's


def compiler_identity(handle: cl.Device) -> str:
    """Everything about a device, its driver and the options that a binary depends on."""
    driver = handle.platform.name, handle.platform.version, handle.driver_version
    options = *BUILD_OPTIONS, *(os.environ.get(name, "") for name in MORE_OPTIONS)
    return "|".join((*driver, handle.name, handle.version, *options))


class OpenCLPrograms(Programs[cl.Program]):
    """An OpenCL device's programs. Looking in the cache does not call `context` to open it."""

    def __init__(
        self, handle: cl.Device, context: Callable[[], cl.Context], name: str, usage: Usage
    ) -> None:
        super().__init__(name, compiler_identity(handle), usage)
        self._handle, self._context = handle, context
        self._kernels: dict[tuple[str, str], KernelFunction] = {}

    def kernel(self, program: Program, name: str) -> KernelFunction:
        if (kernel := self._kernels.get(key := (program.identity, name))) is None:
            kernel = self._kernels[key] = KernelFunction(self.get(program), name, self._handle)
        return kernel

    def _load(self, binary: bytes) -> cl.Program | None:
        try:
            return _built(cl.Program(self._context(), [self._handle], [binary]))
        except cl.Error:
            return None

    def _compile(self, program: Program, source: str) -> tuple[cl.Program, bytes]:
        unbuilt = cl.Program(self._context(), source)
        try:
            _generate_code(built := _built(unbuilt))
            return built, bytes(built.binaries[0])
        except cl.Error as error:
            ask: Callable[..., str] = unbuilt.get_build_info
            log = ask(self._handle, cl.program_build_info.LOG).strip()
            raise CompilerError(str(error).partition(" - ")[0], log) from error


def _built(program: cl.Program) -> cl.Program:
    with _building, warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program.build(BUILD_OPTIONS.copy())
    return program


def _generate_code(program: cl.Program) -> None:
    """Asks for the binary's size, which is when PoCL generates its machine code.

    That can take seconds. pyopencl would hold Python's lock meanwhile, and Ctrl-C with it.
    """
    from ctypes import CDLL, byref, c_size_t, c_void_p, sizeof

    # Looking the function up through pyopencl's extension finds the ICD loader that pyopencl uses.
    # A preloaded runtime such as Oclgrind takes precedence for pyopencl, and so it does here.
    for library in (None, cl._cl.__file__) if os.name == "posix" else ():
        if ask := getattr(CDLL(library), "clGetProgramInfo", None):
            size = c_size_t()
            what = int(cl.program_info.BINARY_SIZES)
            ask(c_void_p(program.int_ptr), what, c_size_t(sizeof(size)), byref(size), None)
            return
