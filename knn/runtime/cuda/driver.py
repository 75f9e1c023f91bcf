"""The part of CUDA's driver API that knn calls, through ctypes.

A test holds every signature and constant here to NVIDIA's own cuda.h.
"""

import sys
from ctypes import (
    CDLL,
    POINTER,
    byref,
    c_char_p,
    c_float,
    c_int,
    c_size_t,
    c_ubyte,
    c_uint,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from functools import cache
from typing import Any

from knn.errors import DeviceError
from knn.runtime import nvidia

Address = c_uint64  # in a card's memory
Handle = c_void_p  # of a context, module, function, stream or event

# What the driver opens by bare name to compile PTX. Each may need those before it.
COMPANIONS = "libnvidia-gpucomp.so", "libnvidia-ptxjitcompiler.so.1"

# Each function's parameters. All return a status.
SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDeviceTotalMem_v2": [POINTER(c_size_t), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(Handle), c_int],
    "cuDevicePrimaryCtxRelease_v2": [c_int],
    "cuCtxPushCurrent_v2": [Handle],
    "cuCtxPopCurrent_v2": [POINTER(Handle)],
    "cuModuleLoadDataEx": [POINTER(Handle), c_char_p, c_uint, POINTER(c_int), POINTER(Handle)],
    "cuModuleGetFunction": [POINTER(Handle), Handle, c_char_p],
    "cuFuncGetAttribute": [POINTER(c_int), c_int, Handle],
    "cuMemAlloc_v2": [POINTER(Address), c_size_t],
    "cuMemFree_v2": [Address],
    "cuMemsetD8Async": [Address, c_ubyte, c_size_t, Handle],
    "cuMemcpyHtoDAsync_v2": [Address, Handle, c_size_t, Handle],
    "cuMemcpyDtoHAsync_v2": [Handle, Address, c_size_t, Handle],
    "cuLaunchKernel": [Handle, *[c_uint] * 7, Handle, POINTER(Handle), POINTER(Handle)],
    "cuStreamCreate": [POINTER(Handle), c_uint],
    "cuStreamSynchronize": [Handle],
    "cuEventCreate": [POINTER(Handle), c_uint],
    "cuEventRecord": [Handle, Handle],
    "cuEventQuery": [Handle],
    "cuEventSynchronize": [Handle],
    "cuEventElapsedTime": [POINTER(c_float), Handle, Handle],
}


class Constant(IntEnum):
    """The constants of cuda.h, by their names there."""

    CUDA_ERROR_DEVICE_UNAVAILABLE = 46
    CUDA_ERROR_INVALID_DEVICE = 101
    CUDA_ERROR_INVALID_PTX = 218
    CUDA_ERROR_NOT_READY = 600
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8
    CU_DEVICE_ATTRIBUTE_CLOCK_RATE = 13
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
    CU_DEVICE_ATTRIBUTE_INTEGRATED = 18
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0
    CU_JIT_ERROR_LOG_BUFFER = 5
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
    CU_STREAM_NON_BLOCKING = 1


class DriverError(Exception):
    """A call that the driver refused. The device turns it into a DeviceError."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Driver:
    """A loaded and started driver. ctypes releases Python's lock during each call."""

    def __init__(self, library: CDLL) -> None:
        self._functions = {name: getattr(library, name) for name in SIGNATURES}
        for name, function in self._functions.items():
            function.argtypes = SIGNATURES[name]
        self.call("cuInit", 0)
        self.version: int = self.ask("cuDriverGetVersion")  # 12040 is CUDA 12.4

    def status_of(self, name: str, *arguments: Any) -> int:
        """Calls a function, and returns its status. 0 is success."""
        status: int = self._functions[name](*arguments)
        return status

    def call(self, name: str, *arguments: Any) -> None:
        """Calls a function, and raises if it fails."""
        if status := self.status_of(name, *arguments):
            text = c_char_p()
            self.status_of("cuGetErrorName", status, byref(text))
            meaning = text.value.decode() if text.value else f"status {status}"
            raise DriverError(f"{name.removesuffix('_v2')} failed: {meaning}", status)

    def ask(self, name: str, *arguments: Any) -> Any:
        """Calls a function whose first parameter points to its result, and returns that."""
        result = SIGNATURES[name][0]._type_()
        self.call(name, byref(result), *arguments)
        return result.value


@cache
def started_driver() -> Driver:
    """Loads and starts the driver, or raises a DeviceError that says why it cannot."""
    library = "nvcuda.dll" if sys.platform == "win32" else nvidia.CUDA_LIBRARY
    library = next(nvidia.paths_of(library), library)
    nvidia.loads_with_companions(library, COMPANIONS)
    try:
        return Driver(CDLL(library))
    except OSError as error:
        raise DeviceError(f"CUDA's driver does not load ({error})") from error
    except AttributeError as error:  # a function is missing
        raise DeviceError(f"{library} is older than CUDA 11, which knn needs") from error
    except DriverError as error:
        raise DeviceError(f"{library} does not start ({error})") from error
