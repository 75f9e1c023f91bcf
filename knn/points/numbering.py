"""Maps an index's row numbers, which never change, to the slots that hold their points."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from knn.arrays import Flags, Integers, Longs
from knn.errors import InputError


class Subset:
    """The slots whose flag is set. The flags must not change while it is in use."""

    def __init__(self, flags: Flags) -> None:
        self.flags, self.count = flags, int(np.count_nonzero(flags))

    @cached_property
    def slots(self) -> Longs:
        return np.flatnonzero(self.flags)


class Numbering(NamedTuple):
    """The rows' slots, which are in row order. A removed row keeps its slot until a rebuild."""

    slots: int
    issued: int  # the next row's number
    # The rows in the first slots, or None if each row is in the slot of its number. The later slots
    # have consecutive rows.
    first_rows: Longs | None = None
    live: Subset | None = None  # None if every slot is live

    @classmethod
    def of(cls, slots: int, held: Flags | None) -> "Numbering":
        """Numbers some slots. `held` flags the rows so far that have one, unless all do."""
        return cls(slots, slots) if held is None else cls(slots, len(held), np.flatnonzero(held))

    @property
    def alive(self) -> int:
        return self.live.count if self.live else self.slots

    def rows_at(self, slots: Integers) -> Integers:
        """Converts slots to row numbers. -1 stays -1."""
        if self.first_rows is None:
            return slots
        rows = np.where(slots < 0, -1, slots + np.int64(self.issued - self.slots))
        is_early = (slots >= 0) & (slots < len(self.first_rows))
        rows[is_early] = self.first_rows[slots[is_early]]
        return rows

    def live_slots(self, place: slice) -> Longs:
        """Returns the slots of a range of the live rows."""
        return self.live.slots[place] if self.live else np.arange(place.start, place.stop)

    def live_rows(self) -> Longs:
        """The numbers of the rows that have not been removed, in ascending order."""
        return np.array(self.rows_at(self.live_slots(slice(0, self.alive))), np.int64)

    def held(self) -> Flags | None:
        """Flags the live rows among all that were ever issued, or returns None if all are."""
        if self.alive == self.issued:
            return None
        flags = np.zeros(self.issued, bool)
        flags[self.live_rows()] = True
        return flags

    def with_more(self, count: int) -> "Numbering":
        live = Subset(np.append(self.live.flags, np.ones(count, bool))) if self.live else None
        return Numbering(self.slots + count, self.issued + count, self.first_rows, live)

    def slots_of_live(self, rows: Longs, *, skips_removed: bool = False) -> Longs:
        """Returns the slots of some rows. A removed row is refused, or else skipped."""
        slots = self._slots_of(rows)
        is_gone = slots < 0
        if self.live:
            is_gone[~is_gone] = ~self.live.flags[slots[~is_gone]]
        if is_gone.any() and not skips_removed:
            raise InputError(f"row {rows[is_gone][0]} has already been removed")
        return slots[~is_gone]

    def without(self, rows: Longs) -> "Numbering":
        """Returns the numbering without some rows, which must be distinct and alive."""
        flags = self.live.flags.copy() if self.live else np.ones(self.slots, bool)
        flags[self.slots_of_live(rows)] = False
        return self._replace(live=Subset(flags))

    def subset(self, where: Flags | Longs) -> Subset | None:
        """Returns the live slots that `where` allows, or None if that is every slot."""
        if where.dtype != bool:
            flags = np.zeros(self.slots + 1, bool)  # the last takes the rows that have no slot
            flags[self._slots_of(where.astype(np.int64, copy=False))] = True
            flags = flags[:-1]
        elif self.first_rows is None:
            flags = np.ascontiguousarray(where, bool)
        else:
            later = self.issued - (self.slots - len(self.first_rows))
            flags = np.concatenate([where[self.first_rows], where[later:]])
        subset = Subset(flags & self.live.flags if self.live else flags)
        return subset if subset.count < self.alive else self.live

    def _slots_of(self, rows: Longs) -> Longs:
        """Converts row numbers to slots, with -1 for a row that has none."""
        if (first := self.first_rows) is None:
            return rows
        later, slots = rows - (self.issued - self.slots), first.searchsorted(rows)
        slots[first.searchsorted(rows, "right") == slots] = -1
        return np.where(later >= len(first), later, slots)
