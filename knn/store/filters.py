"""Turns a filter into a mask of rows. It runs on columns in memory, and never becomes SQL."""

import operator
from array import array
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from knn.arrays import Flags
from knn.errors import InputError
from knn.store.database import Database, State, checksum_of, decoded

JOINS = {"$and": operator.and_, "$or": operator.or_}
RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
OPERATORS = "$eq and $ne take a value, $in and $nin a list, and $gt, $gte, $lt and $lte a bound"
# Only values of one kind are compared: 1 equals 1.0, but neither True nor "1".
KINDS = {int: "number", float: "number", str: "text", bool: "boolean", type(None): "null"}
FEW_NUMBERS, RECORDS_AT_ONCE = 256, 2000
EXACT = 2**53  # float64 holds every whole number up to here


class Column:
    """One field's values in each row. Each item of a list counts as a value.

    Each distinct value has a posting list of its rows. That does not suit a price or a time, so
    once a few distinct numbers have come, the others go into an array with a place for each row.
    """

    def __init__(self, database: Database, field: str) -> None:
        self._database, self._field, self._issued = database, field, 0
        self._postings: dict[str, dict[Any, array[int]]] = {kind: {} for kind in KINDS.values()}
        self._numbers = np.empty(0)  # NaN for a row that has none here

    def update(self, state: State) -> None:
        """Reads the records that it has not seen. The index itself leaves out deleted ones."""
        checksum = 0
        for first in range(self._issued, state.issued, RECORDS_AT_ONCE):
            last = first + RECORDS_AT_ONCE - 1
            records = self._database.select("records", "number BETWEEN ? AND ?", first, last)
            checksum += checksum_of(records)
            for row, _, metadata in decoded(records):
                self._add(row, metadata.get(self._field, []))
        if self._issued == 0:  # so it has read them all
            state.verify(checksum)
        self._issued = state.issued

    def _add(self, row: int, value: Any) -> None:
        is_number = type(value) in (int, float) and abs(value) < EXACT
        if is_number and len(self._postings["number"]) >= FEW_NUMBERS:
            if row >= len(self._numbers):
                room = np.full(row + row // 8 + 1 - len(self._numbers), np.nan)
                self._numbers = np.append(self._numbers, room)
            self._numbers[row] = value
            return
        for each in value if isinstance(value, list) else [value]:
            if kind := KINDS.get(type(each)):
                self._postings[kind].setdefault(each, array("q")).append(row)

    def test(self, name: str, operand: Any) -> Flags:
        """Flags the rows for which the operator of that name holds."""
        values = {"$eq": [operand], "$ne": [operand], "$in": operand, "$nin": operand}.get(name)
        if name in RANGES and type(operand) in (int, float, str):
            compare, postings = RANGES[name], self._postings[KINDS[type(operand)]]
            lists = [rows for value, rows in postings.items() if compare(value, operand)]
            in_array = compare(self._numbers, _as_float(operand))
        elif isinstance(values, list) and all(type(each) in KINDS for each in values):
            lists = [self._postings[KINDS[type(each)]].get(each, array("q")) for each in values]
            in_array = np.isin(self._numbers, list(map(_as_float, values)))
        else:
            raise InputError(f"a filter cannot test {name!r} with {operand!r}: {OPERATORS}")
        flags = np.zeros(self._issued, bool)
        flags[: len(in_array)] = in_array[: self._issued]
        flags[np.frombuffer(b"".join(lists), np.int64)] = True
        return ~flags if name in ("$ne", "$nin") else flags


def matching(where: Any, column_of: Callable[[str], Column], state: State) -> Flags:
    """Flags the rows that pass a filter. Every part is evaluated, so that no mistake is missed."""
    if not isinstance(where, dict) or not where:
        raise InputError(f"each part of a filter must be a dict that is not empty, not {where!r}")
    masks = []
    for key, value in where.items():
        if not key.startswith("$"):
            (column := column_of(key)).update(state)
            tests = value if isinstance(value, dict) and value else {"$eq": value}
            masks += [column.test(name, operand) for name, operand in tests.items()]
        elif key in JOINS and isinstance(value, list) and value:
            masks.append(reduce(JOINS[key], (matching(each, column_of, state) for each in value)))
        else:
            raise InputError(f"a filter cannot have {key!r}: {value!r}; $and and $or join filters")
    return reduce(operator.and_, masks)


def _as_float(value: Any) -> float:
    """Returns a float that compares with the numbers in a column's array just as `value` does."""
    return float(min(max(value, -EXACT), EXACT)) if type(value) in (int, float) else np.nan
