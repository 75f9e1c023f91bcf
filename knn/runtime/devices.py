"""Picks the devices that a search uses, and the fallbacks for when one fails."""

import copy
import os
from collections.abc import Collection
from functools import cached_property

from codegen.family import Kernel
from codegen.kernels import needs_work_groups
from knn.errors import DeviceError, LimitError
from knn.runtime import cards, listing
from knn.runtime.device import Device
from knn.runtime.faults import Faults, warn_once
from knn.runtime.listing import NATIVE, is_nvidia
from knn.runtime.opencl import drivers
from knn.system import memory

HOW_TO_GET_A_DEVICE = "install the CPU's compiler (pip install ziglang), or your GPU's driver"
HOW_TO_RUN_GPU_KERNELS = "install your GPU's driver, or PoCL (apt install pocl-opencl-icd)"


class Selection:
    """The devices that `--device` or the environment asks for. They are listed on first use."""

    on_host = False  # whether NumPy was chosen to search, so that no driver is started
    _is_for_gpu_kernel = False
    _rank = 0  # the index of the first card to try, among several equal ones

    def __init__(self, spec: str | None = None, *, is_for_one_job: bool = False) -> None:
        self.is_for_one_job = is_for_one_job  # whether the process ends after one job
        spec = spec or os.environ.get("KNN_DEVICE")
        self._opencl_address = "" if spec else _address_for_pyopencl()
        self.spec = spec or self._opencl_address or "auto"
        self.faults = Faults()
        self.named = self.spec.lower() not in ("auto", "all")  # whether the user chose the devices
        # Whether a card that fails through one kind of device is tried through another.
        self._may_reroute = self.spec.lower() in ("auto", "all", "gpu")

    @cached_property
    def together(self) -> bool:
        """Whether the devices share the work. Otherwise each is a fallback for the one before."""
        spec = self.spec.lower()
        if "," not in spec:
            return spec == "all"
        return not any(spec.strip() in device.name.lower() for device in listing.all_devices())

    @property
    def working(self) -> list[Device]:
        """The devices to try, in order. A name that matches none is an error."""
        if self.named and self.together:
            return self._members
        usable = self._members_without(self.faults.devices)
        if usable or self.on_host:
            return usable
        if self.named:
            return self._members[:1]  # so that the user gets its own error
        if self._has_met_a_limit:  # a driver would meet the same limit, and might crash on it
            return []
        return [device for device in listing.driver_devices() if device not in self.faults.devices]

    @property
    def are_ready(self) -> bool:
        """Whether asking for the devices would not have to wait for a driver to start."""
        return not cards.are_starting()

    @property
    def best(self) -> Device:
        if not self.working:
            raise DeviceError(self.why_none)
        return self.working[0]

    @property
    def why_none(self) -> str:
        """Says why no device works, and what to do about it."""
        if self._has_met_a_limit:
            return "no device works within that limit"
        if not (self._members or cards.drivers_have_room()):
            return f"{memory.too_tight()} to start a driver"
        if self._is_for_gpu_kernel:
            return f"no device for a GPU's kernels works; {HOW_TO_RUN_GPU_KERNELS}"
        return f"no device works; {HOW_TO_GET_A_DEVICE}"

    def for_kernel(self, kernel: Kernel | None) -> "Selection":
        """Narrows the selection to the devices that can run a kernel that the user has named."""
        if kernel is None or not needs_work_groups(kernel) or self._is_for_gpu_kernel:
            return self
        other = copy.copy(self)
        other._is_for_gpu_kernel = True
        vars(other).pop("_members", None)
        return other

    def without_cards(self) -> "Selection":
        """Narrows the selection to `native`, or else to NumPy. Cards start if `native` fails."""
        other = copy.copy(self)
        other._members = NATIVE.devices()
        return other if other._members else self.without_devices()

    def without_devices(self) -> "Selection":
        other = copy.copy(self)
        other._members, other.on_host = [], True
        return other

    def beginning_with(self, device: Device) -> "Selection":
        other = copy.copy(self)
        other._members = sorted(self._members, key=lambda member: member is not device)
        other._rank = self.working.index(device)
        return other

    def only(self, members: list[Device]) -> "Selection":
        """Makes the selection that naming just these devices would give."""
        other = copy.copy(self)
        other._members, other.named, other.together = members, True, len(members) > 1
        other._may_reroute = False
        return other

    def has_stand_in(self, device: Device) -> bool:
        """Whether another of the selected devices could take over if this one were given up."""
        failed = [device, *self.faults.devices]
        usable = self.working if device not in self._members else self._members_without(failed)
        return any(other is not device for other in usable)

    def give_up(self, device: Device, error: DeviceError) -> None:
        """Stops choosing a device that failed, and says so. Raises if it was asked for by name."""
        if self.named and (self.together or not self.has_stand_in(device)):
            raise error
        self.faults.note(device, error)
        warn_once(f"{error}; going on without this device")

    def _members_without(self, failed: Collection[Device]) -> list[Device]:
        """Lists the members that have not failed. If all of NVIDIA's cards have failed, the same
        cards as another driver reaches them come first."""
        members = self._members
        if self._may_reroute and failed:
            nvidias = [device for device in members if is_nvidia(device)]
            if nvidias and all(device in failed for device in nvidias):
                routes = listing.second_routes()
                members = routes[self._rank :] + routes[: self._rank] + members
        return [device for device in members if device not in failed]

    @property
    def _has_met_a_limit(self) -> bool:
        return any(isinstance(error, LimitError) for error in self.faults.devices.values())

    @cached_property
    def _members(self) -> list[Device]:
        native = [] if self._is_for_gpu_kernel else NATIVE.devices()
        if self.named:
            return self._named_members(native)
        if not self.together and drivers.one_is_chosen():
            return listing.driver_devices() + native
        if not self.together and native and not cards.have_a_driver():
            return native
        return listing.gpus_and_native() if native else listing.driver_devices()

    def _named_members(self, native: list[Device]) -> list[Device]:
        # With one colon it may be PLATFORM:DEVICE, where the commas belong to the halves.
        spec = self.spec.lower()
        is_one_address = spec.count(":") == 1 and "native" not in spec and "cuda" not in spec
        is_a_list = self.together and not (is_one_address or self._opencl_address)
        find = listing.at_opencl_address if self._opencl_address else listing.matching
        found: list[Device] = []
        for item in self.spec.split(",") if is_a_list else [self.spec]:
            word = item.strip().lower()
            matches = native if word == "cpu" and native else find(word)
            if not matches or not word:
                raise DeviceError(f"no device matches {item!r}; `knn-gen devices` lists them")
            found += [device for device in matches if device not in found]
        if self._is_for_gpu_kernel and not all(device.runs_gpu_kernels for device in found):
            raise DeviceError("`native` cannot run a GPU's kernel; choose another device")
        if len({type(device) for device in found if is_nvidia(device)}) > 1:
            raise DeviceError(f"{self.spec!r} would reach NVIDIA's cards in two ways; choose one")
        return found


def _address_for_pyopencl() -> str:
    """Reads PYOPENCL_CTX as PLATFORM:DEVICE. It is empty if that is not set."""
    address = os.environ.get("PYOPENCL_CTX", "").strip()
    return f"{address}:" if address and ":" not in address else address
