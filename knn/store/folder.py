"""A store's files, and the index that follows them. It makes, rewrites and purges them."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from knn.errors import InputError
from knn.index import Index
from knn.store.database import MEMORY, TABLES, Database, State, checksum_of
from knn.system.log import warning

SAVED_INDEX, DRAFTS = "store.vectors-{}", ".knn-*.tmp"  # a save that is killed may leave a draft
CHANGE_BYTES, CHANGES_AT_ONCE = 1 << 18, 64  # a larger change takes several rows of the log
# A rewrite needs so many changed records, which are also a share of all. `close` asks for less.
FEWEST_UNSAVED, UNSAVED_SHARE, CLOSING_SHARE = 1000, 1 / 16, 1 / 128
REST_FACTOR = 4  # the pause after a rewrite over its time, so that a bulk load has few of them


class Replica:
    """The saved index, with the logged changes made to it. Use it in a transaction."""

    def __init__(self, database: Database) -> None:
        self._database, self._generation = database, -1

    def index(self, state: State) -> Index:
        """Brings the index up to a state that has had vectors, and returns it."""
        if state.generation != self._generation:
            if state.generation:
                file = Path(self._database.path).with_name(SAVED_INDEX.format(state.generation))
                self._index = Index.load(file, mmap=True)
            else:
                self._index = state.index_of(np.empty((0, state.width)))
            self._generation, self._logged, self._calls = state.generation, 0, list[Any]()
        while self._calls or self._logged < state.logged:
            if not self._calls:
                self._read_log(state)
            call, argument, length = self._calls[0]
            if len(self._index) != length:  # or else Ctrl-C came just after this call
                call(argument)
            del self._calls[0]
        if len(self._index) != state.live:
            raise sqlite3.DatabaseError("the saved index belongs to another store")
        return self._index

    def _read_log(self, state: State) -> None:
        """Turns some changes into calls of the index, each with the length that it leads to."""
        index, last = self._index, min(self._logged + CHANGES_AT_ONCE, state.logged)
        log = [self._database.row("changes", number) for number in range(self._logged, last)]
        added = np.frombuffer(b"".join(row[1] for row in log), (index[:0].dtype, (state.width,)))
        removed = np.frombuffer(b"".join(row[2] for row in log), "<i8")
        longer = len(index) + len(added)
        calls = [(index.add, added, longer), (index.remove, removed, longer - len(removed))]
        self._calls, self._logged = calls, last


class Folder:
    """The files at `path`, or a database in memory. A new store begins in `state`."""

    def __init__(self, path: Any, state: State) -> None:
        self._path = path = None if path is None else Path(path).absolute()
        self.writer = writer = Database(str(path / "store.sqlite") if path else MEMORY)
        self.reader = Database(writer.path) if path else writer  # so that it waits for no writer
        self.replica, self._rests_until = Replica(self.reader), 0.0
        with writer.in_use():
            had_index = path and any(path.glob(SAVED_INDEX.format("*")))
            if writer.run("SELECT 1 FROM sqlite_master"):
                return
            if had_index:
                raise sqlite3.DatabaseError("this file is missing or empty")
            writer.connection.executescript("PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL")
            with suppress(sqlite3.OperationalError):  # another process is making the store too
                writer.run("PRAGMA journal_mode = WAL")
            writer.run("BEGIN IMMEDIATE")
            if not writer.run("SELECT 1 FROM sqlite_master"):
                for name, own in TABLES.items():
                    writer.run(f"CREATE TABLE {name} (number INTEGER PRIMARY KEY, {own}, crc)")
                writer.set_state(state)

    def change(self, ids: list[bytes], vectors: Any, metadata: list[bytes]) -> None:
        """Deletes the records with those ids, and adds one for each vector, in one commit."""
        with (writer := self.writer).transaction(writes=True) as state:
            width = vectors.shape[1] if metadata else state.width
            if state.width not in (0, width):
                raise InputError(f"each vector must have {state.width:,} values, not {width:,}")
            old = writer.records(ids, state).values()
            removed = [number for number, _, _ in old]
            if not metadata and not removed:
                return
            writer.connection.executemany("DELETE FROM records WHERE number = ?", zip(removed))
            writer.insert("records", state.issued, zip(ids, metadata, strict=False))
            n = vectors.nbytes // CHANGE_BYTES + 1
            added, gone = np.array_split(vectors, n), np.array_split(np.array(removed, "<i8"), n)
            writer.insert("changes", state.logged, zip(added, gone, strict=True))
            issued, live = state.issued + len(vectors), state.live + len(vectors) - len(removed)
            logged, unsaved = state.logged + n, state.unsaved + len(vectors) + len(removed)
            new = enumerate(ids if metadata else [], state.issued)
            checksum = state.checksum + checksum_of(new) - checksum_of(old)
            state = state._replace(width=width, issued=issued, live=live, checksum=checksum)
            writer.set_state(state := state._replace(logged=logged, unsaved=unsaved))
        self._shorten_log(state, max(FEWEST_UNSAVED, UNSAVED_SHARE * state.live))

    def _shorten_log(self, state: State, fewest: float) -> None:
        """Rewrites the index after `fewest` changed records. A failure loses nothing: it warns."""
        start = time.monotonic()
        if not self._path:
            with self.writer.transaction(writes=True) as state:
                self.replica.index(state)
                self.writer.run("DELETE FROM changes")
        elif state.unsaved >= fewest and start > self._rests_until:
            try:
                self._rewrite(self._path, state)
            except (InputError, MemoryError) as error:
                warning("the store's recent changes stay in its log: %s", error)
            self._rests_until = time.monotonic() + REST_FACTOR * (time.monotonic() - start)

    def close(self) -> None:
        """Writes both files anew if records were deleted, since SQLite's pages keep remains."""
        self.replica, self._rests_until = Replica(self.reader), 0.0
        with closing(self.writer), closing(self.reader):
            if not self._path or self.writer.is_closed:
                return
            seen = self.reader.state()
            if (deleted := seen.issued - seen.live) == seen.purged:
                return self._shorten_log(seen, max(1, CLOSING_SHARE * seen.live))
            self._rewrite(self._path, seen, vacuums=True)
            with self.writer.transaction(writes=True) as state:
                self.writer.set_state(state._replace(purged=deleted))

    def _rewrite(self, path: Path, seen: State, vacuums: bool = False) -> None:
        """Saves the index under the next name. One commit then names it and empties the log."""
        with self.writer.transaction(writes=True) as state:
            if state.unsaved and state.generation == seen.generation:  # or another was first
                index = Replica(self.writer).index(state)
                state = state._replace(generation=state.generation + 1, logged=0, unsaved=0)
                _save(index, path / SAVED_INDEX.format(state.generation))
                self.writer.run("DELETE FROM changes")
                self.writer.set_state(state)
            unused = {*path.glob(SAVED_INDEX.format("*")), *path.glob(DRAFTS)}
        with self.writer.in_use():
            if vacuums:
                self.writer.run("VACUUM")
            # This empties SQLite's journal, and so waits for the readers of older states.
            while self.writer.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                time.sleep(0.01)  # another process is at it
            kept = state.generation, state.generation + 1  # another may be writing the next by now
            for file in unused - {path / SAVED_INDEX.format(number) for number in kept}:
                file.unlink(missing_ok=True)


def _save(index: Index, file: Path) -> None:
    """Saves an index, and waits until it is on the disk, with its name if the system allows."""
    index.save(file)
    for each in [file, file.parent] if os.name == "posix" else [file]:
        os.fsync(descriptor := os.open(each, os.O_WRONLY if each is file else os.O_RDONLY))
        os.close(descriptor)
