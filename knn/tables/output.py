"""Writes results that carry users' own text: their labels and ids."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knn.arrays import Integers

FORMULA = r"(?s)^[-+=@＝＋－＠]."  # what a spreadsheet would run; a sign alone is harmless
NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?$"
NEEDS_QUOTES = r'[",;\t\r\n]'  # whichever separator the reader expects
LINES_AT_ONCE = 1 << 18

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
