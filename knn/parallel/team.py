"""Shares one search among several devices. Each takes more work when it has finished the last."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Protocol

import numpy as np

from codegen.shape import ceil_div
from knn.arrays import Keys, Span
from knn.errors import DeviceError
from knn.plan.batch import Batch, ResultMode
from knn.runtime.device import Device
from knn.runtime.faults import MemberError
from knn.runtime.keys import merge

LEAST_QUERIES_PER_CORE = 64  # the least that a device takes, since fewer would not fill it
POINTS_PER_SHARE = 4096
SHARE_GROWTH = 8  # a share is at most so many times all that its device has had before


class Member(Protocol):
    """A device that can search all of the points, or some: a knn.search.shard.Shard."""

    device: Device
    stays: bool  # whether the points stay on that device between batches

    def search(self, batch: Batch, span: Span | None = None) -> Keys: ...


Work = Callable[[Member, Batch, Span], Keys]  # searches for one share of a batch


class _OvertakenError(Exception):
    """Ends work that is no longer needed, between two launches."""


class Team:
    """Devices that share a search: its queries if the points fit on each, or else its points."""

    def __init__(
        self, members: Sequence[Member], n: int, threads: dict[Device, ThreadPoolExecutor]
    ) -> None:
        """`threads` has one for each device, so a device that is still busy delays no other."""
        self._members, self._n = members, n
        self._threads = {m: threads.setdefault(m.device, ThreadPoolExecutor(1)) for m in members}

    def search(self, batch: Batch) -> Keys:
        first = self._members[0]
        if batch.mode is ResultMode.COUNT:
            return first.search(batch)
        return self._share_queries(batch) if first.stays else self._share_points(batch)

    def _share_queries(self, batch: Batch) -> Keys:
        def work(member: Member, whole: Batch, span: Span) -> Keys:
            return member.search(whole.part(slice(*span)))

        q, members = len(batch.queries), self._members
        even = ceil_div(q, len(members))
        least = {m: min(LEAST_QUERIES_PER_CORE * m.device.cores, even) for m in members}
        keys = np.empty((q, batch.shape.k), np.int64)
        batch = batch._replace(expected=batch.expected // len(members))
        for (first, last), found in self._in_shares(work, batch, q, least):
            keys[first:last] = found
        return keys

    def _share_points(self, batch: Batch) -> Keys:
        def work(member: Member, whole: Batch, span: Span) -> Keys:
            return member.search(whole, span)

        least = dict.fromkeys(self._members, max(POINTS_PER_SHARE, batch.shape.k))
        best = np.empty((len(batch.queries), 0), np.int64)
        for _, found in self._in_shares(work, batch, self._n, least):
            best = merge([best, found], batch.shape.k)
        return best

    def _in_shares(
        self, work: Work, batch: Batch, count: int, least: dict[Member, int]
    ) -> Iterator[tuple[Span, Keys]]:
        """Hands out 0..count-1 in spans, and yields each with its result.

        A free device takes half of its fair share of the rest, by how much it has taken so far, so
        spans shrink towards the end. When none is left, it repeats a span that another has not
        finished, and the first result counts. So nobody waits for a slower device, even one that
        is still compiling.
        """
        taken = dict.fromkeys(self._members, 0)
        unfinished: list[Span] = []  # the oldest first
        running: dict[Future[Keys | None], tuple[Member, Span]] = {}

        def hand_out(member: Member) -> None:
            if (first := sum(taken.values())) < count:
                fair = (count - first) * taken[member] // max(first, 1)
                size = max(least[member], min(fair // 2, SHARE_GROWTH * taken[member]))
                span = first, first + size if first + size + least[member] <= count else count
                taken[member] += span[1] - first
                unfinished.append(span)
            else:
                span = min(unfinished, key=[each for _, each in running.values()].count)
            task = self._attempt, work, member, batch, span, unfinished
            running[self._threads[member].submit(*task)] = member, span

        try:
            for member in self._members:
                hand_out(member)
            while unfinished:
                member, span = running.pop(ended := next(as_completed(running)))
                if (found := ended.result()) is not None and span in unfinished:
                    unfinished.remove(span)
                    yield span, found
                if unfinished or sum(taken.values()) < count:
                    hand_out(member)
        finally:
            unfinished.clear()  # which stops the work that is still running

    def _attempt(
        self, work: Work, member: Member, batch: Batch, span: Span, unfinished: list[Span]
    ) -> Keys | None:
        """Does one share in the member's thread. Returns None once that is no longer needed."""

        def watch(done: float) -> None:
            if span not in unfinished:
                raise _OvertakenError
            batch.on_progress(done)

        try:
            watch(0)
            return work(member, batch._replace(on_progress=watch), span)
        except _OvertakenError:
            return None
        except (DeviceError, MemoryError) as error:
            with suppress(DeviceError):  # only this thread can wait for its launches
                member.device.wait()
            raise MemberError(self._members.index(member), error) from error
