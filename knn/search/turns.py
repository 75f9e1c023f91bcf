"""Lets many threads search an index at once, or one change it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from knn.system.forks import new_lock


class Turns:
    """`with turns:` is for a search. A change that waits goes before the searches that follow."""

    def __init__(self) -> None:
        self._gate = new_lock()  # which a change holds from when it starts to wait
        self._searches: set[tuple[int, int]] = set()  # their processes and threads
        self._ended = threading.Event()

    def __enter__(self) -> None:
        with self._gate:
            self._searches.add(_caller())

    def __exit__(self, *_: object) -> None:
        self._searches.discard(_caller())
        if self._gate.locked():
            self._ended.set()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._gate:
            # A forked child inherits the parent's searches, which will never end there.
            while any(process == os.getpid() for process, _ in self._searches - {_caller()}):
                self._ended.wait()
                self._ended.clear()
            yield


def _caller() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()
