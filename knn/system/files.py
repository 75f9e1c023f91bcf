"""Opens files alike on every system."""

import os

BINARY = getattr(os, "O_BINARY", 0)  # without which Windows changes the ends of lines


def open_bytes(path: str, flags: int) -> int:
    """A descriptor. A new file gets the usual mode."""
    return os.open(path, flags | BINARY, 0o666)


def open_without_waiting(path: str, flags: int) -> int:
    """The same, even if this is a named pipe whose other end is not open."""
    return open_bytes(path, flags | getattr(os, "O_NONBLOCK", 0))
