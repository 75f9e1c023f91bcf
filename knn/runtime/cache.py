"""The cache of compiled programs.

An entry is `LABEL-KEY.bin`, with its source beside it in `LABEL-KEY.cl`. The binary file holds
a digest, a line that names the device, and the driver's bytes. A damaged binary can crash
the driver, so none is handed over before its digest is checked.
A build that failed leaves `LABEL-KEY.log` in the binary's place, and `LABEL-KEY.failed` marks a
program that is not worth another try.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from codegen.program import Program, generator_digest
from knn.runtime.folders import cache_folders, own_folder, read_trusted, write_whole

CAPACITY_BYTES = 256 << 20  # the entries used longest ago go first
DIGEST_SIZE = hashlib.sha256().digest_size
# The folder may hold other people's files, and only these are ever removed.
OUR_FILES = r".+-[0-9a-f]{32}\.(bin|cl|log|failed)(\.[0-9a-f]{12}\.tmp)?"


class Entry(NamedTuple):
    path: Path
    label: str
    device: str
    size: int


def entry_name(program: Program, compiler: str) -> str:
    """The name of a program's files. `compiler` says everything about device, driver and flags."""
    key = hashlib.sha256("\n".join((compiler, generator_digest(), program.identity)).encode())
    return f"{program.label}-{key.hexdigest()[:32]}"


def load(name: str) -> tuple[Path, bytes] | None:
    """The first sound copy of a binary, and where it lies."""
    for folder in cache_folders():
        path = folder / f"{name}.bin"
        if found := _read(path):
            with suppress(OSError):
                os.utime(path)
            return path, found[1]
    return None


def exists(name: str) -> bool:
    """Whether a binary has a file, sound or not."""
    return any(os.path.exists(folder / f"{name}.bin") for folder in cache_folders())


def store(name: str, device: str, binary: bytes, source: str) -> Path | None:
    """Saves a binary and says where. A cache that cannot be written is no error."""
    folder = own_folder()
    if folder is None:
        return None
    path, body = folder / f"{name}.bin", f"{device}\n".encode() + binary
    _evict(folder, CAPACITY_BYTES - len(body))
    write_whole(path.with_suffix(".cl"), source.encode())
    return path if write_whole(path, _digest(path, body) + body) else None


def store_log(name: str, source: str, log: str) -> Path | None:
    """Saves what a failed build leaves, and says where the source lies."""
    folder = own_folder()
    if folder is None or not write_whole(folder / f"{name}.log", log.encode()):
        return None
    return path if write_whole(path := folder / f"{name}.cl", source.encode()) else None


def mark_failed(name: str) -> None:
    if folder := own_folder():
        write_whole(folder / f"{name}.failed", b"")


def has_failed(name: str) -> bool:
    return any(os.path.exists(folder / f"{name}.failed") for folder in cache_folders())


def entries() -> list[Entry]:
    """The sound binaries in every cache folder."""
    return [
        Entry(path, path.stem.rpartition("-")[0], found[0], len(found[1]))
        for folder in cache_folders()
        for path in sorted(folder.glob("*.bin"))
        if (found := _read(path))
    ]


def clear() -> int:
    """Empties the user's own cache, and returns the number of binaries that it held."""
    folder = own_folder()
    return _evict(folder, -1) if folder else 0


def _read(path: Path) -> tuple[str, bytes] | None:
    data = read_trusted(path) or b""
    digest, body = data[:DIGEST_SIZE], data[DIGEST_SIZE:]
    if digest != _digest(path, body):
        return None
    device, _, binary = body.partition(b"\n")
    return device.decode(), binary


def _digest(path: Path, body: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + body).digest()  # a renamed file is unsound too


def _evict(folder: Path, capacity: int) -> int:
    """Removes the oldest files until the rest fit. Other processes may be doing the same."""
    files = []
    for path in folder.iterdir():
        if re.fullmatch(OUR_FILES, path.name):
            with suppress(OSError):
                status = path.stat()
                files.append((status.st_mtime, status.st_size, path))
    total, removed = sum(size for _, size, _ in files), 0
    for _, size, path in sorted(files):
        if total <= capacity:
            break
        with suppress(OSError):
            path.unlink()
            removed += path.suffix == ".bin"
        total -= size
    return removed
