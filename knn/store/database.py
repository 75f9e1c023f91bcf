"""A store's SQLite database: its state, its records, and the log of its recent changes."""

import concurrent.futures.thread  # noqa: F401  (its hook for forks must run after the one here)
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from weakref import WeakSet
from zlib import crc32

from knn.errors import InputError
from knn.index import Index

VERSION, MEMORY = b"1", ":memory:"
WAIT_SECONDS = 3600  # for another process's lock
# Every table has a number, these two fields of bytes, and a checksum of all three.
TABLES = {"state": "version, json", "records": "id UNIQUE, metadata", "changes": "added, removed"}
SETTINGS = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST"
IDS_AT_ONCE = 500  # in one statement; an old SQLite allows 999
# This reads SQLite's index of the ids. Damage may give an id another type.
ALL_IDS = "SELECT number, CASE typeof(id) WHEN 'blob' THEN id ELSE x'' END FROM records ORDER BY id"
Row = tuple[int, Any, Any]


class State(NamedTuple):
    """What a store is at one moment."""

    metric: str
    dtype: str
    width: int = 0  # the length of the vectors, once there has been one
    issued: int = 0  # the next record's number, which is also its row in the index
    live: int = 0  # how many of those records have not been deleted or replaced
    purged: int = 0  # how many of the others have left the files
    generation: int = 0  # the number of the saved index, or 0 if there is none
    logged: int = 0  # how many changes have come since that was saved
    unsaved: int = 0  # how many records they have added or deleted
    checksum: int = 0  # of the live records' ids and numbers; see `checksum_of`

    def index_of(self, vectors: Any) -> Index:
        return Index(vectors, metric=self.metric, dtype=self.dtype)

    def verify(self, checksum: int) -> None:
        """Refuses a reading of all the records in which damage has hidden or repeated one."""
        if checksum != self.checksum:
            raise sqlite3.DatabaseError("the list of its records fails its checksum")


class Database:
    """One connection, which opens when it is needed. Threads take turns with it."""

    def __init__(self, path: str) -> None:
        self.path, self.lock, self.is_closed = path, threading.Lock(), False
        self.connection: Any = None
        self._has_verified_ids = False
        with _forking:
            _databases.add(self)

    def disconnect(self) -> None:
        if self.connection:
            self.connection = self.connection.close()

    __del__ = disconnect

    def close(self) -> None:
        with self.lock:
            self.is_closed = True
            self.disconnect()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Gives this thread the connection. A transaction is committed if the block ends well."""
        try:
            with self.lock:
                if self.is_closed:
                    raise InputError("the store is closed")
                if not self.connection:
                    os.makedirs(os.path.dirname(self.path) or ".", exist_ok=True)
                    new = sqlite3.connect(self.path, timeout=WAIT_SECONDS, check_same_thread=False)
                    self.connection = new.executescript(SETTINGS).connection
                with self.connection:
                    yield
        except (sqlite3.OperationalError, sqlite3.DataError, OSError) as error:
            raise InputError(f"{self.path}: cannot use the store: {error}") from error
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise InputError(f"{self.path}: the store is damaged: {error}") from error

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[State]:
        with self.in_use():
            self.run("BEGIN IMMEDIATE" if writes else "BEGIN")
            _, version, state = self.row("state", 0)
            if version != VERSION:
                raise InputError(f"{self.path}: the store has format {int(version)}: upgrade knn")
            yield State(*json.loads(state))

    def state(self) -> State:
        with self.transaction() as state:
            return state

    def run(self, statement: str, *values: object) -> Any:
        return self.connection.execute(statement, values).fetchall()

    def select(self, table: str, condition: str, *values: object) -> list[Row]:
        """Reads the rows that meet a condition, and verifies their checksums."""
        rows = self.run(f"SELECT * FROM {table} WHERE {condition}", *values)
        for n, a, b, crc in rows:
            if type(a) is not bytes or type(b) is not bytes or crc != crc32(b, crc32(a, n)):
                raise sqlite3.DatabaseError(f"row {n} of the table {table} fails its checksum")
        return [row[:3] for row in rows]

    def row(self, table: str, number: int) -> Row:
        if not (rows := self.select(table, "number = ?", number)):
            raise sqlite3.DatabaseError(f"row {number} of the table {table} is missing")
        return rows[0]

    def records(self, ids: list[bytes], state: State) -> dict[bytes, Row]:
        """Finds the records that have those ids.

        Damage to SQLite's index of the ids could make a record look unknown. So the first time
        that an id is not found, that whole index is verified.
        """
        found = {}
        for first in range(0, len(ids), IDS_AT_ONCE):
            some = ids[first : first + IDS_AT_ONCE]
            for row in self.select("records", f"id IN ({','.join('?' * len(some))})", *some):
                found[row[1]] = row
        if not self._has_verified_ids and found.keys() != set(ids):
            state.verify(checksum_of(self.connection.execute(ALL_IDS)))
            self._has_verified_ids = True
        return found

    def insert(self, table: str, first: int, fields: Iterable[tuple[Any, Any]]) -> None:
        checked = ((n, a, b, crc32(b, crc32(a, n))) for n, (a, b) in enumerate(fields, first))
        self.connection.executemany(f"REPLACE INTO {table} VALUES (?, ?, ?, ?)", checked)

    def set_state(self, state: State) -> None:
        self.insert("state", 0, [(VERSION, json.dumps(state).encode())])


def checksum_of(records: Iterable[tuple[Any, ...]]) -> int:
    """Adds up a checksum of each record's id and number, so that their order does not matter."""
    return sum(crc32(record[1], record[0]) for record in records)


def decoded(records: list[Row]) -> Any:
    """Returns each record's number, id and metadata. One call is quicker than one for each."""
    return json.loads(b"[%b]" % b",".join(b"[%d,%b,%b]" % record for record in records))


def _before_fork() -> None:
    """Waits for all calls and closes the files, since SQLite's locks go wrong in a child."""
    _held.enter_context(_forking)
    for database in list(_databases):
        _held.enter_context(database.lock)
        if database.path != MEMORY:
            database.disconnect()


def _resume() -> None:
    _held.pop_all().close()


_databases: WeakSet[Database] = WeakSet()
_forking, _held = threading.Lock(), ExitStack()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_resume, after_in_child=_resume)
