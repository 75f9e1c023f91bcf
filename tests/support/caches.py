"""New caches that take what they need from the tests' own, so that nothing is compiled twice."""

import os
from contextlib import contextmanager
from pathlib import Path

from knn.runtime.cache import DIGEST_SIZE

SHARED = Path(os.environ["KNN_CACHE_DIR"])


@contextmanager
def lending_binaries(folder):
    """Makes a cache, in which a command finds by its source any binary that the tests have built.

    After the block it holds only what the command asked for, as if that had compiled it all.
    """
    folder.mkdir(0o755, parents=True)
    for binary in SHARED.glob("*.bin"):
        (folder / binary.name).symlink_to(binary.resolve())
    yield
    asked_for = {note.read_bytes()[DIGEST_SIZE:].decode() for note in folder.glob("*.ref")}
    for binary in folder.glob("*.bin"):
        if binary.stem not in asked_for:
            binary.unlink()
