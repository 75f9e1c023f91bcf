"""What is wrong with tables' columns, gathered so that one refusal names all of it."""

from typing import NamedTuple

from knn.errors import InputError

COLUMNS_SHOWN = 50  # for each cause


class Fault(NamedTuple):
    """The first cell of a column that cannot be used."""

    where: str
    column: str
    cell: str | None  # None if it is missing


class Faults:
    def __init__(self) -> None:
        self._found: dict[tuple[str, str], dict[str, Fault]] = {}  # by file and cause, and column
        self._others: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._found or self._others)

    def add(self, file: str, fault: Fault, cause: str) -> None:
        """`cause` follows the cell in a sentence, or is the remedy where the cell is missing."""
        self._found.setdefault((file, cause), {}).setdefault(fault.column, fault)

    def add_other(self, file: str, cause: str) -> None:
        if (sentence := f"{file}: {cause}") not in self._others:
            self._others.append(sentence)

    def check(self) -> None:
        if self:
            found = (_sentence(*key, [*each.values()]) for key, each in self._found.items())
            raise InputError("; ".join([*found, *self._others]))


def _sentence(file: str, cause: str, faults: list[Fault]) -> str:
    first, *others = faults
    if first.cell is None:
        sentence = f"{first.where}: column {first.column!r} has no value"
    else:
        sentence = f"{first.where}: column {first.column!r} holds {first.cell[:40]!r}"

    def named(fault: Fault) -> str:
        place = fault.where.removeprefix(f"{file}:")
        place = f" at line {place}" if place.isdigit() else f" at{place}"
        return f"{fault.column!r}{place * (fault.where != first.where)}"

    more = f" and {len(others) - COLUMNS_SHOWN:,} more" * (len(others) > COLUMNS_SHOWN)
    likewise = f", and likewise {', '.join(map(named, others[:COLUMNS_SHOWN]))}{more}"
    if first.cell is None:
        return f"{sentence}{likewise * bool(others)} ({cause})"
    which, bracket, remedy = cause.partition(" (")
    return f"{sentence}, {which}{likewise * bool(others)}{bracket}{remedy}"
