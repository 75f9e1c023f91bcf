"""What must be undone when a program ends, even if it ends at once, as it does on Ctrl-C."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from knn.system.forks import in_each_child, new_lock

_actions: list[Callable[[], object]] = []
_ending = new_lock()  # is taken for good by the thread that ends the program


@contextmanager
def on_abort(action: Callable[[], object]) -> Iterator[None]:
    """Has `action` called, from any thread, if the program is ended inside the block."""
    _actions.append(action)
    try:
        yield
    finally:
        # Work that the cleanup has made fail stops here, before it can report that as a fault.
        with _ending, suppress(ValueError):  # a forked child has cleared the list
            _actions.remove(action)


def at_end(action: Callable[[], object]) -> None:
    _actions.append(action)


def run() -> None:
    for action in _actions[::-1]:
        with suppress(OSError):
            action()


def exit_at_once(status: int) -> NoReturn:
    """Cleans up and ends the process. Tearing down NumPy and a driver would only cost time."""
    _ending.acquire(timeout=1)  # a signal's handler may have interrupted the holder
    run()
    os._exit(status)


atexit.register(run)
in_each_child(_actions.clear)  # the parent will run them
