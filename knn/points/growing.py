"""Rows that can be added to without a copy of those that were there first."""

import numpy as np

from knn.arrays import Choice, RowSource, Values, aligned_empty, taken
from knn.packed import PackedRows, to_floats, to_raw


class GrowingRows:
    """The original rows, and the added ones in an array with room for more.

    An instance never changes. `grown` returns another, which may share the spare room. So an
    instance must not be grown again while one that was grown from it is still in use.
    """

    def __init__(self, original: RowSource, room: Values, added: int) -> None:
        self.original, self._room, self._added = original, room, room[:added]
        self.shape = len(original) + added, original.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, choice: Choice, /) -> Values:
        n, dtype = len(self.original), self._room.dtype
        if isinstance(choice, slice):
            first, last, _ = choice.indices(len(self))
            if first >= n:
                return self._added[first - n : last - n]
            old = self.original[first : min(last, n)].astype(dtype, copy=False)
            return old if last <= n else np.concatenate([old, self._added[: last - n]])
        is_added = choice >= n
        rows = taken(self.original, np.where(is_added, 0, choice)).astype(dtype, copy=False)
        rows[is_added] = self._added[choice[is_added] - n]
        return rows


def grown(points: RowSource, more: Values) -> RowSource:
    """Returns the points with `more` appended. A narrow type is kept if it holds them too."""
    if isinstance(points, PackedRows):
        with np.errstate(all="ignore"):
            raw = to_raw(more, element := points.storage.element)
        if np.array_equal(to_floats(raw, element), more):
            return PackedRows(grown(points.raw, raw), element)
    if not isinstance(points, GrowingRows):
        points = GrowingRows(points, more[:0], 0)
    room, added = points._room, len(points._added)
    total = added + len(more)
    if total > len(room) or more.dtype != room.dtype:
        room = aligned_empty((2 * total, more.shape[1]), more.dtype)
        room[:added] = points._added
    room[added:total] = more
    return GrowingRows(points.original, room, total)
