"""Turns points and queries into a filter's codes, on the device."""

import numpy as np

from codegen.families.codes import Coded
from knn.arrays import Floats
from knn.plan.quantiser import Quantiser
from knn.runtime.device import Buffer
from knn.search.launchers.run import Run, golden_stride
from knn.search.resident import Arguments

SUMMARY = np.dtype([("error", np.float32), ("clamped", np.float32), ("norm", np.uint32)])
PRODUCTS_PER_LAUNCH = 1 << 32  # of `encode`, for each core


def quantiser_arguments(run: Run[Coded], quantiser: Quantiser) -> Arguments:
    """Returns the arguments with which points and queries are quantised alike."""
    residual = np.float32(quantiser.residual * quantiser.scale)  # it follows the centre
    centre = run.device.upload(np.append(quantiser.centre, residual))
    return {"centre": centre, "scale": quantiser.scale, "shift": quantiser.shift}


def encode_points(run: Run[Coded]) -> Arguments:
    """Quantises the points, for every k, and notes how to quantise the queries alike."""
    device, n = run.device, run.n
    built = quantiser_arguments(run, run.resident.quantisers.get(run.variant.dot))
    # With strides of the golden section, the points up to any place are an even sample.
    built["rows"] = device.upload((np.arange(n) * golden_stride(n) % n).astype(np.int32))
    codes, summaries = device.zeros(run.size("point_codes")), run.empty("point_summaries")
    buffers: Arguments = {"vectors": run.points, "codes": codes, "summaries": summaries}
    encode(run, n, built | buffers, run.variant.point_panel)
    return built | {"point_codes": codes, "error": largest_error(run, summaries)}


def largest_error(run: Run[Coded], summaries: Buffer) -> float:
    """Finds the largest quantisation error of any point to which the bound applies."""
    run.device.download(found := np.empty(run.n, SUMMARY), summaries)
    return float(found["error"].max(initial=0, where=np.isfinite(found["error"])))


def encode_queries(run: Run[Coded], built: Arguments, queries: Floats) -> Arguments:
    device, variant, q = run.device, run.variant, len(queries)
    vectors, rows = device.upload(queries), device.upload(np.arange(q, dtype=np.int32))
    codes, summaries = device.zeros(run.size("query_codes", q=q)), run.empty("summaries", q=q)
    buffers: Arguments = {"vectors": vectors, "rows": rows, "codes": codes, "summaries": summaries}
    encode(run, q, built | buffers, variant.query_panel, are_queries=True)
    return {"query_codes": codes, "summaries": summaries, "queries": vectors, "order": rows}


def encode(
    run: Run[Coded],
    count: int,
    values: Arguments,
    group: int,
    *,
    are_queries: bool = False,
    function: str = "encode",
) -> None:
    """Quantises some vectors, as queries or as points, whichever they really are."""
    products = run.d * max(run.variant.components, 16)
    step = max(1, PRODUCTS_PER_LAUNCH * run.cores // products)
    are_floats = values["vectors"] is not run.points
    flags = {"are_queries": int(are_queries), "are_floats": int(are_floats)}
    for first in range(0, count, step):
        span = {"first": first, "last": min(first + step, count)}
        run.launch(function, **values, **span, **flags, group=group)
        run.device.wait()
