"""A column of labels or categories: its distinct cells, and which of them each row has."""

import unicodedata
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import polars as pl

from knn.arrays import Labels
from knn.formats.labels import NUMBER
from knn.formats.tables.faults import Fault
from knn.formats.tables.table import Table, as_text
from knn.system import log

NO_CODE = -1  # of a missing cell


class CategoryReader:
    """Numbers the cells as they come. Those that match the pattern `missing` get NO_CODE."""

    def __init__(self, column: str, missing: str) -> None:
        self.column, self._missing = column, missing
        self._codes: dict[str, int] = {}
        self._kind: pl.DataType = pl.String()
        self.first_gap: Fault | None = None
        self.first_break: Fault | None = None  # a cell with a line break in it

    def __len__(self) -> int:
        return len(self._codes)

    def read(self, part: Table) -> Labels:
        self._kind = (cells := part.column(self.column)).dtype
        is_text = self._kind == pl.String
        cells = cells.fill_null("") if is_text else part.text(self.column, is_final=False)
        distinct, known = cells.unique(maintain_order=True), self._codes
        places = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
        distinct = distinct.str.strip_chars()
        gaps, breaks = (distinct.str.contains(p).to_numpy() for p in (self._missing, r"[\r\n]"))
        spelled = zip(distinct.to_list(), gaps.tolist(), strict=True)
        numbers = [NO_CODE if gap else known.setdefault(cell, len(known)) for cell, gap in spelled]
        if gaps.any() and not self.first_gap:
            self.first_gap = Fault(part.where(int(gaps[places].argmax())), self.column, None)
        if breaks.any() and not self.first_break:
            row = int(breaks[places].argmax())
            self.first_break = Fault(part.where(row), self.column, cells[row])
        return np.array(numbers, np.int32).take(places)

    def spellings(self) -> list[str]:
        """By code. Floats lose their point if all are whole."""
        if not self._kind.is_float():
            return list(self._codes)
        return as_text(pl.Series(list(self._codes), dtype=pl.String).cast(self._kind)).to_list()


def warn_of_look_alikes(file: str, spellings: Iterable[str], what: str) -> None:
    """Names the first two that a person would take for one, as Cat and cat, or 1 and 1.0."""
    seen: dict[object, str] = {}
    for spelling in spellings:
        folded = " ".join(unicodedata.normalize("NFKC", spelling).casefold().split())
        key = Decimal(folded) if NUMBER.fullmatch(folded) else folded.removesuffix(".")
        if (other := seen.setdefault(key, spelling)) != spelling:
            log.warning("%s: %r and %r count as different %s", file, other, spelling, what)
            return
