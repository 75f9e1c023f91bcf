"""Why a device or a driver cannot be used, and what to do about it."""

import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from codegen.check import Check
from knn.arrays import aligned_empty
from knn.errors import DeviceError
from knn.runtime.device import Device
from knn.runtime.devices import Selection, all_devices
from knn.runtime.opencl import drivers
from knn.system import cleanup
from knn.system.children import python_command

ITEMS = 64
ANSWER = "fault:"
# Words in a driver's complaint, and the remedy.
REMEDIES = {
    "unknown target CPU": "this PoCL is older than the processor; use `native`, or a newer PoCL",
    "ziglang": "reinstall the compiler (pip install --force-reinstall ziglang)",
    "ulimit": "raise that limit",
    "TMPDIR": "make room there, or set TMPDIR to another folder",
    "COMPILER_NOT_AVAILABLE": "the driver's compiler is missing; install the whole driver",
    "with no log": "the driver misses a part of its compiler, such as NVIDIA's libnvidia-nvvm",
    "exclusive mode": "wait for that process, which nvidia-smi lists, or choose another --device",
    "link": "PoCL needs a linker and a C library to link with (apt install binutils libc6-dev)",
    "OUT_OF_": "free the device's memory, or choose another with --device",
    "DEVICE_NOT_AVAILABLE": "another program may hold the device, or its driver misses a file",
}


def fault(device: Device) -> str | None:
    """What goes wrong when the device builds and runs a kernel, if anything.

    Another process tries it, because a compiler may crash.
    """
    command = python_command(__name__, f"report({device.address!r})")
    child = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if child.returncode == 0:
        _, _, answer = child.stdout.rpartition(ANSWER)  # some drivers print
        return answer.strip().removeprefix(f"{device.name}: ") or None
    last_words = child.stderr.strip().partition("\n")[0][:100]
    return f"the driver crashes ({last_words or f'status {child.returncode}'})"


def report(address: str) -> None:
    """The other process's part."""
    try:
        _try_out(Selection(address).best)
        print(ANSWER)
    except DeviceError as error:
        print(ANSWER, error)
    sys.stdout.flush()
    cleanup.exit_at_once(0)


def _try_out(device: Device) -> None:
    check = Check(device.target.width)
    numbers, results = aligned_empty((2, ITEMS), np.float32)
    numbers[:], results[:] = range(ITEMS), 0
    device.programs.try_compiler(check)
    output = device.output(results)
    device.launch(check.launch, count=ITEMS, numbers=device.upload(numbers), results=output)
    device.download(results, output)
    if not np.array_equal(results, numbers**2 + 1):
        raise DeviceError("it computes wrong results")


def remedy(cause: str) -> str:
    known = (advice for words, advice in REMEDIES.items() if words in cause)
    return next(known, "update or reinstall its driver")


def driver_faults() -> Iterator[str]:
    """The drivers that are installed or expected, but bring no device."""
    for driver in drivers.registered_libraries():
        if cause := drivers.load_error(driver):
            yield f"the driver {driver} does not load ({cause}); reinstall it"
    if any(device.target.isa == "ptx" for device in all_devices()):
        return
    library = next(drivers.nvidia_libraries(), None)
    if library is None:
        if os.path.exists("/dev/nvidiactl"):
            yield (
                f"there is an NVIDIA card, but no {drivers.NVIDIA_LIBRARY}; install the "
                "driver's OpenCL part, or add its folder to LD_LIBRARY_PATH"
            )
    elif cause := drivers.load_error(library):
        yield f"{library} does not load ({cause}); add the missing library to LD_LIBRARY_PATH"
    else:
        yield (
            f"{library} lists no card; see whether nvidia-smi does, and whether "
            "CUDA_VISIBLE_DEVICES or OCL_ICD_VENDORS hides it"
        )
