"""Opens what a user gives us to read: a file or standard input, unpacked if it is gzip."""

import io
import os
import re
import stat
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, NamedTuple, TextIO

from knn.errors import InputError, file_error
from knn.limits import FREELY_UNPACKED_BYTES, MAX_EXPANSION
from knn.system import cleanup

DESCRIPTORS = "/proc/self/fd"
GZIP = b"\x1f\x8b"
HEAD_BYTES = 64  # enough to detect the format and the encoding
PIECE_BYTES = 1 << 20  # read at once
OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\x93NUMPY": "a NumPy array",
    b"knnindex": "a saved index",
    b"{\\rtf": "rich text",
    b"\x89HDF": "HDF5",
    b"ply\n": "PLY",
    b"ply\r": "PLY",
}
ARFF = rb"(?im)^\s*@relation\b"
LIBSVM = rb"[-+0-9.,]+( qid:\d+)?([ \t]+\d+:[-+0-9.eE]+){2}|[-+]1 \d+:"
VECTOR_ENDINGS = ".fvecs", ".bvecs", ".ivecs", ".fbin", ".f16bin", ".u8bin", ".i8bin", ".ibin"
OTHER_ENDINGS = {".arff": "ARFF", ".libsvm": "LIBSVM", ".svmlight": "LIBSVM"}
OTHER_ENDINGS |= dict.fromkeys(VECTOR_ENDINGS, "a file of vectors")


class Input(NamedTuple):
    name: str
    head: bytes
    stream: BinaryIO  # all the bytes, the head included
    mappable: bool = False  # whether the stream is the whole of a regular file

    def encoding(self, named: str | None = None) -> str:
        """Picks the encoding: by a byte order mark, or else the `named` one, or else by a guess."""
        if self.head.isascii() and b"\0" not in self.head:  # saves most runs from importing json
            return named or "utf-8"
        import json

        form = json.detect_encoding(self.head)
        return form if form in ("utf-8-sig", "utf-16", "utf-32") else named or form


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def ending_of(path: str) -> str:
    """Returns a name's ending, ignoring the suffix that big-ann-benchmarks gives a cropped file."""
    stem, ending = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if ending.startswith(".crop_nb_") else ending


def file_of(path: str) -> str:
    """Returns the path without the name of a data set in it, as in FILE.hdf5:NAME."""
    named = re.fullmatch(r"(?i)(.+\.(?:hdf5|h5)):.+", path) if ":" in path else None
    return named[1] if named and not os.path.exists(path) else path


def as_text(stream: IO[bytes], encoding: str) -> TextIO:
    """Decodes a stream. A byte that does not decode becomes a surrogate, for `in_utf8` to find."""
    return io.TextIOWrapper(stream, encoding, "surrogateescape")


def in_utf8(text: str, encoding: str, name: str, line: int) -> bytes:
    """Encodes text from `as_text`, or refuses it if it did not decode. It begins on `line`."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        line += text.count("\n", 0, error.start)
        raise file_error(name, line, not_in(encoding)) from error


def not_in(encoding: str) -> str:
    return f"this cannot be read as {encoding}: name its encoding with --encoding"


def other_format(source: Input) -> str | None:
    """Says what a file is, if it is known to be neither a job nor a table in text."""
    head, ending = source.head, ending_of(source.name.removesuffix(".gz"))
    if b"@" in head and re.search(ARFF, head):
        return "ARFF"
    if b":" in head and re.match(LIBSVM, head):
        return "LIBSVM"
    found = (kind for magic, kind in OTHER_FORMATS.items() if head.startswith(magic))
    return next(found, OTHER_ENDINGS.get(ending))


def is_binary(source: Input, encoding: str | None) -> bool:
    """Says whether a file begins with several characters that no text has."""
    if b"\0" not in source.head and source.head.isascii():
        return False
    text = source.head.decode(source.encoding(encoding), "replace")
    undecoded = text.count("\ufffd") if b"\0" in source.head else 0
    return undecoded + sum(each < "\t" or "\r" < each < "\x1a" for each in text) > 2


@contextmanager
def open_input(path: str) -> Iterator[Input]:
    name = name_of(path)
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            mappable = stat.S_ISREG(os.fstat(file.fileno()).st_mode) and file.tell() == 0
            head = file.read(HEAD_BYTES)
            if mappable:
                file.seek(0)
            source = Input(name, head, file if mappable else _rewound(head, file.read), mappable)
            yield _unpacked(source) if head.startswith(GZIP) else source
    except OSError as error:
        error.filename = name  # a descriptor or a failed read has none
        raise


def lasting_path(source: Input, owner: object) -> str:
    """Returns a path that holds the input for as long as `owner` lives.

    A table is read more than once, and libraries open it by name, so a stream is copied to TMPDIR.
    On Linux the copy is unlinked, so even a kill leaves nothing.
    """
    has_descriptors = sys.platform == "linux" and os.path.isdir(DESCRIPTORS)
    if source.mappable and has_descriptors:
        descriptor = os.dup(source.stream.fileno())
    elif source.mappable and isinstance(source.stream.name, str):
        return os.path.realpath(source.stream.name)
    else:
        import shutil
        import tempfile

        try:
            descriptor, path = tempfile.mkstemp(prefix="knn-")
            cleanup.at_end(remove := weakref.finalize(owner, os.unlink, path))
            if has_descriptors:
                remove()
            with open(descriptor, "wb", closefd=not has_descriptors) as copy:
                shutil.copyfileobj(source.stream, copy)
        except OSError as error:
            cause = f"cannot keep a copy in TMPDIR: {error.strerror}"
            raise file_error(source.name, None, cause) from error
        if not has_descriptors:
            return path
    weakref.finalize(owner, os.close, descriptor)
    return f"{DESCRIPTORS}/{descriptor}"


@contextmanager
def refusing(name: str, cause: str, *kinds: type[BaseException]) -> Iterator[None]:
    """Refuses a file for that `cause`, if a library raises one of these `kinds` of error on it."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        raise file_error(name, None, cause) from error


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    """Refuses a small file that would fill the memory or the disk."""
    if unpacked > max(FREELY_UNPACKED_BYTES, MAX_EXPANSION * packed):
        cause = f"this unpacks to over {MAX_EXPANSION} times its size"
        cause += "; if that is meant, store it unpacked"
        raise file_error(name, None, cause)


def _unpacked(source: Input) -> Input:
    import gzip
    import zlib

    packed = 0

    def read_packed(size: int) -> bytes:
        nonlocal packed
        packed += len(data := source.stream.read(size))
        return data

    file = gzip.GzipFile(fileobj=_rewound(b"", read_packed), mode="rb")

    def read(size: int) -> bytes:
        check_expansion(source.name, packed, file.tell())
        try:
            return file.read(min(size, PIECE_BYTES))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            cause = "cut short" if isinstance(error, EOFError) else "damaged"
            raise file_error(source.name, None, f"the gzip data is {cause}") from error

    return Input(source.name, head := read(HEAD_BYTES), _rewound(head, read))


def _rewound(head: bytes, read: Callable[[int], bytes]) -> BinaryIO:
    """Returns a stream of `head`, which was already read, and then of what `read` gives."""
    taken = io.BytesIO(head)

    class Raw(io.RawIOBase):
        def readable(self) -> bool:
            return True

        def readinto(self, buffer: Any) -> int:
            data = taken.read(len(buffer)) or read(len(buffer))
            buffer[: len(data)] = data
            return len(data)

    return io.BufferedReader(Raw())
