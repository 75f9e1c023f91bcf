"""Why a device or a driver cannot be used, and what to do about it."""

import os
import subprocess
from collections.abc import Iterator

import numpy as np

from codegen.check import Check
from knn.arrays import aligned_empty
from knn.errors import DeviceError
from knn.runtime import cards, listing, nvidia
from knn.runtime.cuda.driver import started_driver
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.runtime.opencl import drivers
from knn.system import cleanup
from knn.system.children import has_python, python_command

ITEMS = 64
ANSWER = "fault:"
# Maps words in a complaint of a driver or a compiler to what the user can do about it.
REMEDIES = {
    "ziglang": "install the compiler again (pip install --force-reinstall ziglang)",
    "ulimit": "raise that limit",
    "TMPDIR": "make room there, or set TMPDIR to another folder",
    "exclusive mode": "wait for that process, which nvidia-smi lists, or choose another --device",
    "unknown target CPU": "this PoCL is older than the processor; use `native`, or a newer one",
    "COMPILER_NOT_AVAILABLE": "the driver's compiler is missing; install the whole driver",
    "JIT_COMPILER_NOT_FOUND": "the driver misses libnvidia-ptxjitcompiler; install all of it",
    "with no log": "the driver misses a part of its compiler, such as NVIDIA's libnvidia-nvvm",
    "link": "PoCL needs a linker and a C library to link with (apt install binutils libc6-dev)",
    "OUT_OF_": "free the device's memory, or choose another with --device",
    "DEVICE_NOT_AVAILABLE": "another program may hold the device, or its driver misses a file",
}


def fault(device: Device) -> str | None:
    """Builds and runs a small kernel on the device, and returns what went wrong, if anything.

    Another process tries it, if one can be started, because a compiler may crash.
    """
    if not has_python():
        return _fault_here(device.address).removeprefix(f"{device.name}: ") or None
    command = python_command(__name__, f"report({device.address!r})")
    child = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if child.returncode == 0:
        _, _, answer = child.stdout.rpartition(ANSWER)  # some drivers print
        return answer.strip().removeprefix(f"{device.name}: ") or None
    last_words = child.stderr.strip().partition("\n")[0][:100]
    return f"the driver crashes ({last_words or f'status {child.returncode}'})"


def report(address: str) -> None:
    """Tests a device and prints the outcome. `fault` runs this in a child process."""
    print(ANSWER, _fault_here(address), flush=True)
    cleanup.exit_at_once(0)


def _fault_here(address: str) -> str:
    numbers, results = aligned_empty((2, ITEMS), np.float32)
    numbers[:], results[:] = range(ITEMS), 0
    try:
        device = Selection(address).best
        device.programs.get_uncached(check := Check(device.target.width))
        output = device.output(results)
        device.launch(check.launch, count=ITEMS, numbers=device.upload(numbers), results=output)
        device.download(results, output)
    except DeviceError as error:
        return str(error)
    return "" if np.array_equal(results, numbers**2 + 1) else "it computes wrong results"


def remedy(cause: str) -> str:
    """Says what the user can do about a device's fault."""
    known = (advice for words, advice in REMEDIES.items() if words in cause)
    return next(known, "update or reinstall its driver")


def driver_faults() -> Iterator[str]:
    """Describes the drivers that are installed or expected, but bring no device."""
    if not cards.drivers_have_room():
        return
    for driver in drivers.registered_libraries():
        if cause := nvidia.load_error(driver):
            yield f"the driver {driver} does not load ({cause}); reinstall it"
    if not any(map(listing.is_nvidia, listing.OPENCL.devices())):
        yield from _why_opencl_has_no_card()
    if nvidia.has_cuda():
        try:
            started_driver()
        except DeviceError as error:
            yield f"{error}; see whether nvidia-smi lists a card that CUDA_VISIBLE_DEVICES allows"


def _why_opencl_has_no_card() -> Iterator[str]:
    library = next(nvidia.paths_of(drivers.NVIDIA_LIBRARY), None)
    if library is None:
        if os.path.exists("/dev/nvidiactl"):
            yield (
                f"there is an NVIDIA card, but no {drivers.NVIDIA_LIBRARY}; to use it through "
                "OpenCL, install that part of the driver or add its folder to LD_LIBRARY_PATH"
            )
    elif cause := nvidia.load_error(library):
        yield f"{library} does not load ({cause}); add the missing library to LD_LIBRARY_PATH"
    else:
        yield (
            f"{library} lists no card; see whether nvidia-smi does, and whether "
            "CUDA_VISIBLE_DEVICES or OCL_ICD_VENDORS hides it"
        )
