"""Converts an index to and from plain values and arrays, for pickles and saved indexes."""

import math
from typing import Any

import numpy as np

from codegen.shape import ceil_div
from knn.arrays import Values, aligned_empty, mapping_of
from knn.checks.arrays import as_points
from knn.checks.bits import MAX_BITS, Bits
from knn.checks.mapped import MappedFile
from knn.checks.rows import as_groups
from knn.errors import InputError
from knn.formats import pickles
from knn.formats.saved_table import table_fields, unscaled
from knn.metrics import metric_named
from knn.metrics.base import Metric
from knn.metrics.box import Box
from knn.packed import as_array, dtype_named
from knn.stored import CodedSegment, SavedCodes, Scale, Stored

FIRST_UNSCALED_VERSION = 4  # before it, a standardised table's points were stored on their scale


def as_state(stored: Stored) -> dict[str, Any]:
    """Returns the fields that a pickle holds."""
    fields = {"points": as_array(stored.points), "metric": stored.metric.name, "p": stored.metric.p}
    arrays = {"held": stored.held, "groups": stored.groups}
    return pickles.stamped(fields | arrays | details(stored))


def details(stored: Stored) -> dict[str, Any]:
    """Returns the fields that a saved index keeps as JSON."""
    lengths = stored.box and stored.box.lengths.tolist()
    box = lengths and [None if each == math.inf else each for each in lengths]
    bits = stored.bits and list(stored.bits)
    return table_fields(stored) | {"box": box, "bits": bits, "dtype": stored.dtype}


def from_state(state: dict[str, Any]) -> Stored:
    """Undoes `as_state`. Earlier formats have fewer fields."""
    fields, version = pickles.checked(state), state.get(pickles.STAMP, 1)
    return restored(fields, version, is_ours=mapping_of(state["points"]) is None)


def restored(
    state: dict[str, Any], version: int, *, is_ours: bool = False, may_map: bool = True
) -> Stored:
    """Checks the fields of a pickle or a saved index, whose versions mean the same."""
    metric, points = metric_named(state["metric"], state["p"]), state["points"]
    stored, (n, d) = Stored(points, metric, state.get("columns"), state.get("held")), points.shape
    try:
        if (table := state.get("table")) is not None:
            stored = stored._replace(table=(table := {**table}))
            if parts := table.pop("scale", None):
                stored = stored._replace(scale=Scale(*np.array(parts, np.float64).reshape(2, d)))
        if (dtype := state.get("dtype")) is not None:
            stored = stored._replace(dtype=dtype_named(dtype))
        if (groups := state.get("groups")) is not None:
            stored = stored._replace(groups=as_groups(groups, n, "points"))
        if lengths := state.get("box"):
            stored = stored._replace(box=Box([each or math.inf for each in lengths], d, metric))
        if metric.takes_bits:
            stored = stored._replace(bits=(bits := Bits(*state["bits"])))
            has_words = points.dtype == np.uint32 and ceil_div(bits.length, 32) == d
            if not has_words or bits.length > MAX_BITS:
                raise ValueError(bits)
        if "fingerprints" in state:
            stored = stored._replace(codes=_saved_codes(state, metric, may_map))
    except (TypeError, ValueError, KeyError) as error:
        raise InputError("the saved index is damaged") from error
    if stored.scale and version < FIRST_UNSCALED_VERSION:
        points = unscaled(as_points(points)[:], stored.scale)
    file = MappedFile.behind(points) if may_map else None
    if not metric.takes_bits:
        is_finite = stored.codes is not None  # or else they could not have been made
        points = as_points(
            points, None, stored.dtype, is_ours=is_ours, may_map=may_map, is_finite=is_finite
        )
        metric.check(points, "points")
    elif not may_map:
        points = points.copy()
    return stored._replace(points=points, file=file)


def _saved_codes(state: dict[str, Any], metric: Metric, may_map: bool) -> SavedCodes:
    """Gathers a saved index's codes. They are copied, unless they may stay in the file."""

    def kept(name: str, dtype: type) -> Values:
        array: Values = state[name].astype(dtype, casting="no", copy=False)
        if may_map:
            return array
        copy = aligned_empty(array.shape, dtype)
        copy[...] = array
        return copy

    measures, points = kept("measures", np.float64), state["points"]
    if measures.shape != (len(points), metric.measures(np.empty((0, 1))).shape[1]):
        raise ValueError(measures.shape)
    listed = enumerate(zip(state["fingerprints"], kept("centres", np.float32), strict=True))
    segments = [CodedSegment(*each, kept(f"codes {place}", np.uint32)) for place, each in listed]
    return SavedCodes(measures, segments)
