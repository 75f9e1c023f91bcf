"""An index as plain values and arrays, which a pickle holds and a saved index spells out."""

import math
from typing import Any

import numpy as np

from codegen.shape import ceil_div
from knn.arrays import mapping_of
from knn.errors import InputError
from knn.formats import pickles
from knn.formats.arrays import as_array, as_points
from knn.formats.bits import MAX_BITS, Bits
from knn.formats.rows import as_groups
from knn.formats.stored import Stored
from knn.metrics import metric_named
from knn.metrics.box import Box
from knn.standardise import Scale


def as_state(stored: Stored) -> dict[str, Any]:
    """What a pickle holds."""
    fields = {"points": as_array(stored.points), "metric": stored.metric.name, "p": stored.metric.p}
    more = {"columns": stored.columns, "held": stored.held, "table": table_with_scale(stored)}
    return pickles.stamped(fields | more | details(stored) | {"groups": stored.groups})


def details(stored: Stored) -> dict[str, Any]:
    """As JSON holds them."""
    box = stored.box and [
        None if each == math.inf else each for each in stored.box.lengths.tolist()
    ]
    return {"box": box, "bits": stored.bits and list(stored.bits)}


def from_state(state: dict[str, Any]) -> Stored:
    """It undoes `as_state`. Earlier formats have fewer fields."""
    return restored(pickles.checked(state), is_ours=mapping_of(state["points"]) is None)


def restored(state: dict[str, Any], *, is_ours: bool = False, may_map: bool = True) -> Stored:
    metric, points = metric_named(state["metric"], state["p"]), state["points"]
    if not metric.takes_bits:
        points = as_points(points, is_ours=is_ours, may_map=may_map)
        metric.check(points, "points")
    elif not may_map:
        points = points.copy()
    stored, (n, d) = Stored(points, metric, state.get("columns"), state.get("held")), points.shape
    try:
        if (table := state.get("table")) is not None:
            stored = stored._replace(table=(table := {**table}))
            if parts := table.pop("scale", None):
                stored = stored._replace(scale=Scale(*np.array(parts, np.float64).reshape(2, d)))
        if (groups := state.get("groups")) is not None:
            stored = stored._replace(groups=as_groups(groups, n, "points"))
        if lengths := state.get("box"):
            stored = stored._replace(box=Box([each or math.inf for each in lengths], d, metric))
        if metric.takes_bits:
            stored = stored._replace(bits=(bits := Bits(*state["bits"])))
            if (
                points.dtype != np.uint32
                or ceil_div(bits.length, 32) != d
                or bits.length > MAX_BITS
            ):
                raise ValueError(bits)
    except (TypeError, ValueError, KeyError) as error:
        raise InputError("the saved index is damaged") from error
    return stored


def table_with_scale(stored: Stored) -> dict[str, Any] | None:
    if stored.table is None:
        return None
    return stored.table | {"scale": stored.scale and [part.tolist() for part in stored.scale]}
