"""The cache of compiled programs.

A binary is stored as `LABEL-KEY.bin`, where KEY is a hash of its source and its compiler, and the
source as `LABEL-KEY.cl`. Rendering a source takes longer than a small job. So a note,
`LABEL-KEY.ref`, leads to the binary from a hash of just the parameters and the code generator.

Binaries and notes begin with a checksum, which is verified on every read, since a damaged binary
can crash the process. A build that failed leaves `LABEL-KEY.log` in the binary's place, and
`LABEL-KEY.failed` marks a program that is not worth another try.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from codegen.program import Program, generator_digest
from knn.runtime.folders import cache_folders, own_folder, read_trusted, write_whole

CAPACITY_BYTES = 256 << 20  # the least recently used files are evicted first
DIGEST_SIZE = hashlib.sha256().digest_size
# The folder may hold other people's files, and only these are ever removed.
OUR_FILES = r".+-[0-9a-f]{32}\.(bin|ref|cl|so|log|failed)(\.[0-9a-f]{12}\.tmp)?"


class Entry(NamedTuple):
    path: str
    device: str
    seconds: float  # how long its build took
    binary: bytes

    @property
    def label(self) -> str:
        return os.path.basename(self.path).rpartition("-")[0]


def program_name(program: Program, compiler: str) -> str:
    """The name of a program's note. `compiler` identifies the device, driver and flags."""
    return _named(program.label, compiler, generator_digest(), program.identity)


def binary_name(program: Program, compiler: str, source: str) -> str:
    return _named(program.label, compiler, source)


def find(note: str) -> Entry | None:
    """Reads the binary that a note leads to, if both are intact."""
    binaries = (load(name.decode()) for _, name in _intact_copies(f"{note}.ref"))
    return next(filter(None, binaries), None)


def write_note(note: str, binary: str) -> None:
    _write_with_checksum(f"{note}.ref", binary.encode())


def load(name: str) -> Entry | None:
    """Reads the first intact copy of a binary."""
    return next((_entry(*copy) for copy in _intact_copies(f"{name}.bin")), None)


def store(name: str, device: str, seconds: float, binary: bytes, source: str) -> None:
    """Saves a binary and its source. Does nothing if the cache cannot be written."""
    if folder := own_folder():
        _evict(folder, CAPACITY_BYTES - len(binary))
        write_whole(os.path.join(folder, f"{name}.cl"), source.encode())
        _write_with_checksum(f"{name}.bin", f"{device}\n{seconds:.3f}\n".encode() + binary)


def store_log(name: str, source: str, log: str) -> str | None:
    """Saves the log and the source of a failed build, and returns the source's path."""
    if (folder := own_folder()) is None:
        return None
    stem = os.path.join(folder, name)
    if write_whole(f"{stem}.log", log.encode()) and write_whole(f"{stem}.cl", source.encode()):
        return f"{stem}.cl"
    return None


def mark_failed(name: str) -> None:
    _write_with_checksum(f"{name}.failed", b"")


def has_failed(name: str) -> bool:
    return any(os.path.exists(os.path.join(folder, f"{name}.failed")) for folder in cache_folders())


def entries(folder: str) -> list[Entry]:
    """Lists the intact binaries in one of the cache's folders."""
    names = (name for name in sorted(os.listdir(folder)) if name.endswith(".bin"))
    paths = (os.path.join(folder, name) for name in names)
    return [_entry(path, body) for path in paths if (body := _read_checked(path))]


def clear() -> int:
    """Empties the user's own cache, and returns the number of binaries that it held."""
    folder = own_folder()
    return _evict(folder, -1) if folder else 0


def _named(label: str, *key: str) -> str:
    digest = hashlib.sha256("\n".join(key).encode())
    return f"{label}-{digest.hexdigest()[:32]}"


def _entry(path: str, body: bytes) -> Entry:
    device, seconds, binary = body.split(b"\n", 2)
    return Entry(path, device.decode(), float(seconds), binary)


def _intact_copies(file: str) -> Iterator[tuple[str, bytes]]:
    """Yields the path and content of each intact copy of a file, and marks it as just used."""
    for folder in cache_folders():
        if body := _read_checked(path := os.path.join(folder, file)):
            with suppress(OSError):
                os.utime(path)
            yield path, body


def _read_checked(path: str) -> bytes | None:
    data = read_trusted(path) or b""
    digest, body = data[:DIGEST_SIZE], data[DIGEST_SIZE:]
    return body if digest == _digest(os.path.basename(path), body) else None


def _write_with_checksum(file: str, body: bytes) -> None:
    if folder := own_folder():
        write_whole(os.path.join(folder, file), _digest(file, body) + body)


def _digest(file: str, body: bytes) -> bytes:
    """A file's checksum. It covers the name and the format's version as well as the content."""
    return hashlib.sha256(os.fsencode(f"layout 2 of {file}") + body).digest()


def _evict(folder: str, capacity: int) -> int:
    """Removes the oldest files until the rest fit. Other processes may be doing the same."""
    files = []
    for file in os.scandir(folder):
        if re.fullmatch(OUR_FILES, file.name):
            with suppress(OSError):
                files.append((file.stat().st_mtime, file.stat().st_size, file.path))
    total, removed = sum(size for _, size, _ in files), 0
    for _, size, path in sorted(files):
        if total <= capacity:
            break
        with suppress(OSError):
            os.unlink(path)
            removed += path.endswith(".bin")
        total -= size
    return removed
