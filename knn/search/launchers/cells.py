"""Clusters the points' codes into cells, and launches searches of them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from codegen.families import cells as family
from codegen.families.cells import BLOCKS_PER_CORE, CELL_SHIFT, SHELLS, Cells
from codegen.shape import ceil_div, clamp
from knn.arrays import Floats, Keys, Longs, aligned_empty, converted, sample_rows
from knn.plan.blas import one_thread
from knn.runtime.device import Buffer
from knn.search.launchers import codes
from knn.search.launchers.filter import Attempt, launched, until_right
from knn.search.launchers.run import Run
from knn.search.resident import Arguments

SAMPLE_PER_CELL = 20  # points from which the centres are found
K_MEANS_ROUNDS = 2  # on that sample
ROW_BITS = (1 << family.RADIUS_SHIFT) - 1


class Rows(NamedTuple):
    """Vectors that are coded as queries, each in a row of its own."""

    size: int
    codes: Buffer
    summaries: Buffer


def search(run: Run[Cells], queries: Floats) -> Keys:
    return until_right(run, queries, attempt)


def attempt(run: Run[Cells], queries: Floats, *, guess: bool) -> Attempt:
    device, variant, q = run.device, run.variant, len(queries)
    built = _with_cells(run, variant.cells(run.n, q))
    asked = _coded(run, built, source := device.upload(queries), q)
    order, cells = _places(run, built, asked), int(built["cells"])  # type: ignore[arg-type]

    most = min(variant.most_queries, family.PAIRS_IN_A_BLOCK // cells)
    per_block = clamp(ceil_div(q, BLOCKS_PER_CORE * run.cores), 1, most)
    items = min(run.cores, ceil_div(q, per_block))
    counts = {"queries_at_once": items * per_block, "pairs": items * per_block * cells}
    values = built | {name: run.empty(name, **counts) for name in ("scratch", "bounds", "visits")}
    values |= {"queries": source, "query_codes": asked.codes, "summaries": asked.summaries}
    values |= {"order": device.upload(order), "work_items": items, "per_block": per_block}
    return launched(run, values | {"guess": int(guess)}, q, BLOCKS_PER_CORE * per_block * run.cores)


def _with_cells(run: Run[Cells], cells: int) -> Arguments:
    """Returns the layout, and rebuilds one that has too few cells for this many queries."""
    build = partial(_build, cells=cells)
    if 2 * int(run.layout(build)["cells"]) <= cells:  # type: ignore[arg-type]
        run.resident.drop(run.variant.recipe.layout)
    return run.layout(build)


def _build(run: Run[Cells], cells: int) -> Arguments:
    device, quantiser = run.device, run.resident.quantisers.get(run.variant.dot)
    built = codes.quantiser_arguments(run, quantiser) | {"cells": cells}
    built |= _centres(run, built, cells)
    points = _coded(run, built, run.points, run.n)
    places = _places(run, built, points)
    built["rows"] = device.upload((places & ROW_BITS).astype(np.int32))
    built["point_codes"] = run.empty("point_codes")
    run.launch("arrange", **built, row_codes=points.codes)

    starts = places.searchsorted(np.arange(cells + 1) << CELL_SHIFT)
    ends = starts[:-1, None] + np.diff(starts)[:, None] * np.arange(1, SHELLS + 1) // SHELLS
    lasts = places.take(np.maximum(ends - 1, starts[:-1, None]), mode="clip") % (1 << CELL_SHIFT)
    edges = (lasts >> family.RADIUS_SHIFT << family.RADIUS_DROPPED_BITS).astype(np.int32)
    built["shells"] = device.upload(converted(edges.view(np.float32), np.asarray))
    built["starts"] = device.upload(starts.astype(np.int32))
    built["is_bounded"] = int(run.d <= family.LONGEST_EXACT_ROW)
    return built | {"error": codes.largest_error(run, points.summaries)}


def _centres(run: Run[Cells], built: Arguments, cells: int) -> Arguments:
    """Finds the centres' codes, and 1 over each distance between two. Poor ones only cost time."""
    device, width = run.device, run.variant.point_panel
    sample = run.resident.points[sample_rows(run.n, SAMPLE_PER_CELL * cells)]
    coded = _coded(run, built, device.upload(sample), len(sample))
    centres = sample[np.arange(cells) * len(sample) // cells]
    words = aligned_empty((cells // width, run.variant.words + 1, width), np.int32)
    found: Arguments = {"centre_codes": (buffer := device.output(words))}
    values = built | {"codes": buffer, "summaries": run.empty("summaries", q=cells)}
    values["rows"] = device.upload(np.arange(cells, dtype=np.int32))
    for rounds_left in reversed(range(K_MEANS_ROUNDS + 1)):
        codes.encode(run, cells, values | {"vectors": device.upload(centres)}, width)
        if rounds_left:
            places = _places(run, built | found, coded)
            homes, firsts, sizes = np.unique(
                places >> CELL_SHIFT, return_index=True, return_counts=True
            )
            with np.errstate(all="ignore"):
                means = np.add.reduceat(sample[places & ROW_BITS], firsts) / sizes[:, None]
            centres[homes] = np.nan_to_num(means.astype(np.float32))

    device.download(words, buffer)
    packed = words[:, 1:].transpose(0, 2, 1).reshape(cells, -1).copy()
    rows = packed.view(np.int8).astype(np.float64)
    with one_thread():
        products = rows @ rows.T  # whole numbers, and exact
    gaps = np.sqrt(products.diagonal()[:, None] + products.diagonal() - 2 * products)
    closeness = converted(gaps, lambda some: (some > 0) * (1 - 2.0**-20) / np.maximum(some, 1))
    return found | {"closeness": device.upload(closeness)}


def _coded(run: Run[Cells], built: Arguments, vectors: Buffer, size: int) -> Rows:
    rows = Rows(size, run.empty("query_codes", q=size), run.empty("summaries", q=size))
    values = built | {"vectors": vectors, "codes": rows.codes, "summaries": rows.summaries}
    values["rows"] = run.device.upload(np.arange(size, dtype=np.int32))
    codes.encode(run, size, values, 1, are_queries=True)
    return rows


def _places(run: Run[Cells], built: Arguments, rows: Rows) -> Longs:
    """Sorts the vectors by cell, and then by their distance to its centre."""
    places = aligned_empty((rows.size,), np.int64)
    values = built | {"places": (result := run.device.output(places)), "summaries": rows.summaries}
    step = max(1, 16 * run.longest_launch // (run.d * family.MOST_CELLS))
    for first in range(0, rows.size, step):
        run.launch(
            "assign", **values, row_codes=rows.codes, first=first, last=min(first + step, rows.size)
        )
        run.device.wait()
    run.device.download(places, result)
    places.sort()
    return places
