"""Finds the devices and picks among them."""

import copy
import os
from functools import cached_property

from codegen.family import Kernel
from codegen.kernels import needs_opencl
from knn.errors import DeviceError, LimitError
from knn.runtime.device import Device
from knn.runtime.faults import Faults, warn_once
from knn.runtime.native.device import native_device
from knn.runtime.opencl import drivers
from knn.system import log, memory
from knn.system.forks import new_lock

HOW_TO_GET_A_DEVICE = "install the CPU's compiler (pip install ziglang), or your GPU's driver"
HOW_TO_GET_OPENCL = "install your GPU's driver, or PoCL (apt install pocl-opencl-icd)"

_lock = new_lock()
_opencl: list[Device] | None = None  # until they have been listed


def native_devices() -> list[Device]:
    """The one, if this machine has it."""
    with _lock:
        native = native_device()
    return [native] if native else []


def opencl_devices() -> list[Device]:
    """The most promising first. The first call starts every driver."""
    global _opencl
    with _lock:
        if _opencl is None and drivers.have_room():
            try:
                from knn.runtime.opencl.platforms import discover
            except ImportError as error:  # on Windows, pyopencl needs a driver's loader
                log.info("there is no OpenCL: %s", error)
                _opencl = []
            else:
                _opencl = discover()
    return _opencl or []


def all_devices() -> list[Device]:
    """The best first. Listed does not yet mean working."""
    return _with_gpus(native_devices()) + _of_kind("cpu")


def listed_devices() -> list[Device]:
    """Those that this process may have used."""
    return native_devices() + (_opencl or [])


class Selection:
    """The devices that `--device` or the environment asks for. They are listed on first use."""

    on_host = False  # whether NumPy searches by choice, and no driver is started
    _opencl_only = False

    def __init__(self, spec: str | None = None, *, is_for_one_job: bool = False) -> None:
        self.is_for_one_job = is_for_one_job  # after which the process ends
        context = os.environ.get("PYOPENCL_CTX", "").strip()
        context += ":" if context and ":" not in context else ""
        self.spec = spec or os.environ.get("KNN_DEVICE") or context or "auto"
        self.faults = Faults()
        self.named = self.spec.lower() not in ("auto", "all")  # or else the choice is ours

    @cached_property
    def together(self) -> bool:
        """Whether all of them share the work, rather than each standing in for the one before."""
        spec = self.spec.lower()
        if "," not in spec:
            return spec == "all"
        return not any(spec.strip() in device.name.lower() for device in all_devices())

    @property
    def working(self) -> list[Device]:
        """Those to try, in order. A name that matches none is an error."""
        if self.named and self.together:
            return self._members
        sound = [device for device in self._members if device not in self.faults.devices]
        if sound or self.on_host:
            return sound
        if self.named:
            return self._members[:1]  # so that the user gets its own error
        if self._has_met_a_limit:  # which a driver would meet too, and less gracefully
            return []
        return [device for device in opencl_devices() if device not in self.faults.devices]

    @property
    def best(self) -> Device:
        if not self.working:
            raise DeviceError(self.why_none)
        return self.working[0]

    @property
    def why_none(self) -> str:
        """Why no device works, and what to do about it."""
        if self._has_met_a_limit:
            return "no device works within that limit"
        if not (self._members or drivers.have_room()):
            return f"{memory.too_tight()} to start OpenCL"
        if self._opencl_only:
            return f"no OpenCL device works; {HOW_TO_GET_OPENCL}"
        return f"no device works; {HOW_TO_GET_A_DEVICE}"

    def for_kernel(self, kernel: Kernel | None) -> "Selection":
        """Those that can run a kernel which was asked for by name."""
        if kernel is None or not needs_opencl(kernel) or self._opencl_only:
            return self
        other = copy.copy(self)
        other._opencl_only = True
        if not self.on_host:
            vars(other).pop("_members", None)
        return other

    def without_cards(self) -> "Selection":
        """They are started only if `native` fails."""
        other = copy.copy(self)
        other._members = native_devices()
        return other

    def without_devices(self) -> "Selection":
        other = copy.copy(self)
        other._members, other.on_host = [], True
        return other

    def beginning_with(self, device: Device) -> "Selection":
        other = copy.copy(self)
        other._members = sorted(self._members, key=lambda member: member is not device)
        return other

    def only(self, members: list[Device]) -> "Selection":
        """As if just these had been named."""
        other = copy.copy(self)
        other._members, other.named, other.together = members, True, len(members) > 1
        return other

    def give_up(self, device: Device, error: DeviceError) -> None:
        """Stops choosing a device that failed, and says so. Raises if it was asked for by name."""
        if self.named and (self.together or len(self.working) == 1):
            raise error
        self.faults.note(device, error)
        warn_once(f"{error}; going on without this device")

    @property
    def _has_met_a_limit(self) -> bool:
        return any(isinstance(error, LimitError) for error in self.faults.devices.values())

    @cached_property
    def _members(self) -> list[Device]:
        spec, native = self.spec.lower(), [] if self._opencl_only else native_devices()
        if spec == "auto" and drivers.one_is_chosen():
            return opencl_devices() + native
        if spec == "auto" and native and not drivers.cards():
            return native
        if not self.named:
            return _with_gpus(native) if native else _of_kind("gpu") + _of_kind("cpu")
        # One colon makes it pyopencl's notation, where the commas belong to the halves.
        is_a_list = self.together and (spec.count(":") != 1 or "native" in spec)
        found: list[Device] = []
        for item in self.spec.split(",") if is_a_list else [self.spec]:
            word = item.strip().lower()
            matching = native if word == "cpu" and native else _matching(word)
            if not matching or not word:
                raise DeviceError(f"no device matches {item!r}; `knn-gen devices` lists them")
            if self._opencl_only and any(device.name == "native" for device in matching):
                raise DeviceError("a GPU's kernel needs an OpenCL device, which `native` is not")
            found += [device for device in matching if device not in found]
        return found


def _with_gpus(native: list[Device]) -> list[Device]:
    """An integrated GPU has no faster memory than the CPU, and lacks its kernels."""
    gpus = _of_kind("gpu")
    slower = [gpu for gpu in gpus if gpu.is_integrated and gpu.target.isa != "ptx"]
    return [gpu for gpu in gpus if gpu not in slower] + native + slower


def _of_kind(kind: str) -> list[Device]:
    return [device for device in opencl_devices() if device.target.kind == kind]


def _matching(word: str) -> list[Device]:
    if word == "native":
        return native_devices()
    if word in ("cpu", "gpu"):
        return _of_kind(word)
    if word.isdecimal():
        return all_devices()[int(word) : int(word) + 1]
    if ":" in word:
        return [device for device in opencl_devices() if _is_at(word, device)]
    return [d for d in opencl_devices() if word in f"{d.platform} {d.name}".lower()]


def _is_at(place: str, device: Device) -> bool:
    """pyopencl's notation: each half is a list of numbers, part of a name, or empty."""
    halves = zip(
        place.split(":", 1), device.address.split(":"), (device.platform, device.name), strict=True
    )
    return all(
        index in half.split(",") if half[:1].isdecimal() else half in name.lower()
        for half, index, name in halves
    )
