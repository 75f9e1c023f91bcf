"""Finds the devices and picks among them."""

import copy
import os
import threading
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import cached_property

from knn.errors import DeviceError, LimitError
from knn.runtime import cards, memory, pocl
from knn.runtime.device import Device, check_process
from knn.runtime.faults import Faults, warn_once
from knn.runtime.opencl import cl

HOW_TO_GET_A_RUNTIME = (
    "install your GPU's driver, or PoCL (apt install pocl-opencl-icd), "
    "or Intel's CPU runtime (pip install intel-opencl-rt intel-cmplr-lib-rt)"
)

_lock = threading.Lock()
_found: tuple[int, list[Device]] | None = None  # the process that listed them, and the list


def all_devices() -> list[Device]:
    """Every listed device, the most promising first. Listed does not yet mean working."""
    global _found
    if _found is None:
        with _lock:
            _found = _found or (os.getpid(), sorted(_discover(), key=_promise, reverse=True))
    check_process(_found[0])
    return _found[1]


def listed_devices() -> list[Device]:
    """The same, but none if nothing has asked for them."""
    return _found[1] if _found else []


class Selection:
    """The devices that `--device` or the environment asks for. They are listed on first use."""

    on_host = False  # whether NumPy searches by choice, and no driver is started

    def __init__(self, spec: str | None = None) -> None:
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
        if not (sound or self.on_host) and (platforms := cards.withheld_platforms()):
            all_devices().extend(_devices_of(map(cl.Platform.from_int_ptr, platforms), "card "))
            return self.working
        if self.named and not sound:
            return self._members[:1]  # so that the user gets its own error
        return sound

    @property
    def best(self) -> Device:
        if not self.working:
            raise DeviceError(self.why_none)
        return self.working[0]

    @property
    def why_none(self) -> str:
        """Why no device works, and what to do about it."""
        if not self._members and not memory.lets_drivers_start(loaded=False):
            return f"{memory.too_tight()} to start OpenCL"
        if any(isinstance(error, LimitError) for error in self.faults.devices.values()):
            return "no OpenCL device works within that limit"
        return f"no OpenCL device works; {HOW_TO_GET_A_RUNTIME}"

    def beginning_with(self, device: Device) -> "Selection":
        other = copy.copy(self)
        other._members = sorted(self._members, key=lambda member: member is not device)
        return other

    def without_devices(self) -> "Selection":
        other = copy.copy(self)
        other._members, other.on_host = [], True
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

    @cached_property
    def _members(self) -> list[Device]:
        if not self.named:
            return all_devices()
        # One colon makes it pyopencl's notation, where the commas belong to the halves.
        is_a_list = self.together and self.spec.count(":") != 1
        found: list[Device] = []
        for item in self.spec.split(",") if is_a_list else [self.spec]:
            matching = [d for number, d in enumerate(all_devices()) if _matches(item, number, d)]
            if not matching or not item.strip():
                cause = f"no OpenCL device matches {item!r}; `knn-gen devices` lists them"
                raise DeviceError(cause)
            found += [device for device in matching if device not in found]
        return found


def _discover() -> list[Device]:
    cards.before_listing()
    platforms = []
    with suppress(cl.Error):  # having none is reported as an error
        platforms = cl.get_platforms()
    return _devices_of(platforms) if memory.lets_drivers_start(loaded=True) else []


def _devices_of(platforms: Iterable[cl.Platform], prefix: str = "") -> list[Device]:
    devices = []
    for p, platform in enumerate(platforms):
        is_pocl = platform.name == pocl.PLATFORM
        with suppress(cl.Error), pocl.pinning_workers() if is_pocl else nullcontext():
            handles = enumerate(platform.get_devices())
            devices += [Device(handle, f"{prefix}{p}:{d}", _probe) for d, handle in handles]
    return devices


def _probe(device: Device) -> str:
    from knn.runtime.probe import best_instructions

    return best_instructions(device)


def _promise(device: Device) -> tuple[bool, bool, int]:
    return device.target.kind == "gpu", device.target.isa == "ptx", device.cores


def _matches(spec: str, number: int, device: Device) -> bool:
    spec = spec.strip().lower()
    if spec in ("cpu", "gpu"):
        return spec == device.target.kind
    if spec.isdecimal():
        return int(spec) == number
    if ":" in spec:  # pyopencl's notation: each half is a number, part of a name, or empty
        halves = zip(
            spec.split(":", 1),
            device.address.split(":"),
            (device.platform, device.name),
            strict=True,
        )
        return all(
            index in half.split(",") if half[:1].isdecimal() else half in name.lower()
            for half, index, name in halves
        )
    return spec in f"{device.platform} {device.name}".lower()
