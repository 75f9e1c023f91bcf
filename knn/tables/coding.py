"""Turns a table's cells into coordinates: categories become one-hot, and gaps get means.

A saved index keeps the coding, so that later queries are read in the same way.
"""

import re
import unicodedata
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import polars as pl

from knn.arrays import Choice, Longs, RangeRows, RowSource, Values, pieces
from knn.errors import file_error
from knn.formats.dataset import Origin
from knn.formats.input import refusing
from knn.formats.labels import same_look, same_value
from knn.limits import MAX_CATEGORIES
from knn.stored import Stored
from knn.system import log
from knn.tables.cells import NO_CODE, TableCells, distinct
from knn.tables.table import counted, option

UNSEEN = -2  # stands for a category that the training table lacks


@dataclass(frozen=True)
class ColumnCoding:
    """How rows become coordinates. The numbers come first, then each column's categories."""

    columns: list[str]
    named: bool  # whether the training table has a header
    orders: list[list[str]]  # for a table without a header: a list of names for each width
    categories: dict[str, list[str]]
    id_column: str | None = None
    means: list[float] | None = None  # of each coordinate
    units: dict[str, str] = field(default_factory=dict)  # of the numeric columns, where known

    @property
    def numeric(self) -> list[str]:
        return [column for column in self.columns if column not in self.categories]

    @property
    def titles(self) -> list[str]:
        """Gives each coordinate a name."""
        pairs = (f"{column}={each}" for column, all_ in self.categories.items() for each in all_)
        return [*self.numeric, *pairs]

    def learnt(self, cells: TableCells, kept: Longs | None) -> "ColumnCoding":
        """Returns a copy with the units, and the categories of the training rows that are kept."""
        categories = {}
        for column, reader in cells.categories.items():
            spellings = reader.spellings()
            is_used = np.zeros(len(spellings) + 1, bool)
            for piece in pieces(1, 0, cells.n if kept is None else len(kept)):
                is_used[cells.codes[column][piece if kept is None else kept[piece]]] = True
            used = [_key(spellings[j]) for j in np.flatnonzero(is_used[:-1])]
            categories[column] = sorted(distinct(used, cells.file, f"categories of {column!r}")[0])
            if len(spellings) > MAX_CATEGORIES:
                cause = f"column {column!r} has {len(spellings):,} categories"
                cause += f", and {MAX_CATEGORIES:,} is the most (--id or --ignore leaves it out)"
                cells.file.faults.add(f"{cells.file.name}: {cause}", option("--ignore", column))
        units = {column: cells.units[column] for column in self.numeric if column in cells.units}
        return replace(self, categories=categories, units=units)

    def with_means(self, points: RowSource) -> "ColumnCoding":
        """Adds each coordinate's mean over the values that are not NaN, or 0 where there are none.

        A constant column gets exactly its value, since standardising would magnify any error.
        """
        totals, counts = np.zeros((2, points.shape[1]))
        low, high = np.full((2, points.shape[1]), np.nan)
        for piece in pieces(points.shape[1], 0, len(points)):
            values = points[piece].astype(np.float64, copy=False)
            totals += np.nansum(values, axis=0)
            counts += len(values) - np.isnan(values).sum(axis=0)
            low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        means = np.fmax(low, np.fmin(high, totals / np.maximum(counts, 1)))
        return replace(self, means=means.tolist())

    def added_to(self, stored: Stored, origin: Origin) -> Stored:
        """Adds what an index records of its table: this coding, and the rows' numbers and ids."""
        kept, total, ids = origin
        held = None if kept is None else np.bincount(kept, minlength=total).astype(bool)
        coding = asdict(self if self.means else self.with_means(stored.points))
        listed = None if ids is None else ids.to_list()
        table = {"coding": coding, "id": coding.pop("id_column"), "ids": listed}
        return stored._replace(columns=self.titles if self.named else None, held=held, table=table)

    def coordinates(self, cells: TableCells, kept: Longs | None) -> RowSource:
        """Turns the kept rows into coordinates. A missing one gets the mean, if that is known."""
        if kept is None and not self.categories and not cells.has_gaps:
            return cells.numbers
        places = {column: self._places(cells, column) for column in self.categories}
        means = np.array(self.means) if self.means and cells.has_gaps else None
        dtype = np.promote_types(cells.numbers[:0].dtype, np.float32 if means is None else float)
        n, d = cells.n if kept is None else len(kept), len(self.titles)

        def read(place: slice) -> Values:
            rows: Choice = place if kept is None else kept[place]
            values, first = np.zeros((place.stop - place.start, d), dtype), cells.numbers.shape[1]
            values[:, :first] = cells.numbers[rows]
            for column, categories in self.categories.items():
                own = places[column][cells.codes[column][rows]]
                values[own >= 0, first + own[own >= 0]] = 1
                values[own == NO_CODE, first : first + len(categories)] = np.nan
                first += len(categories)
            if means is not None:
                np.copyto(values, means, where=np.isnan(values))
            return values

        return RangeRows((n, d), read)

    def warn_of_unseen(self, cells: TableCells) -> None:
        for column, reader in cells.categories.items():
            is_unseen = self._places(cells, column) == UNSEEN
            if is_unseen.any():
                codes, example = cells.codes[column], reader.spellings()[is_unseen.argmax()][:40]
                count = sum(int(is_unseen[codes[piece]].sum()) for piece in pieces(1, 0, cells.n))
                log.warning(
                    "%s: in %s, column %r has a value that the points lack, such as %r;"
                    " it gets 0 for every category",
                    cells.file.name, counted(count, "row"), reader.column, example,
                )  # fmt: skip

    def _places(self, cells: TableCells, column: str) -> Longs:
        """Maps each code of a column to its category's index. The last entry is for NO_CODE."""
        keys = list(map(_key, cells.categories[column].spellings()))
        found = [UNSEEN] * len(keys)
        loosest = same_value if cells.file.options.look_alikes == "keep" else same_look
        for meaning in (loosest, same_value, str):  # a closer match replaces a looser one
            places = {meaning(each): place for place, each in enumerate(self.categories[column])}
            found = [places.get(meaning(key), old) for key, old in zip(keys, found, strict=True)]
        return np.array([*found, NO_CODE])


def saved_coding(stored: Stored, path: str) -> tuple[ColumnCoding, Origin]:
    """Reads what `added_to` recorded. An index that `Index.save` wrote has only plain columns."""
    (n, d), table = stored.points.shape, stored.table
    if not n:
        raise file_error(path, None, "the index has no points")
    if table is None:
        is_named = stored.columns is not None and len(set(stored.columns)) == d
        columns = list(stored.columns or ()) if is_named else list(map(str, range(d)))
        return ColumnCoding(columns, is_named, [columns], {}), Origin.of(stored.held, None)
    with refusing(path, "the saved index is damaged", TypeError, KeyError, ValueError):
        ids = None if table["ids"] is None else pl.Series(table["ids"])
        if ids is not None:  # rows from `Index.add` have no id
            rows = n if stored.held is None else len(stored.held)
            ids = ids.extend_constant(None, max(rows - len(ids), 0))
        return ColumnCoding(**table["coding"], id_column=table["id"]), Origin.of(stored.held, ids)


def _key(spelling: str) -> str:
    """Picks one spelling where programs differ: pandas writes 3 as 3.0 in a column with gaps."""
    if spelling.lower() in ("true", "false"):
        return spelling.lower()
    return re.sub(r"^(-?[0-9]+)[.,]0$", r"\1", unicodedata.normalize("NFC", spelling))
