"""Results that carry users' own text: their labels and ids."""

import re
from collections.abc import Sequence

import numpy as np

from knn.arrays import Floats, Integers
from knn.formats.output import Output
from knn.formats.tables import require_polars
from knn.labels import NUMBER

FORMULA = re.compile(r"[-+=@＝＋－＠].", re.DOTALL)  # a sign alone is text already
NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # whichever separator the reader expects
LINES_AT_ONCE = 1 << 18


def cell(text: str) -> str:
    """Text as a CSV cell that no spreadsheet runs as a formula."""
    if FORMULA.match(text) and not NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


class LabelWriter:
    """A label per line: as spelled, or as a cell where the file is named for a spreadsheet."""

    def __init__(self, output: Output, path: str, classes: Sequence[str]) -> None:
        spelled = map(cell, classes) if path.lower().endswith((".csv", ".tsv")) else classes
        self._output = output
        self._lines = np.array([f"{label}\n".encode() for label in spelled], object)

    def write(self, codes: Integers) -> None:
        self._output.write(b"".join(self._lines.take(codes).tolist()))


class NeighbourWriter:
    """A CSV with a line for each neighbour of each query."""

    def __init__(
        self,
        output: Output,
        classes: Sequence[str],
        codes: Integers,
        query_ids: Sequence[str] | None,
        point_ids: Sequence[str] | None,
    ) -> None:
        require_polars()
        import polars as pl

        def cells(texts: Sequence[str]) -> pl.Series:
            return pl.Series(list(map(cell, texts)), dtype=pl.String)

        self._output = output
        self._texts = {"label": ("row", cells(classes).gather(codes))}
        for name, key, ids in (("query_id", "query", query_ids), ("row_id", "row", point_ids)):
            if ids is not None:
                self._texts[name] = key, cells(ids)
        output.write(",".join(["query,rank,row,distance", *self._texts]).encode() + b"\n")

    def write(self, first_query: int, rows: Integers, distances: Floats) -> None:
        import polars as pl

        for begin in range(0, rows.size, LINES_AT_ONCE):
            query, rank = np.divmod(
                np.arange(begin, min(begin + LINES_AT_ONCE, rows.size)), rows.shape[1]
            )
            frame = pl.DataFrame(
                {
                    "query": first_query + query,
                    "rank": rank + 1,
                    "row": rows[query, rank],
                    "distance": distances[query, rank],
                }
            )
            texts = {name: text.gather(frame[key]) for name, (key, text) in self._texts.items()}
            lines = frame.with_columns(**texts).write_csv(include_header=False, quote_style="never")
            self._output.write(lines.encode())
