"""Segments: parts of the points as kernels see them, with the conversion of their keys."""

import zlib
from functools import cached_property

import numpy as np

from codegen.planes import plane_shape
from knn.arrays import Flags, Keys, Longs, RowSource, chosen, sample_rows
from knn.metrics.base import NormBucket
from knn.runtime.keys import HIGHEST_ROW, NO_NEIGHBOUR, pack, rows_of, values_of
from knn.stored import CodedSegment

AND_NEXT = np.arange(2)


class Segment:
    """Some of the points. It never changes, so a device keeps what it has built from it.

    `slots` says where its points are in the snapshot: the first of a run, or each in ascending
    order. Kernels count the rows from 0. With `groups`, the points are in the order of those, and
    the slots ascend within each.
    """

    def __init__(
        self,
        points: RowSource,
        slots: int | Longs = 0,
        bucket: NormBucket | None = None,
        groups: Longs | None = None,
    ) -> None:
        self.points, self.slots, self.bucket, self.groups = points, slots, bucket, groups
        self._of_groups: dict[int, Segment] = {}
        self.saved_codes: CodedSegment | None = None
        self.is_group = False  # whether it is one group of another segment
        # Whether its kernels' keys need no conversion by `shared_keys`.
        self.is_plain = bucket is None and isinstance(slots, int) and slots == 0

    def __len__(self) -> int:
        return self.points.shape[0]

    def fingerprint(self) -> int:
        """A checksum of a sample of its points, to tell whether saved codes are for them."""
        return zlib.crc32(self.points[sample_rows(len(self), 64)].tobytes(), len(self))

    def adopt(self, saved: CodedSegment) -> None:
        """Takes codes from a saved index, unless they were made of other points.

        That happens if the points are loaded in a narrower type, and so get another transform.
        """
        n, d = self.points.shape
        fits = saved.centre.shape == (d,) and saved.plane.shape == plane_shape(n, d)
        self.saved_codes = saved if fits and saved.fingerprint == self.fingerprint() else None

    def part(self, first: int, last: int) -> "Segment":
        slots = self.slots + first if isinstance(self.slots, int) else self.slots[first:last]
        groups = None if self.groups is None else self.groups[first:last]
        part = Segment(chosen(self.points, slice(first, last)), slots, self.bucket, groups)
        part.saved_codes = self.saved_codes if len(part) == len(self) else None
        return part

    def ranges(self, groups: Longs) -> Longs:
        """Returns each group's first point, and the one after its last."""
        known, starts = self._directory
        return starts.take(known.searchsorted(groups[:, None] + AND_NEXT))

    @cached_property
    def largest_group(self) -> int:
        """The number of points in its largest group."""
        return int(np.diff(self._directory[1]).max(initial=0))

    @cached_property
    def _directory(self) -> tuple[Longs, Longs]:
        """The distinct groups, and where each starts. A final entry marks the end."""
        assert self.groups is not None
        starts = np.append(0, np.flatnonzero(self.groups[1:] != self.groups[:-1]) + 1)
        return self.groups[starts], np.append(starts, len(self))

    def of_group(self, group: int, *, is_kept: bool) -> "Segment":
        """Returns one group's points. A device keeps their layouts if the segment `is_kept`."""
        if (own := self._of_groups.get(group)) is None:
            own = self.part(*self.ranges(np.array([group]))[0].tolist())
            own.is_group = True
        return self._of_groups.setdefault(group, own) if is_kept else own

    def slots_of(self, rows: Longs) -> Longs:
        return self.slots + rows if isinstance(self.slots, int) else self.slots[rows]

    def among(self, allowed: Flags) -> "Segment":
        """Returns a segment of those of its points whose slots are allowed."""
        rows = np.flatnonzero(self.own_flags(allowed))
        return Segment(chosen(self.points, rows), self.slots_of(rows), self.bucket)

    def own_flags(self, flags: Flags) -> Flags:
        """Picks its own points' flags from a flag for each slot."""
        if isinstance(self.slots, int):
            return flags[self.slots : self.slots + len(self)]
        return flags[self.slots]

    def own_bounds(self, upper_bounds: Keys) -> Keys:
        """Converts bounds for its kernels. One that no point can meet becomes negative."""
        if self.bucket is None:
            return upper_bounds
        return pack(self.bucket.limits(upper_bounds >> 32), np.zeros(1, np.int64))

    def shared_keys(self, keys: Keys) -> Keys:
        """Turns its kernels' sorted keys into ones with slots and scores, and with no sentinels."""
        rows = rows_of(keys)
        is_empty = rows.view(np.uint32) >= HIGHEST_ROW
        if not isinstance(self.slots, int):
            rows[...] = self.slots.take(rows, mode="clip")
        elif self.slots:
            keys += self.slots
        if self.bucket:
            values_of(keys).view(np.int32)[...] = self.bucket.scores(values_of(keys))
        np.putmask(keys, is_empty, NO_NEIGHBOUR)
        if self.bucket:  # two values may have one score
            keys.sort()
        return keys


Segments = tuple[Segment, ...]
