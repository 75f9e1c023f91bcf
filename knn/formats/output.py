"""Writes a result: a file whole or not at all, a stream as it comes."""

import errno
import fnmatch
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from types import SimpleNamespace
from typing import Protocol

import numpy as np

from knn.arrays import Integers
from knn.errors import file_error
from knn.system.cleanup import on_abort
from knn.system.files import open_bytes, open_without_waiting

DRAFT = ".knn-{}.tmp"
LARGE_BYTES = 1 << 20  # beside this much output, listing a folder takes no time
MAX_LINKS = 40  # what Linux follows
# A file may be writable where its name is not: a foreign or sticky folder, or a mount point.
NAME_IS_FIXED = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS)

Write = Callable[[bytes], object]


class Output(Protocol):
    def write(self, data: bytes, /) -> object: ...


def label_lines(labels: Integers) -> bytes:
    """Writes labels, none of them negative, one to a line."""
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


@contextmanager
def open_output(path: str, *inputs: str) -> Iterator[Output]:
    """Opens `path` for writing. A file changes only if the block ends well.

    Whatever can be known to fail is reported on entry. `-` is standard output.
    None of the `inputs` may be the same file, since it would be lost.
    """
    name = "standard output" if path == "-" else path
    for source in inputs:
        if (file := _regular_file(source, 0)) and file == _regular_file(path, 1):
            raise file_error(name, None, "this is the input too; give the output another name")
    with ExitStack() as stack:
        with _blaming(name):
            write = _open(path, stack)
        yield SimpleNamespace(write=_blaming(name)(write))
        with _blaming(name):
            write(b"")  # the reader of a pipe waits even for nothing
            stack.close()


def _open(path: str, stack: ExitStack) -> Write:
    if (inherited := _descriptor_behind(path)) is not None:
        os.write(inherited, b"")  # fails if it is closed, or open only for reading
        return partial(_write_all, inherited)
    try:
        descriptor = open_without_waiting(path, os.O_WRONLY)
    except FileNotFoundError:
        if not (path and os.path.isdir(folder := os.path.dirname(path) or ".")):
            cause = f"the folder {folder} does not exist" if path else "a file needs a name"
            raise file_error(path or "''", None, cause) from None
        return stack.enter_context(_replacing(os.path.realpath(path), None))
    except OSError as error:
        if error.errno != errno.ENXIO or not stat.S_ISFIFO(os.stat(path).st_mode):
            raise
        # The pipe has no reader yet, and that may be waiting to give us IN first.
        pipe = cache(lambda: stack.enter_context(open(path, "wb", buffering=0)))  # noqa: SIM115
        return lambda data: _write_all(pipe().fileno(), data)
    if not stat.S_ISREG((old := os.fstat(descriptor)).st_mode):
        stack.callback(os.close, descriptor)
        return partial(_write_all, descriptor)
    os.close(descriptor)
    try:
        return stack.enter_context(_replacing(os.path.realpath(path), old))
    except OSError as error:
        if error.errno not in NAME_IS_FIXED:
            raise
        return stack.enter_context(_overwriting(path))


@contextmanager
def _replacing(path: str, old: os.stat_result | None) -> Iterator[Write]:
    """Writes a draft beside the file, and renames it over the file at the end.

    Where the system allows, the draft has no name until then, so even a kill does not leave it.
    Elsewhere its writer locks it, and a large output removes the drafts that nobody has locked.
    """
    folder = os.path.dirname(path)
    draft = os.path.join(folder, DRAFT.format(os.urandom(6).hex()))

    def discard() -> None:
        with suppress(OSError):
            os.unlink(draft)

    with on_abort(discard), ExitStack() as stack:
        stack.callback(discard)
        nameless = _open_nameless(folder)
        with open(draft if nameless is None else nameless, "xb", buffering=0) as file:
            descriptor = file.fileno()
            if nameless is None and _lock(descriptor) and os.name == "posix":
                stack.callback(os.close, os.dup(descriptor))  # keeps the lock until the rename
            if old and hasattr(os, "fchown"):  # Windows gives it the folder's rights
                for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError):
                        os.fchown(descriptor, *owner)
                with suppress(OSError):  # not every file system has modes
                    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            yield partial(_write_all, descriptor)
            if nameless is not None:
                # With a folder's descriptor, even an unused one, Python follows the link.
                os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
            elif file.tell() >= LARGE_BYTES:
                _remove_abandoned(folder, draft)
        try:
            os.replace(draft, path)
        except OSError as error:
            if error.errno not in NAME_IS_FIXED:
                raise
            with open(draft, "rb") as whole, _overwriting(path) as write:
                write(whole.read())


@contextmanager
def _overwriting(path: str) -> Iterator[Write]:
    """Collects the content in memory, and writes it over the file at the end.

    What lies past the old end is written first, so that a full disk spares the old content.
    """
    content = bytearray()
    yield content.extend
    with open(open_bytes(path, os.O_WRONLY), "wb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            _write_all(file.fileno(), content[size:])
        except OSError:
            file.truncate(size)
            raise
        file.seek(0)
        _write_all(file.fileno(), content[:size])
        file.truncate(len(content))


def _regular_file(path: str, standard: int) -> tuple[int, int] | None:
    """Identifies a regular file by device and inode. `-` is the descriptor `standard`."""
    with suppress(OSError):
        status = os.stat(standard if path == "-" else path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _descriptor_behind(path: str) -> int | None:
    """Finds the descriptor behind a name like /dev/stdout. Reopened, it would lose its place."""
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


def _lock(descriptor: int) -> bool:
    """Returns False if another process has the lock, or if the file system has no locks."""
    with suppress(OSError, ImportError):
        if os.name == "posix":  # Windows needs none, since it removes no file that is open
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove_abandoned(folder: str, own: str) -> None:
    with suppress(OSError):
        for name in fnmatch.filter(os.listdir(folder), DRAFT.format("?" * 12)):
            with suppress(OSError):
                path = os.path.join(folder, name)
                if path != own and os.lstat(path).st_size >= LARGE_BYTES:  # no link or pipe is
                    with open(path, "r+b") as file:  # NFS locks only what is open for writing
                        is_abandoned = _lock(file.fileno())
                    if is_abandoned:
                        os.unlink(path)


def _open_nameless(folder: str) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _write_all(descriptor: int, data: bytes | bytearray) -> None:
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
