"""Several devices on one search. Each takes more work when it has finished the last."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from codegen.shape import ceil_div, clamp
from knn.arrays import Keys
from knn.search.keys import merge
from knn.search.request import Request, Span
from knn.search.worker import Worker

QUERIES_PER_CORE = 64  # fill a device, so they are the least that it takes
POINTS_PER_SHARE = 4096
GROWTH = 8  # of a device's shares, as its speed becomes known

Watch = Callable[[float], None]  # a Request's `advance`


class Team:
    """Shares out the queries if the points stay on the devices, and else the points."""

    def __init__(self, workers: list[Worker]) -> None:
        self._workers = workers
        # A thread each: a device that is still busy with an old search holds up only itself.
        self._threads = [ThreadPoolExecutor(1) for _ in workers]

    def search(self, request: Request) -> Keys:
        return (
            self._by_queries(request) if self._workers[0].holds_points else self._by_rows(request)
        )

    def _by_queries(self, request: Request) -> Keys:
        keys = np.empty((len(request.queries), request.shape.k), np.int64)
        expected = request.expected // len(self._workers)

        def work(worker: Worker, span: Span, watch: Watch) -> Keys:
            queries = request.queries[span[0] : span[1]]
            return worker.search(
                Request(queries, request.shape, max(expected, len(queries)), watch)
            )

        def collect(span: Span, found: Keys) -> None:
            keys[span[0] : span[1]] = found

        even = ceil_div(len(keys), len(self._workers))
        least = [min(QUERIES_PER_CORE * worker.device.cores, even) for worker in self._workers]
        _Sharing(len(keys), request.advance, work, collect).run(self._workers, self._threads, least)
        return keys

    def _by_rows(self, request: Request) -> Keys:
        best = np.empty((len(request.queries), 0), np.int64)

        def work(worker: Worker, span: Span, watch: Watch) -> Keys:
            return worker.search(request._replace(advance=watch), span)

        def collect(span: Span, found: Keys) -> None:
            nonlocal best
            best = merge([best, found], request.shape.k)

        n = len(self._workers[0].points)
        least = [max(POINTS_PER_SHARE, request.shape.k)] * len(self._workers)
        _Sharing(n, request.advance, work, collect).run(self._workers, self._threads, least)
        return best


class _OvertakenError(Exception):
    """Ends work that is no longer needed, between two launches."""


class _Sharing:
    """Hands out 0..count-1 in spans, and ends when every span has a result.

    A device takes half of what is its due by the speeds seen so far, so spans shrink towards the
    end. When none is left, it repeats a span that another has not finished, and the first result
    counts. So nobody ever waits for a slower device, even one that is still compiling.
    """

    def __init__(
        self,
        count: int,
        advance: Callable[[float], object],
        work: Callable[[Worker, Span, Watch], Keys],
        collect: Callable[[Span, Keys], None],
    ) -> None:
        self._count, self._advance, self._work, self._collect = count, advance, work, collect
        self._next = 0
        self._open: list[Span] = []  # handed out and unfinished, oldest first
        self._speeds: dict[Worker, float] = {}
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        self._over = threading.Event()

    def run(
        self, workers: list[Worker], threads: list[ThreadPoolExecutor], least: list[int]
    ) -> None:
        try:
            for worker, thread, size in zip(workers, threads, least, strict=True):
                thread.submit(self._serve, worker, size, len(workers))
            self._over.wait()
        finally:
            self._over.set()
        if self._error:
            raise self._error

    def _serve(self, worker: Worker, least: int, members: int) -> None:
        size = least
        try:
            while span := self._take(size, least):
                start = time.perf_counter()
                self._do(worker, span)
                with self._lock:
                    speeds = self._speeds
                    speeds[worker] = (span[1] - span[0]) / (time.perf_counter() - start)
                    due = speeds[worker] / (members * sum(speeds.values()) / len(speeds))
                    size = clamp(int((self._count - self._next) * due / 2), least, GROWTH * size)
        except BaseException as error:
            with self._lock:
                if not self._over.is_set():
                    self._error = error
                    self._over.set()

    def _take(self, size: int, least: int) -> Span | None:
        with self._lock:
            if self._over.is_set():
                return None
            if self._next < self._count:
                first, last = self._next, self._next + size
                self._next = last if last + least <= self._count else self._count
                self._open.append((first, self._next))
            else:
                self._open.append(self._open.pop(0))
            return self._open[-1]

    def _do(self, worker: Worker, span: Span) -> None:
        def watch(done: float) -> None:
            if self._over.is_set() or span not in self._open:
                raise _OvertakenError
            self._advance(done)

        try:
            keys = self._work(worker, span, watch)
        except _OvertakenError:
            return
        with self._lock:
            if span in self._open and not self._over.is_set():
                self._open.remove(span)
                self._collect(span, keys)
                if not self._open and self._next == self._count:
                    self._over.set()
