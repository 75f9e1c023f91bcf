"""Finds a device's multiply-add instructions by building and running them."""

from contextlib import suppress

import numpy as np

from codegen.check import Check, Probe
from codegen.dots import INSTRUCTIONS, PORTABLE
from codegen.recipe import Launch
from knn.arrays import Values, aligned_empty
from knn.errors import DeviceError, DeviceMemoryError, LimitError
from knn.runtime import cache
from knn.runtime.device import Device
from knn.system import processor

LANES = 16


def best_instructions(device: Device) -> str:
    """Names the fastest set of multiply-add instructions that gives the right sums here."""
    return next((name for name in INSTRUCTIONS if works(device, name)), PORTABLE)


def works(device: Device, name: str) -> bool:
    offered = INSTRUCTIONS[name]
    if offered.isa != device.target.isa or (offered.feature and not processor.has(offered.feature)):
        return False
    if device.compute_capability and device.compute_capability < offered.capability:
        return False
    if cache.has_failed(entry := cache.program_name(Probe(name), device.identity)):
        return False
    try:
        return _adds_products(device, name) and (not offered.has_mma or _multiplies(device, name))
    except (DeviceMemoryError, LimitError):
        return False
    except DeviceError:
        with suppress(DeviceError):  # remember the failure only if the compiler otherwise works
            device.programs.get_uncached(Check(device.target.width))
            cache.mark_failed(entry)
        return False


def _adds_products(device: Device, name: str) -> bool:
    """Whether each of the set's multiply-adds gives the right sums."""
    dots = INSTRUCTIONS[name].dots
    x, y, expected = aligned_empty((3, len(dots), LANES), np.int32)
    for row, dot in enumerate(dots):
        # Codes over their whole range, so that saturation or a wrong sign would show.
        ours = np.linspace(-dot.reach, dot.reach, LANES * dot.per_word).astype(np.int64)[::-1]
        ours = ours.reshape(LANES, dot.per_word) + dot.offset
        theirs = np.array([-dot.reach, -dot.reach, 7, dot.reach])[: dot.per_word]
        x[row] = ours.astype(f"i{dot.bits // 8}").view(np.int32)[:, 0]
        y[row] = theirs.astype(f"i{dot.bits // 8}").view(np.int32)
        expected[row] = 2 * ours @ theirs << 32 - dot.sum_bits
    scores = _scores(device, Probe(name).launch, x, y, expected.shape)
    return all((scores == expected)[row, : dot.width].all() for row, dot in enumerate(dots))


def _multiplies(device: Device, name: str) -> bool:
    """Whether tensor cores multiply 16 queries by 8 points, in the order of gpu/fragments.mako."""
    queries, points = np.split(np.arange(24 * 32).reshape(24, 32) ** 3 % 509 // 2 - 127, [16])
    # The axes are the halves of the queries, a lane's g and t, and its two words.
    x = queries.astype(np.int8).view(np.int32).reshape(2, 8, 4, 2).transpose(1, 2, 3, 0)
    expected = (2 * queries @ points.T).reshape(2, 8, 4, 2).transpose(1, 2, 0, 3)
    y = points.astype(np.int8).view(np.int32)
    scores = _scores(device, Probe(name).tensor_launch, x.copy(), y, expected.shape)
    return np.array_equal(scores, expected)


def _scores(device: Device, launch: Launch, x: Values, y: Values, shape: tuple[int, ...]) -> Values:
    scores = aligned_empty(shape, np.int32, np.zeros)
    result, inputs = device.output(scores), {"x": device.upload(x), "y": device.upload(y)}
    device.launch(launch, count=1, scores=result, **inputs)
    device.download(scores, result)
    return scores
