"""Writes a result: a file whole or not at all, a stream as it comes."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol

import numpy as np

from knn.arrays import Doubles, Integers
from knn.errors import file_error
from knn.system.cleanup import on_abort
from knn.system.files import open_bytes, open_without_waiting

DRAFT = ".knn-{}.tmp"
LARGE_BYTES = 1 << 20  # of output, beside which listing a folder takes no time
MAX_LINKS = 40  # what Linux follows
# A file may be writable where its name is not: a foreign or sticky folder, or a mount point.
NAME_IS_FIXED = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS)


class Output(Protocol):
    def write(self, data: bytes, /) -> object: ...


def label_lines(labels: Integers) -> bytes:
    """Labels, none negative, one to a line."""
    width = len(str(labels.max(initial=0)))
    text = np.empty((len(labels), width + 1), np.uint8)
    text[:, width] = ord("\n")
    rest = labels.astype(np.uint32)
    for column in reversed(range(width)):
        higher = rest // 10
        digits = (rest - higher * 10).astype(np.uint8) + ord("0")
        text[:, column] = digits if column == width - 1 else digits * (rest > 0)
        rest = higher
    return text.tobytes().translate(None, b"\0") if width > 1 else text.tobytes()


def number_lines(values: Doubles) -> bytes:
    """Numbers one to a line, without the last digits, which a sum has rounded."""
    return (b"%.15g\n" * len(values)) % tuple(values.tolist())


@contextmanager
def open_output(path: str, *inputs: str) -> Iterator[Output]:
    """Where to write the content of `path`. A file changes only if the block ends well.

    Whatever can be known to fail is reported on entry. `-` is standard output.
    None of the `inputs` may be the same file, since it would be lost.
    """
    name = "standard output" if path == "-" else path
    for source in inputs:
        if (file := _regular_file(source, 0)) and file == _regular_file(path, 1):
            raise file_error(name, None, "this is the input too; give the output another name")
    with ExitStack() as stack:
        with _blaming(name):
            sink = _open(path, name, stack)
        yield sink
        with _blaming(name):
            sink.finish()


class _Stream:
    """A pipe, a terminal, a device, or a descriptor that the caller opened."""

    def __init__(self, name: str, stack: ExitStack, descriptor: int | None) -> None:
        self.name = name
        self.descriptor = descriptor  # None for a named pipe that has no reader yet
        stack.callback(self.close)

    def write(self, data: bytes) -> None:
        with _blaming(self.name):
            _write_all(self.opened(), data)

    def opened(self) -> int:
        if self.descriptor is None:
            self.descriptor = open_bytes(self.name, os.O_WRONLY)
        return self.descriptor

    def finish(self) -> None:
        self.opened()  # a reader waits even for nothing
        self.close()

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)


class _Replacement(_Stream):
    """A draft beside the file, renamed over it at the end.

    Where the system allows, the draft has no name until then, so a kill seldom leaves it.
    If a large one is left, the next large output to that folder removes it.
    """

    def __init__(self, name: str, stack: ExitStack, old: os.stat_result | None) -> None:
        self.path = os.path.realpath(name)
        folder = os.path.dirname(self.path)
        self.draft = os.path.join(folder, DRAFT.format(os.urandom(6).hex()))
        self.size, self.stack = 0, stack
        stack.enter_context(on_abort(self.discard))
        stack.callback(self.discard)
        nameless = _open_nameless(folder)
        self.named = nameless is None
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        super().__init__(name, stack, open_bytes(self.draft, flags) if self.named else nameless)
        if old and hasattr(os, "fchown"):  # Windows gives it the folder's rights
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):
                    os.fchown(self.opened(), *owner)
            with suppress(OSError):  # not every file system has modes
                os.fchmod(self.opened(), stat.S_IMODE(old.st_mode))

    def write(self, data: bytes) -> None:
        if self.size < LARGE_BYTES <= self.size + len(data):
            from knn.formats import drafts

            drafts.remove_abandoned(os.path.dirname(self.path), DRAFT.format("?" * 12), LARGE_BYTES)
            if drafts.lock(self.opened()) and os.name == "posix":
                self.stack.callback(os.close, os.dup(self.opened()))  # keeps it until the rename
        self.size += len(data)
        super().write(data)

    def finish(self) -> None:
        if not self.named:
            # With a folder's descriptor, even an unused one, Python follows the link.
            source = self.opened()
            os.link(f"/proc/self/fd/{source}", self.draft, src_dir_fd=source)
        self.close()  # a network file system may report a full disk only now
        try:
            os.replace(self.draft, self.path)
        except OSError as error:
            if error.errno not in NAME_IS_FIXED:
                raise
            with open(self.draft, "rb") as draft:
                _overwrite(self.path, draft.read())

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self.draft)


class _Overwrite:
    """A file in a folder that takes no draft. Its content waits in memory."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.parts: list[bytes] = []

    def write(self, data: bytes) -> None:
        self.parts.append(data)

    def finish(self) -> None:
        _overwrite(self.path, b"".join(self.parts))


def _open(path: str, name: str, stack: ExitStack) -> _Stream | _Overwrite:
    if (inherited := _descriptor_behind(path)) is not None:
        os.write(inherited, b"")  # fails if it is closed, or open only for reading
        return _Stream(name, stack, os.dup(inherited))
    try:
        old = os.stat(path)
    except FileNotFoundError:
        folder = os.path.dirname(path) or "."
        if not path or not os.path.isdir(folder):
            cause = f"the folder {folder} does not exist" if path else "a file needs a name"
            raise file_error(path or "''", None, cause) from None
        return _Replacement(name, stack, None)

    try:
        descriptor = open_without_waiting(path, os.O_WRONLY)
    except OSError as error:
        if error.errno == errno.ENXIO and stat.S_ISFIFO(old.st_mode):
            return _Stream(name, stack, None)  # its reader may be waiting to give us IN first
        raise
    if not stat.S_ISREG(old.st_mode):
        return _Stream(name, stack, descriptor)
    os.close(descriptor)
    try:
        return _Replacement(name, stack, old)
    except OSError as error:
        if error.errno not in NAME_IS_FIXED:
            raise
        return _Overwrite(path)


def _regular_file(path: str, standard: int) -> tuple[int, int] | None:
    """What tells a file from all others. `-` is the descriptor `standard`."""
    with suppress(OSError):
        status = os.stat(standard if path == "-" else path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _descriptor_behind(path: str) -> int | None:
    """The descriptor that a name like /dev/stdout stands for. Reopened, it would lose its place."""
    if path == "-":
        return 1
    for _ in range(MAX_LINKS):
        folder, name = os.path.realpath(os.path.dirname(path)), os.path.basename(path)
        path = os.path.join(folder, name)
        is_number = name.isascii() and name.isdecimal() and len(name) <= 9
        if is_number and folder in ("/dev/fd", f"/proc/{os.getpid()}/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def _open_nameless(folder: str) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _overwrite(path: str, data: bytes) -> None:
    """Writes what lies past the old end first, so that a full disk spares the old content."""
    with open(open_bytes(path, os.O_WRONLY), "wb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            _write_all(file.fileno(), data[size:])
        except OSError:
            file.truncate(size)
            raise
        file.seek(0)
        _write_all(file.fileno(), data[:size])
        file.truncate(len(data))


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            import select

            select.select([], [descriptor], [])


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has had enough, which is no fault
    except OSError as error:
        raise file_error(name, None, f"cannot write: {error.strerror}") from error
