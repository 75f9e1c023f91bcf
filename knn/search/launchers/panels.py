"""Lays points and queries out in panels of floats, on the device."""

import numpy as np

from codegen.families.panels import Panelled
from codegen.shape import round_up
from knn.arrays import Floats, sample_rows
from knn.search.launchers.run import Run, golden_stride
from knn.search.resident import Arguments

CENTRE_POINTS = 255


def arrange_points(run: Run[Panelled]) -> Arguments:
    variant, centre = run.variant, {}
    if variant.centred:  # any centre is correct, and outliers leave the medians alone
        sample = run.resident.points[sample_rows(run.n, CENTRE_POINTS)]
        centre["centre"] = run.device.upload(np.sort(sample, axis=0)[len(sample) // 2].copy())
    panels, width = run.empty("point_panels"), variant.point_panel
    run.launch(
        "arrange", **centre, rows=run.points, are_floats=0, count=run.n,
        places=round_up(run.n, width), width=width, panels=panels,
        stride=golden_stride(run.n) if variant.scattered else 1,
    )  # fmt: skip
    return {**centre, "point_panels": panels}


def arrange_queries(run: Run[Panelled], built: Arguments, queries: Floats) -> Arguments:
    q, width = len(queries), run.variant.query_panel
    rows, panels = run.device.upload(queries), run.empty("query_panels", q=q)
    run.launch(
        "arrange", **built, rows=rows, are_floats=1, count=q, places=round_up(q, width),
        stride=1, width=width, panels=panels,
    )  # fmt: skip
    return {"queries": rows, "query_panels": panels}
