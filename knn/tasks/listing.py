"""Writes results with Polars: labels that are text, lists of neighbours, and shares of votes."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knn.arrays import Distances, Doubles, Integers, Longs, pieces
from knn.errors import InputError
from knn.tasks.search import Found, Search
from knn.tasks.vote import tally, vote

FORMULA = r"(?s)^[-+=@＝＋－＠]."  # what a spreadsheet would run; a sign alone is harmless
NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?$"
NEEDS_QUOTES = r'[",;\t\r\n]'  # whichever separator the reader expects
LINES_AT_ONCE = 1 << 18
MOST_CLASSES = 10_000  # each is a column of the shares

Columns = Mapping[str, NDArray[Any]]


def cells(texts: pl.Series) -> pl.Series:
    """Turns text into CSV cells that no spreadsheet runs as formulas."""
    if texts.dtype != pl.String:
        return texts
    is_formula = texts.str.contains(FORMULA) & ~texts.str.contains(NUMBER)
    texts = ("'" + texts).zip_with(is_formula, texts)
    quoted = '"' + texts.str.replace_all('"', '""', literal=True) + '"'
    return quoted.zip_with(texts.str.contains(NEEDS_QUOTES), texts)


def spelled_lines(path: str, classes: Sequence[str]) -> Callable[[Integers], bytes]:
    """Returns a function that writes one label per line, escaped if the file is CSV or TSV."""
    if path.lower().endswith((".csv", ".tsv")):
        classes = cells(pl.Series(classes, dtype=pl.String)).to_list()
    lines = np.array([f"{label}\n".encode() for label in classes], object)
    return lambda labels: b"".join(lines.take(labels).tolist())


class ResultTable:
    """Formats columns of results as CSV, TSV or Parquet, as the file's name asks.

    `texts` maps a column's name to the text that its numbers stand for. The texts for `label`
    replace that column. Those for `row_id` make a new last column, from the numbers in `row`.
    """

    def __init__(
        self, path: str, empty: Columns, texts: Mapping[str, pl.Series | Sequence[str] | None]
    ) -> None:
        self.is_parquet = path.lower().endswith((".parquet", ".pq"))
        self._separator = "\t" if path.lower().endswith(".tsv") else ","
        given = {name: pl.Series(text) for name, text in texts.items() if text is not None}
        self._texts = {
            name: text if self.is_parquet else cells(text) for name, text in given.items()
        }
        self._frames = [self._frame(empty)]  # kept for Parquet, which is written at the end

    def header(self) -> bytes:
        titles = self._separator.join(cells(pl.Series(self._frames[0].columns)))
        return b"" if self.is_parquet else f"{titles}\n".encode()

    def lines(self, columns: Columns) -> Iterator[bytes]:
        if self.is_parquet:
            self._frames.append(self._frame(columns))
            return
        for rows in self._frame(columns).iter_slices(LINES_AT_ONCE):
            text = io.BytesIO()
            rows.write_csv(
                text, include_header=False, separator=self._separator, quote_style="never"
            )
            yield text.getvalue()

    def end(self) -> bytes:
        content = io.BytesIO()
        if self.is_parquet:
            pl.concat(self._frames).write_parquet(content)
        return content.getvalue()

    def _frame(self, columns: Columns) -> pl.DataFrame:
        frame = pl.DataFrame(dict(columns))
        return frame.with_columns(
            text.gather(frame[name.removesuffix("_id")]).alias(name)
            for name, text in self._texts.items()
        )


class Listing(ResultTable):
    """A table with a line for each neighbour, and the row numbers of the user's files."""

    def __init__(self, path: str, search: Search, *, with_labels: bool) -> None:
        dataset = self._dataset = search.dataset
        self._method, self._with_labels = search.method, with_labels
        none = np.empty(0, np.int32)
        ids = {"query_id": dataset.of_queries.ids, "row_id": dataset.of_points.ids}
        empty = self.columns(0, np.empty(0, np.int64), none, np.empty(0), none)
        super().__init__(path, empty, {"label": dataset.classes, **ids})

    def of(self, found: Found) -> Iterator[bytes]:
        """Yields the lines for some queries, a few at a time. An empty place gets no line."""
        first, (distances, rows), labels = found
        step = max(1, LINES_AT_ONCE // rows.shape[1])
        for start in range(0, len(rows), step):
            is_taken = rows[part := slice(start, start + step)] >= 0
            lists = rows[part][is_taken], distances[part][is_taken], labels[part][is_taken]
            yield from self.lines(self.columns(first + start, is_taken.sum(axis=1), *lists))

    def columns(
        self, first: int, counts: Longs, rows: Integers, distances: Distances, labels: Any = None
    ) -> Columns:
        """Lays out neighbours that lie end to end. Query `first + i` has `counts[i]` of them."""
        dataset = self._dataset
        queries = dataset.of_queries.rows(np.arange(first, first + len(counts)))
        columns: dict[str, NDArray[Any]] = {
            "query": queries.repeat(counts),
            "rank": np.arange(1, len(rows) + 1) - (counts.cumsum() - counts).repeat(counts),
            "row": dataset.of_points.rows(rows).astype(np.int64),
            "distance": self._method.written_distances(distances),
        }
        if self._with_labels:
            columns["label"] = dataset.values(labels) if self._method.regress else labels
        return columns


class Shares(ResultTable):
    """What `--probabilities` writes: each query's label, and each class's share of its vote."""

    def __init__(self, path: str, search: Search) -> None:
        dataset, self._method = search.dataset, search.method
        self._origin, self._used = dataset.of_queries, np.unique(search.labels)
        if len(self._used) > MOST_CLASSES:
            raise InputError(f"--probabilities takes at most {MOST_CLASSES:,} classes")
        self._titles: list[str] = []
        taken = {"query", "label", "query_id"}
        for label in self._used.tolist():
            title = dataset.classes[label] if dataset.classes else str(label)
            while title in taken:
                title += "_"
            self._titles.append(title)
            taken.add(title)
        empty = self._columns(0, np.empty(0, np.int32), np.empty((0, len(self._used))))
        super().__init__(path, empty, {"label": dataset.classes, "query_id": self._origin.ids})

    def of(self, found: Found) -> Iterator[bytes]:
        """Yields the lines for some queries, a few at a time."""
        labels, weights = found.labels, found.weights(self._method)
        winners = vote(labels, weights)
        for piece in pieces(max(len(self._used) // 16, 1), 0, len(labels)):
            places = self._used.searchsorted(labels[piece])
            votes = tally(places, len(self._used), None if weights is None else weights[piece])
            shares = votes / votes.sum(axis=1, keepdims=True)
            yield from self.lines(self._columns(found.first + piece.start, winners[piece], shares))

    def _columns(self, first: int, winners: Integers, shares: Doubles) -> Columns:
        queries = self._origin.rows(np.arange(first, first + len(winners)))
        own = {"query": queries, "label": winners.astype(np.int32)}
        if self._origin.ids is not None:  # reserves the column, which ResultTable fills with ids
            own = {"query": queries, "query_id": queries, **own}
        return own | dict(zip(self._titles, shares.T, strict=True))
