"""What must be undone if a program ends at once, as it does on Ctrl-C."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_actions: list[Callable[[], object]] = []


@contextmanager
def on_abort(action: Callable[[], object]) -> Iterator[None]:
    """Has `action` called, from any thread, if the program is ended inside the block."""
    _actions.append(action)
    try:
        yield
    finally:
        _actions.remove(action)


def run() -> None:
    for action in _actions[::-1]:
        with suppress(OSError):
            action()
