"""The drafts of large outputs that killed processes have left behind.

A writer locks its draft before that becomes large, and the lock ends with the process. So a large
draft that has no lock is abandoned.
"""

import fnmatch
import os
from contextlib import suppress


def lock(descriptor: int) -> bool:
    """False if another has the lock, or if the file system has none."""
    if os.name != "posix":
        return True  # Windows removes no file that is open
    with suppress(OSError):
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def remove_abandoned(folder: str, pattern: str, large_bytes: int) -> None:
    with suppress(OSError):
        for name in fnmatch.filter(os.listdir(folder), pattern):
            with suppress(OSError):
                _remove_unless_locked(os.path.join(folder, name), large_bytes)


def _remove_unless_locked(path: str, large_bytes: int) -> None:
    if os.lstat(path).st_size < large_bytes:  # as a link or a pipe is too
        return
    with open(path, "r+b") as file:  # NFS locks only what is open for writing
        is_abandoned = lock(file.fileno())
    if is_abandoned:
        os.unlink(path)
