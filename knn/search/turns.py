"""Lets many threads search an index at once, or one change it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """`with turns:` is for a search. A change that waits goes before the searches that follow."""

    def __init__(self) -> None:
        self._gate = threading.Lock()  # which a change holds from when it starts to wait
        self._searches: set[int] = set()  # their threads
        self._ended = threading.Event()

    def __enter__(self) -> None:
        with self._gate:
            self._searches.add(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        self._searches.discard(threading.get_ident())
        if self._gate.locked():
            self._ended.set()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._gate:
            while self._searches - {threading.get_ident()}:
                self._ended.wait()
                self._ended.clear()
            yield
