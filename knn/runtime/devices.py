"""Finds the devices and picks among them."""

import logging
import os
import threading
from contextlib import suppress

from knn.errors import DeviceError
from knn.runtime.device import Device, check_process
from knn.runtime.opencl import cl

log = logging.getLogger("knn")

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


def requested(spec: str | None) -> str | None:
    """The device that the user asked for, by argument or environment. None leaves it to us."""
    for choice in (spec, os.environ.get("KNN_DEVICE")):
        if choice:
            return None if choice == "auto" else choice
    context = os.environ.get("PYOPENCL_CTX", "").strip()
    return f"{context}:" if context and ":" not in context else context or None


def choices(spec: str | None) -> list[Device]:
    """The devices to try, in order. A request that matches none is an error."""
    wanted = requested(spec)
    if wanted is None:
        return [device for device in all_devices() if device.fault is None]
    found = [
        device for number, device in enumerate(all_devices()) if _matches(wanted, number, device)
    ]
    if not found:
        raise DeviceError(f"no OpenCL device matches {wanted!r}; `knn-gen devices` lists them")
    return [device for device in found if device.fault is None] or found[:1]


def give_up(device: Device, error: DeviceError, spec: str | None) -> None:
    """Stops choosing a device that failed, and says so. Raises if the user named no other."""
    if requested(spec) is not None and len(choices(spec)) == 1:
        raise error
    if device.fault is None:
        device.fault = str(error)
        log.warning("%s; going on without this device", error)


def _discover() -> list[Device]:
    platforms, devices = [], []
    with suppress(cl.Error):  # having none is reported as an error
        platforms = cl.get_platforms()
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
