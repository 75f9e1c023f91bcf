"""Chooses the kernel for a search."""

from typing import NamedTuple

from codegen import ladder
from codegen.shape import Shape
from codegen.target import Target
from knn.arrays import Floats
from knn.runtime.device import Device


class Plan(NamedTuple):
    kernel: str
    reason: str


def brute_force(shape: Shape, target: Target) -> str:
    """The kernel that is never a bad choice."""
    return ladder.brute_force(shape) if target.kind == "gpu" else "simd"


def possible_kernels(shape: Shape, target: Target) -> list[str]:
    """Every kernel that `plan` may choose for this shape, whatever the data."""
    return [brute_force(shape, target)]


def plan(device: Device, points: Floats, queries: Floats, shape: Shape) -> Plan:
    return Plan(brute_force(shape, device.target), "the device's brute force")
