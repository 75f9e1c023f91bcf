"""An index's row numbers, which last for ever, and the places at which their points are held."""

import numpy as np
from numpy.typing import ArrayLike

from knn.arrays import Flags, Integers, Longs, Values
from knn.errors import InputError
from knn.plan.subset import Subset


class Numbering:
    """Places are in the order of the rows. A removed row keeps its place until a rebuild.

    `held` has a flag for each row so far, if not all have a place. With no row left, there is one
    place all the same, which belongs to none.
    """

    def __init__(self, places: int, held: Flags | None = None) -> None:
        self.issued = places if held is None else len(held)  # the next row's number
        self._first_rows = None if held is None else np.flatnonzero(held)  # the later ones run on
        self._flags = np.ones(0, bool)  # of the places, with room for more; empty while all are set
        self.places, self.alive = places, places
        self.live: Subset | None = None  # unless that is every place
        if self._first_rows is not None and not len(self._first_rows):
            self._first_rows = np.full(1, -1)
            self._clear(np.zeros(1, np.int64))

    def rows_at(self, places: Integers) -> Integers:
        """-1 stays -1."""
        if (first := self._first_rows) is None:
            return places
        skipped = np.int64(self.issued - self.places)
        later = np.where(places < 0, -1, places + skipped)
        return np.where(
            (places >= 0) & (places < len(first)), first.take(places, mode="clip"), later
        )

    def live_rows(self) -> Longs:
        """In order. They are the queries of a search that is given none."""
        return np.asarray(self.rows_at(self.live.rows if self.live else np.arange(self.places)))

    def held(self) -> Flags | None:
        """A flag for each row so far that says if it is alive, unless all are."""
        if self.alive == self.issued:
            return None
        flags = np.zeros(self.issued, bool)
        flags[self.live_rows()] = True
        return flags

    def add(self, count: int) -> Longs:
        """The numbers of so many new rows."""
        self.issued, self.places = self.issued + count, self.places + count
        self.alive += count
        if self.live:
            self._clear(np.empty(0, np.int64))
        return np.arange(self.issued - count, self.issued)

    def remove(self, rows: ArrayLike) -> None:
        numbers = np.unique(self._numbers(rows, "rows"))
        places = self._places_of(numbers)
        is_gone = places < 0
        if self.live:
            is_gone |= ~self.live.flags[places]
        if is_gone.any():
            raise InputError(f"row {numbers[is_gone][0]} has already been removed")
        if len(places):
            self._clear(places)

    def subset(self, where: ArrayLike) -> Subset | None:
        """The live places among those that a mask or an array of rows names, unless that is all."""
        given = _unmasked(where)
        if given.dtype != bool:
            places = self._places_of(self._numbers(given, "where"))
            flags = np.zeros(self.places + 1, bool)
            flags[places] = True
            flags = flags[:-1]
        elif given.shape != (self.issued,):
            each = f"a flag for each of the {self.issued:,} rows"
            each += ", the removed ones too" * (self.alive < self.issued)
            raise InputError(f"where must have {each}, not the shape {given.shape}")
        elif self._first_rows is None:
            flags = np.ascontiguousarray(given)
        else:
            later = self.issued - (self.places - len(self._first_rows))
            flags = np.concatenate([given[self._first_rows], given[later:]])
        subset = Subset(flags & self.live.flags if self.live else flags)
        return subset if subset.count < self.alive else self.live

    def _clear(self, places: Longs) -> None:
        if len(self._flags) < self.places:
            self._flags = np.append(
                self._flags, np.ones(self.places + self.places // 2 - len(self._flags), bool)
            )
        self._flags[places] = False
        self.alive -= len(places)
        self.live = Subset(self._flags[: self.places], self.alive)

    def _numbers(self, rows: ArrayLike, name: str) -> Longs:
        mask = "a mask, or " * (name == "where")
        numbers = _unmasked(rows)
        if numbers.ndim > 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            raise InputError(f"{name} must be {mask}a 1-D array of whole numbers")
        if numbers.size in (self.issued, self.alive) and _are_flags(numbers):
            advice = "give it as bool" if name == "where" else "give numpy.flatnonzero of it"
            raise InputError(f"{name} looks like a mask of {numbers.dtype}, not rows: {advice}")
        if (is_unknown := (numbers < 0) | (numbers >= self.issued)).any():
            known = f"the rows are 0 to {self.issued - 1:,}"
            raise InputError(f"there is no row {numbers[is_unknown][0]}: {known}")
        return numbers.astype(np.int64, copy=False).reshape(-1)

    def _places_of(self, rows: Longs) -> Longs:
        """-1 for a row that has none."""
        if (first := self._first_rows) is None:
            return rows
        later, places = rows - (self.issued - self.places), first.searchsorted(rows)
        places[first.take(places, mode="clip") != rows] = -1
        return np.where(later >= len(first), later, places)


def _unmasked(given: ArrayLike) -> Values:
    """A mask, or rows. What a masked array hides is left out."""
    if hasattr(given, "recordmask") and isinstance(given, np.ma.MaskedArray) and given.ndim <= 1:
        return np.asarray(given.filled(False) if given.dtype == bool else given.compressed())
    try:
        return np.asarray(given)
    except ValueError:
        return np.empty((0, 0))


def _are_flags(numbers: Values) -> bool:
    """Whether they repeat, and each is 0 or one other value, as 1 or 255."""
    if numbers.size < 2 or not ((numbers == 0) | (numbers == numbers.max())).all():
        return False
    return numbers.size > 2 or bool(numbers[0] == numbers[1])
