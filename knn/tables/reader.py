"""Opens a table of any format, and gives its rows a part at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from knn.arrays import Longs
from knn.errors import file_error
from knn.formats.dataset import TableOptions
from knn.formats.input import Input, is_binary, lasting_path, open_input, other_format
from knn.formats.vectors import is_vectors, open_vectors
from knn.limits import MAX_COLUMNS
from knn.tables import workbook
from knn.tables.binary import Npy, Parquet, mapped_npy
from knn.tables.delimited import Lines, RowBlock, TextLayout, blocks
from knn.tables.header import Hints, find_layout
from knn.tables.spelling import USUALLY_MISSING, Missing, is_amount, is_number
from knn.tables.table import Names, Table, TableFaults

PART_BYTES = 4 << 20  # of the file
COLUMN_BYTES = 12 << 10  # in a part of a wide table, since each column costs Polars some time
LEAST_PART_BYTES, MOST_PART_BYTES = 64 << 10, 64 << 20
TOP_ROWS = 1000  # of a binary file; a text file's `top` is LEAST_PART_BYTES
PARQUET_PARTS = 48  # are decoded at once, unless the memory is capped
PARTS_IN_A_CAP = 48  # parsing a part takes many times its size in memory
ADVICE_BY_FORMAT = {
    "a saved index": "knn-search takes its name as POINTS",
    "a workbook": "save it as .xlsx without a password, or the sheet as CSV",
    "HDF5": "name one of its data sets, as in FILE.hdf5:train",
    "a file of vectors": "unpack it",
}
TOTAL = re.compile(
    r"(?i)(grand |sub ?)?(totals?|sums?|averages?|avg\.?|means?|median|σ|∑|summe|gesamt|mittelwert"
    r"|durchschnitt|totale|totaal|somme|moyenne|suma|promedio|razem|итого|合计|合計)\s?:?"
)
MARK_NAMES: dict[str | None, str] = {"point": ".", "comma": ","}

Role = Literal["points", "queries", "labels", "sentences"]  # what a file's rows are


class TableFile:
    """A table in a file, or on standard input for `-`. The format is detected from the content.

    `hints` has the names that its header should hold. What the user must resolve goes to `faults`.
    """

    layout: TextLayout | None = None  # of a text file
    is_typed = True  # whether the file holds numbers as such, and not as text
    total_lines: Sequence[int] = ()  # of the rows of totals, once all the parts have been read
    names: Names
    top: Table  # the first rows

    def __init__(
        self, path: str, options: TableOptions, role: Role, hints: Hints, faults: TableFaults
    ) -> None:
        self.options, self.faults = options, faults
        self._role, self.counts_empty_rows = role, role != "sentences"
        self.decimal_mark = MARK_NAMES.get(options.decimal)  # if it is known
        self.is_point_cloud = path.lower().endswith((".xyz", ".xyz.gz"))
        self.guesses_header = options.header is None and not self.is_point_cloud
        self.missing = Missing((), set())
        self.known_values: set[str] = set()  # the points' labels and categories, in lower case
        self._counts: dict[tuple[int, str], int] = {}  # of words like Total, by column
        if is_vectors(path):
            self.name, vectors = path, open_vectors(path)
            self._open_binary(Npy(lambda: vectors, path, self._part_bytes))
            return
        with open_input(path) as source:
            if is_workbook := source.head.startswith(b"PK\x03\x04"):
                source = workbook.sheet_as_text(source, options.sheet, role == "points")
                self.decimal_mark, options = ".", options._replace(encoding=None)
            is_npy = source.head.startswith(b"\x93NUMPY")
            is_parquet = source.head.startswith(b"PAR1") and b"\0" in source.head
            if not (is_npy or is_parquet):
                _require_text(source, options.encoding)
            self.name, path = source.name, lasting_path(source, self)
        if is_npy:
            load = partial(mapped_npy, path, self.name)
            self._open_binary(Npy(load, self.name, self._part_bytes))
        elif is_parquet:
            together = 1 if options.memory else PARQUET_PARTS
            self._open_binary(Parquet(path, self.name, self._part_bytes, together))
        else:
            self.is_typed = is_workbook
            self._lines = partial(Lines, path, source.encoding(options.encoding), self.name)
            self.missing = Missing(options.na or USUALLY_MISSING, self.faults.missing_spellings)
            self.open_text(hints._replace(present=options.header))

    def open_text(self, hints: Hints) -> None:
        """Finds a text file's separator and header, and reads its first rows."""
        is_labelled = self._role in ("points", "sentences") and self.options.label_column
        needs_names = is_labelled and not self.is_point_cloud
        hints = hints._replace(optional=not needs_names, missing=self.missing.spellings)
        layout = self.layout = find_layout(self._lines(), hints, self.faults)
        size = min(self._part_bytes(len(layout.titles)), LEAST_PART_BYTES)
        first = next((each for each in self._blocks(size) if len(each.lines)), None)
        first = first or next(self._blocks(size))
        places = (  # a column without a title must have a cell in the first rows
            (title, place)
            for place, title in enumerate(layout.titles)
            if title or first.frame.to_series(place).str.contains(r"\S").any()
        )
        self.names = Names(self.name, places, named=layout.named, is_text=True)
        self.top = Table(self.names, first.frame, first.lines)

    def parts(self) -> Iterator[Table]:
        """Yields all the rows from the start, in one or more parts."""
        return self._binary.parts() if self.layout is None else self._text_parts(self.layout)

    def whole(self) -> Table:
        """Reads all the rows at once."""
        parts = list(self.parts())
        frame, lines = pl.concat(p.frame for p in parts), np.concatenate([p.lines for p in parts])
        if self.layout:
            return self._table(frame, lines, lines[:0])
        return replace(self.top, frame=frame, lines=lines)

    def _text_parts(self, layout: TextLayout) -> Iterator[Table]:
        """Yields a text file's parts, without the empty rows and totals at its end.

        Such rows are held back until a row of data shows that they are not the end. Empty rows at
        the end are a spreadsheet's padding, but a single one there is still a query.
        """
        drops_totals = self._role in ("points", "queries") and not self.options.no_totals
        held, held_lines = self.top.frame.clear(), np.empty(0, np.int64)
        waiting = empty = held_lines
        for block in self._blocks() if self.options.memory else _read_ahead(self._blocks()):
            frame = pl.concat([held, block.frame]) if held.height else block.frame
            lines = np.concatenate([held_lines, block.lines])
            end = len(lines)
            while drops_totals and end and self._is_total(frame.row(end - 1)):
                end -= 1
            frame, held, (lines, held_lines) = frame[:end], frame[end:], np.split(lines, [end])
            if self.counts_empty_rows:  # in one column, a blank line is an empty row too
                empty = np.concatenate([empty, block.empty])
                blank = block.blank if len(layout.titles) == 1 else block.blank[:0]
                waiting = np.concatenate([waiting, block.empty, blank])
            last = lines.max(initial=0)
            yield self._table(frame, lines, waiting[waiting < last])
            waiting, empty = waiting[waiting > last], empty[empty > last]
        self.total_lines = held_lines.tolist()
        if self._role == "queries" and len(empty) == 1 and not held.height:
            yield self._table(held, held_lines, empty)

    def _is_total(self, row: Iterable[str | None]) -> bool:
        """Says whether a row's only words are names like Total, which its columns have just once.

        That is checked because `average` may be a grade, and `Total,70,oil` a company.
        """
        cells = {place: cell.strip() for place, cell in enumerate(row) if cell}
        words = {place: cell.lower() for place, cell in cells.items() if self._is_word(cell)}
        if not words or not all(map(TOTAL.fullmatch, words.values())):
            return False
        for place, word in words.items() - self._counts.keys():
            column = (block.frame[:, place].str.strip_chars() for block in self._blocks())
            counts = ((part.str.to_lowercase() == word).sum() for part in column)
            self._counts[place, word] = int(sum(counts))
        is_new = self.known_values.isdisjoint(words.values())
        return is_new and all(self._counts[each] == 1 for each in words.items())

    def _is_word(self, cell: str) -> bool:
        is_filler = cell in self.missing.spellings or cell in (workbook.NO_VALUE, "all", "All")
        has_letters = re.search(r"[^\W\d]|∑", cell) is not None
        return has_letters and not (is_filler or is_number(cell) or is_amount(cell))

    def _table(self, frame: pl.DataFrame, lines: Longs, empty: Longs) -> Table:
        """Makes a part of a text file, with a row of nulls for each of the `empty` lines."""
        part = Table(self.names, frame, lines)
        if len(empty):
            order = (lines := np.concatenate([lines, empty])).argsort()
            # In a single column, such a row is a missing value like any other.
            is_empty = (order >= frame.height) & (frame.width > 1)
            frame = pl.concat([frame, frame.clear(len(empty))])[order]
            part = Table(self.names, frame, lines[order], is_empty=is_empty)
        return workbook.with_formulas_noted(part) if self.is_typed else part

    def _blocks(self, size: int = 0) -> Iterator[RowBlock]:
        assert self.layout
        return blocks(self._lines(), self.layout, size or self._part_bytes(len(self.layout.titles)))

    def _open_binary(self, binary: Npy | Parquet) -> None:
        self._binary, self.names, self.top = binary, binary.names, next(binary.parts(TOP_ROWS))

    def _part_bytes(self, columns: int) -> int:
        if columns > MAX_COLUMNS:
            raise file_error(self.name, None, f"there are more than {MAX_COLUMNS:,} columns")
        most = self.options.memory // PARTS_IN_A_CAP if self.options.memory else MOST_PART_BYTES
        wanted = max(COLUMN_BYTES * columns, PART_BYTES)
        return max(LEAST_PART_BYTES, min(wanted, MOST_PART_BYTES, most))


def _require_text(source: Input, encoding: str | None) -> None:
    if kind := other_format(source):
        cure = "unpack it" if "packed" in kind else ADVICE_BY_FORMAT.get(kind, "save it as CSV")
        raise file_error(source.name, None, f"this file is {kind}: {cure}")
    if is_binary(source, encoding):
        cure = "if it holds vectors, end its name in their format, such as .fbin or .fvecs"
        raise file_error(source.name, None, f"this file is binary, in an unknown layout: {cure}")


def _read_ahead(blocks: Iterator[RowBlock]) -> Iterator[RowBlock]:
    """Yields the blocks, while another thread parses the next one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(lambda: next(blocks, None))
        while (block := coming.result()) is not None:
            coming = thread.submit(lambda: next(blocks, None))
            yield block
