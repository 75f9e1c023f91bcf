"""Makes the four-bit codes that a saved index keeps, so that a new process need not."""

import numpy as np

from codegen.kernels import for_saved_codes
from codegen.planes import PLANE_TILE, plane_shape
from codegen.shape import EUCLIDEAN, Shape
from knn.arrays import RangeRows, Values, chosen
from knn.errors import DeviceError
from knn.packed import storage_of
from knn.plan.quantiser import scaled_centre
from knn.points.segment import Segment
from knn.points.snapshot import Snapshot
from knn.runtime.device import Device
from knn.search.launchers.run import Run
from knn.search.launchers.sweep import encoded
from knn.search.resident import Resident
from knn.stored import CodedSegment, SavedCodes, Stored

# In fewer dimensions a tree may well be used instead, and for fewer values codes are made at once.
FEWEST_SAVED_DIMENSIONS, FEWEST_SAVED_VALUES = 64, 1 << 21


def with_codes(stored: Stored, devices: list[Device]) -> Stored:
    """Adds the codes, if they are worth keeping and one of the devices is a CPU.

    They are made as they are written, a few tiles at a time.
    """
    n, d = stored.points.shape
    device = next((each for each in devices if each.target.kind == "cpu"), None)
    is_swept = stored.metric.formula == EUCLIDEAN and stored.groups is None and not stored.box
    if not (device and is_swept and d >= FEWEST_SAVED_DIMENSIONS and n * d >= FEWEST_SAVED_VALUES):
        return stored
    snapshot = Snapshot(stored)
    measures = stored.metric.measures(snapshot.values)
    try:
        segments = [_coded(segment, device) for segment in snapshot.segments_from(measures)]
    except DeviceError:  # the points are saved whether or not a kernel can be built
        return stored
    return stored._replace(codes=SavedCodes(measures, segments))


def _coded(segment: Segment, device: Device) -> CodedSegment:
    n, d = segment.points.shape
    centre = scaled_centre(segment.points)
    variant = for_saved_codes().general(Shape(d, 1), device.target)
    device.programs.build([variant, variant.fitted(storage_of(segment.points), lambda dot: dot)])

    def encode(tiles: slice) -> Values:
        rows = slice(PLANE_TILE * tiles.start, PLANE_TILE * tiles.stop)
        resident = Resident(device, chosen(segment.points, rows))
        words = np.empty(plane_shape(len(resident.points), d), np.uint32)
        if len(words):
            run = Run(resident.fit(variant, centre[None]), resident)
            device.download(words, encoded(run, "high", centre=device.upload(centre), high=None))
        return words

    return CodedSegment(segment.fingerprint(), centre, RangeRows(plane_shape(n, d), encode))
