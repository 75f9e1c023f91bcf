"""Where cached files live. Binaries are code, so a folder is used only if it can be trusted."""

import logging
import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

log = logging.getLogger("knn")


def cache_folders() -> tuple[Path, ...]:
    """The folders to read, in order. Only the last is written to, if any can be."""
    return _resolve(
        os.environ.get("KNN_CACHE_DIR", ""),
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"),
    )


def own_folder() -> Path | None:
    """The folder that takes new files."""
    folders = cache_folders()
    return folders[-1] if folders and _writable(folders[-1]) else None


def temporary_folder() -> Path | None:
    """A private folder for a user who has no home to write to."""
    for root in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/var/tmp")):
        folder = Path(root, f"knn-{os.getuid()}")
        if make_folder(folder) and folder.lstat().st_uid == os.getuid() and is_trusted(folder):
            return folder
    return None


def make_folder(folder: Path) -> bool:
    """Makes a private folder unless it is there. True if it can be written to."""
    if not os.path.isdir(folder):
        if folder.parent != folder:
            make_folder(folder.parent)  # `parents=True` would leave their mode to the umask
        with suppress(OSError):
            folder.mkdir(mode=0o700)
    return _writable(folder)


def has_room(folder: Path, size: int) -> bool:
    """Whether a file of this size can be written. Only trying shows a quota."""
    path = folder / f"{os.urandom(6).hex()}.tmp"
    try:
        path.write_bytes(bytes(size))
    except OSError:
        return False
    finally:
        with suppress(OSError):
            path.unlink()
    return True


def read_trusted(path: Path | str) -> bytes | None:
    """A file's bytes, unless it is missing or any user could have written it."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            mode = os.fstat(file.fileno()).st_mode
            return file.read() if stat.S_ISREG(mode) and not mode & stat.S_IWOTH else None
    except OSError:
        return None


def write_whole(path: Path, data: bytes) -> bool:
    """Writes and renames, so that readers need no lock, on NFS too. False if that failed."""
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return False
    return True


@cache
def _resolve(named: str, home: str) -> tuple[Path, ...]:
    folders = []
    choices = [Path(named).absolute()] if named else []
    if os.path.isabs(home):
        choices.append(Path(home, "knn"))
    for folder in choices:
        writable = make_folder(folder)
        if not (os.path.isdir(folder) and os.access(folder, os.X_OK)):
            if named and folder == choices[0]:
                log.info("not using the cache %s, which cannot be opened or made", folder)
            continue
        if not is_trusted(folder):
            log.warning("not using the cache %s, because other users can write to it", folder)
            continue
        folders.append(folder)
        if writable:
            return tuple(folders)
    spare = temporary_folder()
    return (*folders, spare) if spare else tuple(folders)


def _writable(folder: Path) -> bool:
    """Root may write anywhere, but leaves a folder alone that was made read-only."""
    allowed = os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)
    return allowed and bool(folder.stat().st_mode & 0o222)


def is_trusted(folder: Path) -> bool:
    """Whether no stranger could have filled or replaced the folder.

    A teacher's folder has another owner and is fine. Inside a folder like /tmp, where
    anyone may claim a name, the owner must be this user or root.
    """
    folder = folder.resolve()
    child = folder.stat()
    if child.st_mode & stat.S_IWOTH:
        return False
    for parent in map(os.stat, folder.parents):
        if parent.st_mode & stat.S_IWOTH and not (
            parent.st_mode & stat.S_ISVTX and child.st_uid in (0, os.getuid())
        ):
            return False
        child = parent
    return True
