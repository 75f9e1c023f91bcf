"""Turns points and queries into a filter's codes, on the device."""

import numpy as np
from numpy.typing import NDArray

from codegen.families.codes import Coded
from codegen.shape import round_up
from knn.arrays import Floats, aligned_empty
from knn.plan.blas import one_thread
from knn.runtime.device import Buffer
from knn.search.launchers.run import Run, golden_stride
from knn.search.launchers.simd import in_panels
from knn.search.resident import Arguments

SUMMARY = np.dtype([("error", np.float32), ("clamped", np.float32), ("norm", np.uint32)])
PRODUCTS_PER_LAUNCH = 1 << 32  # of `encode`, for each core


def coding_arguments(run: Run[Coded]) -> Arguments:
    """How to code points and queries alike."""
    device, variant = run.device, run.variant
    coding = run.resident.codings.get(variant.dot, variant.components)
    basis = aligned_empty((0,), np.float32)
    if coding.basis is not None:
        basis = in_panels(coding.basis.T, 2 * variant.width)
        after = np.array([coding.residual * coding.scale], np.float32)
    else:
        columns = np.arange(run.d) if coding.columns is None else coding.columns
        after = np.append(len(columns), columns).astype(np.int32).view(np.float32)
    centre = np.append(coding.centre, after)
    buffers: Arguments = {"centre": device.upload(centre), "basis": device.upload(basis)}
    return buffers | {"scale": coding.scale, "shift": coding.shift}


def encode_points(run: Run[Coded]) -> Arguments:
    """The points' codes, which serve every k, and how to code the queries alike."""
    device, n, built = run.device, run.n, coding_arguments(run)
    # In strides of the golden section, every prefix is an even sample.
    built["rows"] = device.upload((np.arange(n) * golden_stride(n) % n).astype(np.int32))
    codes, summaries = device.zeros(run.size("point_codes")), run.empty("point_summaries")
    buffers: Arguments = {"vectors": run.resident.buffer, "codes": codes, "summaries": summaries}
    encode(run, n, built | buffers, run.variant.point_panel)
    built["sketches"] = _sketches(run, built, run.resident.buffer, n)
    return built | {"point_codes": codes, "error": largest_error(run, summaries)}


def largest_error(run: Run[Coded], summaries: Buffer) -> float:
    """That of any point to which the bound applies."""
    run.device.download(found := np.empty(run.n, SUMMARY), summaries)
    return float(found["error"].max(initial=0, where=np.isfinite(found["error"])))


def encode_queries(run: Run[Coded], built: Arguments, queries: Floats) -> Arguments:
    device, variant, q = run.device, run.variant, len(queries)
    order = np.arange(q, dtype=np.int32)
    if (basis := run.resident.codings.get(variant.dot, variant.components).basis) is not None:
        # A projection leaves many long rows to read, which like queries share in cache.
        with np.errstate(all="ignore"), one_thread():
            order = _by_likeness(queries @ basis[:, :16], variant.query_panel)
    vectors, rows = device.upload(queries), device.upload(order)
    codes, summaries = device.zeros(run.size("query_codes", q=q)), run.empty("summaries", q=q)
    buffers: Arguments = {"vectors": vectors, "rows": rows, "codes": codes, "summaries": summaries}
    encode(run, q, built | buffers, variant.query_panel, are_queries=True)
    coded: Arguments = {"query_codes": codes, "summaries": summaries}
    coded["query_sketches"] = _sketches(run, built, vectors, q, are_queries=True)
    return coded | {"queries": vectors, "order": rows}


def _sketches(
    run: Run[Coded], built: Arguments, vectors: Buffer, count: int, *, are_queries: bool = False
) -> Buffer | None:
    if not run.variant.sketched:
        return None
    sketches = run.empty("query_sketches" if are_queries else "sketches", q=count)
    buffers: Arguments = {"vectors": vectors, "centre": built["centre"], "sketches": sketches}
    run.launch("sketch", **buffers, last=count, are_queries=int(are_queries))
    return sketches


def encode(
    run: Run[Coded], count: int, values: Arguments, group: int, *, are_queries: bool = False
) -> None:
    products = run.d * max(run.variant.components, 16)
    step = max(1, PRODUCTS_PER_LAUNCH * run.cores // products)
    for first in range(0, count, step):
        span = {"first": first, "last": min(first + step, count)}
        run.launch("encode", **values, **span, group=group, are_queries=int(are_queries))
        run.device.wait()


def _by_likeness(features: Floats, group: int) -> NDArray[np.int32]:
    """An order in which each stretch of rows is split at the median of its widest column."""
    order = np.arange(len(features), dtype=np.int32)
    stretches = [order]
    while stretches:
        stretch = stretches.pop()
        if len(stretch) > 4 * group:
            rows, half = features[stretch], round_up(len(stretch) // 2, group)
            widest = np.ptp(rows[:: len(rows) // 64 + 1], axis=0).argmax()
            stretch[:] = stretch[rows[:, widest].argpartition(half)]
            stretches += [stretch[:half], stretch[half:]]
    return order
