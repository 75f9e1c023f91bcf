"""More devices than the machine has."""

from knn.runtime.native.device import NativeDevice
from knn.runtime.native.machine import Machine


def twin(device):
    """The same device, with nothing built or loaded yet."""
    if isinstance(device, NativeDevice):
        return NativeDevice(Machine.here(), device._zig)
    return type(device)(device.handle, device.address, lambda _: device.target.instructions())


def copying(opencl, monkeypatch):
    """Makes an OpenCL device the default, and its copies real, as on a GPU."""
    monkeypatch.setenv("KNN_DEVICE", opencl.address)
    monkeypatch.setattr(opencl, "shares_memory", False)


def runs(device, instructions):
    """Whether the device has a set of multiply-add instructions."""
    if isinstance(device, NativeDevice):
        return Machine.here().offers(instructions)
    from knn.runtime.opencl import probe

    return probe.works(device, instructions)
