"""Finds the devices and picks among them."""

import logging
import os
import threading
from contextlib import suppress

from knn.errors import DeviceError
from knn.runtime import address_space
from knn.runtime.device import Device, check_process
from knn.runtime.opencl import cl

log = logging.getLogger("knn")

HOW_TO_GET_A_RUNTIME = (
    "install your GPU's driver, or PoCL (apt install pocl-opencl-icd), "
    "or Intel's CPU runtime (pip install intel-opencl-rt intel-cmplr-lib-rt)"
)

_FIRST = "auto:"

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


def requested(spec: str | None) -> str | None:
    """The devices that the user named, by argument or environment. None leaves it to us."""
    wanted = _resolved(spec)
    return None if wanted in ("auto", "all") or wanted.startswith(_FIRST) else wanted


def several(spec: str | None) -> bool:
    """Whether all the `choices` work together, rather than each in the place of the one before."""
    wanted = _resolved(spec)
    return wanted == "all" or ("," in wanted and not _named(wanted))


def beginning_with(device: Device) -> str:
    """A spec that leaves the choice to us, but tries this device first."""
    return f"{_FIRST}{device.address}"


def choices(spec: str | None) -> list[Device]:
    """The devices to try, in order. A request that matches none is an error."""
    wanted = requested(spec)
    if wanted is None:
        working = [device for device in all_devices() if device.fault is None]
        return sorted(working, key=lambda device: beginning_with(device) != spec)
    # One colon makes it pyopencl's notation, where the commas belong to the halves.
    items = wanted.split(",") if several(spec) and wanted.count(":") != 1 else [wanted]
    found: list[Device] = []
    for item in items:
        matching = [d for number, d in enumerate(all_devices()) if _matches(item, number, d)]
        if not matching or not item.strip():
            raise DeviceError(f"no OpenCL device matches {item!r}; `knn-gen devices` lists them")
        found += [device for device in matching if device not in found]
    if several(spec):
        return found
    return [device for device in found if device.fault is None] or found[:1]


def give_up(device: Device, error: DeviceError, spec: str | None) -> None:
    """Stops choosing a device that failed, and says so. Raises if the user asked for just it."""
    if requested(spec) is not None and (several(spec) or len(choices(spec)) == 1):
        raise error
    if device.fault is None:
        device.fault = str(error)
        log.warning("%s; going on without this device", error)


def _resolved(spec: str | None) -> str:
    if choice := spec or os.environ.get("KNN_DEVICE"):
        return choice.lower() if choice.lower() in ("auto", "all") else choice
    context = os.environ.get("PYOPENCL_CTX", "").strip()
    return f"{context}:" if context and ":" not in context else context or "auto"


def _named(spec: str) -> bool:
    """Whether a device's name holds this, commas and all."""
    return any(spec.strip().lower() in device.name.lower() for device in all_devices())


def _discover() -> list[Device]:
    platforms, devices = [], []
    with suppress(cl.Error):  # having none is reported as an error
        platforms = cl.get_platforms()
    if not address_space.lets_drivers_start(loaded=bool(platforms)):
        return []
    for p, platform in enumerate(platforms):
        with suppress(cl.Error):
            devices += [
                Device(handle, f"{p}:{d}") for d, handle in enumerate(platform.get_devices())
            ]
    return devices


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
