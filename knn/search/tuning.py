"""The parameters that a kernel runs with on a device."""

from codegen.kernels import KERNELS
from codegen.program import Family
from codegen.shape import Shape
from knn.runtime.device import Device


def preferred(name: str, shape: Shape, device: Device) -> Family:
    """The kernel `name` with the best parameters known for this device."""
    return KERNELS[name].default(shape, device.target)
