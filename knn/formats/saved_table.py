"""The part of a saved index that describes its table. docs/storage.md has its keys."""

from typing import Any

import numpy as np

from knn.arrays import Values, pieces
from knn.checks.digits import require_long_double
from knn.stored import Scale, Stored

TRIED_DIGITS = 14  # of a value that is recovered from its scaled form


def table_fields(stored: Stored) -> dict[str, Any]:
    """Returns the columns and the table to save: with the scale, and no trace of removed rows."""
    if stored.table is None:
        return {"columns": stored.columns, "table": None}
    columns, table = stored.columns, {**stored.table}
    table["scale"] = stored.scale and [part.tolist() for part in stored.scale]
    if stored.held is None:
        return {"columns": columns, "table": table}
    if table["ids"] is not None:  # rows that were added have none
        pairs = zip(table["ids"], stored.held.tolist(), strict=False)
        table["ids"] = [each if is_live else None for each, is_live in pairs]
    categories, titles = _live_categories(stored, table["coding"]["categories"])
    # With the live rows, the means would give a removed one away. knn-search computes them again.
    table["coding"] = table["coding"] | {"categories": categories, "means": None}
    return {"columns": columns and [titles.get(name, name) for name in columns], "table": table}


def _live_categories(
    stored: Stored, categories: dict[str, list[str]]
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Renames the categories that no live row has. Returns all, and the changed titles."""
    n, d = stored.points.shape
    is_used = np.zeros(d, bool)
    for piece in pieces(d, 0, n) if categories else ():
        is_used |= np.isclose(stored.points[piece], 1).any(axis=0)
    renamed, titles = {column: [*own] for column, own in categories.items()}, {}
    places = [(column, place) for column, own in categories.items() for place in range(len(own))]
    for (column, place), used in zip(places, is_used[d - len(places) :], strict=True):
        if not used:
            name = renamed[column][place] = f"(removed {place})"
            titles[f"{column}={categories[column][place]}"] = f"{column}={name}"
    return renamed, titles


def unscaled(points: Values, scale: Scale) -> Values:
    """Recovers the original values of standardised points. Formats 2 and 3 kept only the latter.

    Each is the first of these that the scale turns into what was kept: a short decimal, a double,
    and a long double. So a table's usual numbers come back exactly.
    """
    values = np.empty(points.shape, np.longdouble)
    for piece in pieces(points.shape[1], 0, len(points)):
        scaled = points[piece].astype(np.longdouble)
        precise = scaled * scale.spread + scale.mean
        doubles, sizes = precise.astype(np.float64), abs(points[piece]) * scale.spread
        with np.errstate(all="ignore"):
            unit = 10 ** (TRIED_DIGITS - np.ceil(np.log10(sizes + abs(scale.mean))))
            short = np.rint(doubles * unit) / unit + 0.0  # the sum turns -0 into 0
            is_short = scale.apply(short) == scaled
        is_double = np.isclose(scale.apply(doubles), scaled, 1e-14, 1e-14)
        if not is_double.all():
            require_long_double("points")
        values[piece] = np.select([is_short, is_double], [short, doubles], precise)
    return values
