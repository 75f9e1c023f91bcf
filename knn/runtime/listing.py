"""Lists the devices of all kinds in the order of preference, and finds them by name."""

import re
from importlib import import_module

from knn.runtime import cards
from knn.runtime.device import Device
from knn.runtime.opencl import drivers
from knn.system import log
from knn.system.forks import new_lock


class DeviceKind:
    """One way to reach devices. Its folder is imported only when its devices are asked for."""

    def __init__(self, folder: str) -> None:
        self.discovered: list[Device] | None = None  # None until `devices` has been called
        self._folder, self._lock = folder, new_lock()

    def devices(self) -> list[Device]:
        """Lists the devices of this kind. A listed device may still fail."""
        with self._lock:
            if self.discovered is None:
                try:
                    module = import_module(f"knn.runtime.{self._folder}.device")
                    self.discovered = module.discover()
                except ImportError as error:  # on Windows, pyopencl needs a driver's loader
                    log.info("there is no %s: %s", self._folder, error)
                    self.discovered = []
            return self.discovered


KINDS = NATIVE, OPENCL, CUDA = DeviceKind("native"), DeviceKind("opencl"), DeviceKind("cuda")


def is_nvidia(device: Device) -> bool:
    return device.target.isa == "ptx"


def driver_devices() -> list[Device]:
    """Lists the devices that a driver reaches, with each card once. It starts the drivers.

    CUDA is left alone if OpenCL reaches NVIDIA's cards, since starting it takes time.
    """
    found = _through(OPENCL)
    if drivers.one_is_chosen() or any(map(is_nvidia, found)):
        return found
    return sorted(found + _through(CUDA), key=_promise, reverse=True)


def second_routes() -> list[Device]:
    """Lists the cards of `driver_devices` again, as CUDA reaches them."""
    first = driver_devices()
    return [device for device in _through(CUDA) if device not in first]


def of_type(gpu_or_cpu: str) -> list[Device]:
    """Lists the GPUs, or the CPUs, that a driver reaches."""
    return [device for device in driver_devices() if device.target.kind == gpu_or_cpu]


def gpus_and_native() -> list[Device]:
    """Lists the GPUs and `native`, the best first.

    An integrated GPU comes last. It has no faster memory than the CPU, and lacks its kernels.
    """
    gpus = of_type("gpu")
    slower = [gpu for gpu in gpus if gpu.is_integrated and not is_nvidia(gpu)]
    return [gpu for gpu in gpus if gpu not in slower] + NATIVE.devices() + slower


def all_devices() -> list[Device]:
    """Lists every device, as `knn-gen devices` numbers them."""
    return gpus_and_native() + of_type("cpu") + second_routes()


def listed_devices() -> list[Device]:
    """Lists the devices that this process may have used. It starts no driver."""
    return [device for kind in KINDS for device in kind.discovered or ()]


def matching(word: str) -> list[Device]:
    """Finds the devices that one word of `--device` names."""
    if word == "native":
        return NATIVE.devices()
    if re.fullmatch(r"cuda(:\d+)?", word):
        return [device for device in _through(CUDA) if word in ("cuda", device.address)]
    if ":" in word:
        return at_opencl_address(word)
    if word in ("cpu", "gpu"):
        return of_type(word)
    if word.isdecimal():
        return all_devices()[int(word) : int(word) + 1]
    return [each for each in driver_devices() if word in f"{each.platform} {each.name}".lower()]


def at_opencl_address(address: str) -> list[Device]:
    """Reads pyopencl's PLATFORM:DEVICE. Each half is numbers, part of a name, or empty."""

    def fits(wanted: str, number: str, name: str) -> bool:
        return number in wanted.split(",") if wanted[:1].isdecimal() else wanted in name.lower()

    halves = address.split(":", 1)
    return [
        device
        for device in _through(OPENCL)
        if all(map(fits, halves, device.address.split(":"), (device.platform, device.name)))
    ]


def _through(kind: DeviceKind) -> list[Device]:
    """Lists a driver's devices, the best first, if it has room to start."""
    cards.wait_until_started()
    found = kind.devices() if kind.discovered or cards.drivers_have_room() else []
    return sorted(found, key=_promise, reverse=True)


def _promise(device: Device) -> tuple[bool, bool, bool, int]:
    return device.target.kind == "gpu", is_nvidia(device), not device.is_integrated, device.cores
