"""What a forked child must reset. It inherits all of the memory, and only one of the threads."""

import os
import threading
from collections.abc import Callable
from weakref import WeakSet

_locks: WeakSet[threading.Lock] = WeakSet()


def in_each_child(action: Callable[[], object]) -> Callable[[], object]:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)
    return action


def new_lock() -> threading.Lock:
    """A lock that is free in a child, even if another thread of the parent held it."""
    _locks.add(lock := threading.Lock())
    return lock


@in_each_child
def _release_all() -> None:
    for lock in _locks:
        if lock.locked():
            lock.release()
