"""What a saved index records of its table, so that later queries are read in the same way."""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import polars as pl

from knn.errors import file_error
from knn.formats.dataset import Origin
from knn.stored import Stored
from knn.tables.coding import ColumnCoding


class Provenance(NamedTuple):
    """The rows and the columns of the table that an index was made from."""

    origin: Origin
    coding: ColumnCoding
    id_column: str | None = None

    @classmethod
    def of(cls, stored: Stored, path: str) -> "Provenance":
        """Reads it from a saved index. One that `Index.save` wrote has only plain columns."""
        (n, d), table = stored.points.shape, stored.table
        if not n:
            raise file_error(path, None, "the index has no points")
        if table is None:
            is_named = stored.columns is not None and len(set(stored.columns)) == d
            columns = list(stored.columns or ()) if is_named else list(map(str, range(d)))
            return cls(Origin.of(stored.held, None), ColumnCoding(columns, is_named, [columns], {}))
        try:
            ids = None if table["ids"] is None else pl.Series(table["ids"])
            if ids is not None:  # rows from `Index.add` have no id
                rows = n if stored.held is None else len(stored.held)
                ids = ids.extend_constant(None, max(rows - len(ids), 0))
            return cls(Origin.of(stored.held, ids), ColumnCoding(**table["coding"]), table["id"])
        except (TypeError, KeyError, ValueError) as error:
            raise file_error(path, None, "the saved index is damaged") from error

    def added_to(self, stored: Stored) -> Stored:
        kept, total, ids = self.origin
        held = None if kept is None else np.bincount(kept, minlength=total).astype(bool)
        listed = None if ids is None else ids.to_list()
        table = {"coding": asdict(self.coding), "id": self.id_column, "ids": listed}
        titles = self.coding.titles if self.coding.named else None
        return stored._replace(columns=titles, held=held, table=table)
