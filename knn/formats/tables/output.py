"""Results that carry users' own text: their labels and ids."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from knn.arrays import Floats, Integers
from knn.formats.labels import NUMBER

FORMULA = re.compile(r"[-+=@＝＋－＠].", re.DOTALL)  # a sign alone is text already
NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # whichever separator the reader expects
LINES_AT_ONCE = 1 << 18

Texts = Sequence[str] | None


def cell(text: str) -> str:
    """Text as a CSV cell that no spreadsheet runs as a formula."""
    if FORMULA.match(text) and not NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


def spelled_lines(path: str, classes: Sequence[str]) -> Callable[[Integers], bytes]:
    """Writes a label per line: as spelled, or as a cell if the file is named for a spreadsheet."""
    spelled = map(cell, classes) if path.lower().endswith((".csv", ".tsv")) else classes
    lines = np.array([f"{label}\n".encode() for label in spelled], object)
    return lambda labels: b"".join(lines.take(labels).tolist())


class NeighbourTable:
    """A CSV with a line for each neighbour of each query. Without `classes`, labels are numbers."""

    def __init__(self, classes: Texts, query_ids: Texts, point_ids: Texts) -> None:
        texts = {"label": classes, "query_id": query_ids, "row_id": point_ids}
        self._texts = {
            name: pl.Series(list(map(cell, text)), dtype=pl.String)
            for name, text in texts.items()
            if text is not None
        }
        names = dict.fromkeys(["query", "rank", "row", "distance", "label", *self._texts])
        self.header = ",".join(names).encode() + b"\n"

    def lines(
        self, first: int, rows: Integers, distances: Floats, labels: Integers
    ) -> Iterator[bytes]:
        """Those of the queries from number `first` on."""
        for begin in range(0, rows.size, LINES_AT_ONCE):
            places = np.arange(begin, min(begin + LINES_AT_ONCE, rows.size))
            query, rank = at = np.divmod(places, rows.shape[1])
            columns = {"query": first + query, "rank": rank + 1, "row": rows[at]}
            frame = pl.DataFrame({**columns, "distance": distances[at], "label": labels[at]})
            for name, text in self._texts.items():
                frame = frame.with_columns(text.gather(frame[name.removesuffix("_id")]).alias(name))
            yield frame.write_csv(include_header=False, quote_style="never").encode()
