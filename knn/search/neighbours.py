"""The neighbours that a search gives, and ways to merge them."""

from typing import NamedTuple

import numpy as np

from knn.arrays import SINGLE, Distances, Doubles, Floats, Integers, Longs, Values
from knn.errors import InputError
from knn.limits import MAX_NEIGHBOURS, whole_number


class Neighbours(NamedTuple):
    """A row for each query, nearest first. A place that stays empty has the row -1."""

    distances: Distances
    rows: Integers

    @property
    def single_distances(self) -> Floats:
        """The distances as users get them: one that is beyond float32 becomes infinite, or 0."""
        if self.distances.dtype == SINGLE:
            return np.ascontiguousarray(self.distances)
        with np.errstate(over="ignore", under="ignore"):
            return self.distances.astype(np.float32)

    def without(self, own: Integers) -> "Neighbours":
        """Drops each query's own row, or the last one where copies have crowded that out."""
        others = self.rows != own[:, None]
        others[others.all(axis=1), -1] = False
        return Neighbours(*(np.reshape(part[others], (len(own), -1)) for part in self))


def each_once(lines: Longs, values: Values, slots: Values) -> tuple[Longs, Values, Values]:
    """Sorts neighbours by query, value and slot, and keeps the best of any repeated pair."""
    # The input is a few sorted runs, which a stable sort merges far faster than lexsort would.
    # Complex numbers sort by their real parts first.
    keys = np.column_stack([lines, values]).astype(np.float64, copy=False).view(complex).ravel()
    keys = keys[order := keys.argsort(kind="stable")]
    ranks = np.append(0, (keys[1:] != keys[:-1]).cumsum())
    order = order[(ranks << 32 | slots[order]).argsort(kind="stable")]
    if not np.diff(np.sort(pairs := lines << 32 | slots)).all():  # which is rare, and slow
        order = order[np.sort(np.unique(pairs[order], return_index=True)[1])]
    return lines[order], values[order], slots[order]


def enter(values: Doubles, slots: Values, lines: Longs, more: Values, more_slots: Values) -> None:
    """Merges more neighbours into sorted lists. `lines` says which list each one is for."""
    changed = np.flatnonzero(np.bincount(lines))
    is_held = slots[changed] >= 0
    lines, more, more_slots = each_once(
        np.append(changed.repeat(is_held.sum(axis=1)), lines),
        np.append(values[changed][is_held], more),
        np.append(slots[changed][is_held], more_slots),
    )
    sizes = np.bincount(lines)
    ranks = np.arange(len(lines)) - (sizes.cumsum() - sizes)[lines]
    places = lines[is_kept := ranks < slots.shape[1]], ranks[is_kept]
    values[places], slots[places] = more[is_kept], more_slots[is_kept]


def checked_k(k: int, n: int, *, among_others: bool = False) -> int:
    """Returns k as an int, and refuses it unless n points can give so many neighbours."""
    k, most = whole_number(k, "k"), n - 1 if among_others else n
    if not 1 <= k <= min(most, MAX_NEIGHBOURS):
        limit = f"the number of {'other points' if among_others else 'points'}, {most:,}"
        limit = limit if most <= MAX_NEIGHBOURS else f"{MAX_NEIGHBOURS:,}"
        raise InputError(f"k must be between 1 and {limit}, not {k}")
    return k
