"""More devices than the machine has."""

from dataclasses import replace

from knn.runtime import probe
from knn.runtime.cuda.device import CudaDevice
from knn.runtime.native.device import NativeDevice
from knn.runtime.native.machine import Machine


def twin(device):
    """The same device, with nothing built or loaded yet."""
    if isinstance(device, NativeDevice):
        return NativeDevice(Machine.here())
    if isinstance(device, CudaDevice):
        other = type(device)(device._driver, int(device.address.partition(":")[2]))
    else:
        other = type(device)(device.handle, device.address)
    other.target = replace(other.target, instructions=device.target.instructions)
    return other


def copying(opencl, monkeypatch):
    """Makes an OpenCL device the default, and its copies real, as on a GPU."""
    monkeypatch.setenv("KNN_DEVICE", opencl.address)
    monkeypatch.setattr(opencl, "shares_memory", False)


def runs(device, instructions):
    """Whether the device has a set of multiply-add instructions."""
    if isinstance(device, NativeDevice):
        return Machine.here().offers(instructions)
    return probe.works(device, instructions)


def has_denormals(device):
    """Whether the device keeps denormals. Some of OpenCL's flush them to zero."""
    if isinstance(device, NativeDevice | CudaDevice):
        return True
    from knn.runtime.opencl.api import cl

    return bool(device.handle.single_fp_config & cl.device_fp_config.DENORM)
