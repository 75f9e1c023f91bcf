"""`Store`. A change goes only to SQLite. A read first brings the index up to date from there."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knn.errors import InputError
from knn.limits import whole_number
from knn.packed import dtype_named
from knn.store.database import State, decoded
from knn.store.filters import KINDS, Column, matching
from knn.store.folder import Folder

Fields = dict[str, Any]
ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
MOST_COLUMNS = 32  # that filters have needed, and that stay in memory


class Hit(NamedTuple):
    id: str | int
    distance: float
    metadata: Fields


class Record(NamedTuple):
    id: str | int
    vector: NDArray[Any]
    metadata: Fields


class Store(AbstractContextManager["Store"]):
    """Vectors with ids and metadata, in the folder `path` or in memory, and their exact search.

    A new store is cosine and float32 by default, and one that is opened keeps its own.
    """

    def __init__(self, path: Any = None, *, metric: str | None = None, dtype: Any = None) -> None:
        dtype = None if dtype is None else dtype_named(dtype)
        new = State(metric or "cosine", dtype or "float32")
        new.index_of(np.empty((0, 2)))  # refuses a wrong metric before any file is made
        self._folder = Folder(path, new)
        self._reader = self._folder.reader
        self._columns = lru_cache(MOST_COLUMNS)(partial(Column, self._reader))
        self._kind = own = self._reader.state()
        if metric not in (None, own.metric) or dtype not in (None, own.dtype):
            raise InputError(f"{path}: the store is {own.metric} and {own.dtype}, and stays so")
        self.get([])  # maps the index, and so finds damage

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._reader.state().live

    def __contains__(self, id: str | int) -> bool:
        return bool(self.get([id]))

    def upsert(self, ids: Iterable[str | int], vectors: ArrayLike, metadata: Any = None) -> None:
        """Adds a record for each id, in place of any that has it. It adds all or none."""
        keys = _encoded_ids(ids)
        if repeated := [key for key, count in Counter(keys).items() if count > 1]:
            raise InputError(f"the id {json.loads(repeated[0])!r} is given more than once")
        given = [{}] * len(keys) if metadata is None else metadata
        texts = [_encoded(each, f"metadata[{i}]") for i, each in enumerate(given)]
        rows = self._kind.index_of(vectors)[:] if keys or np.size(vectors) else np.empty(0)
        if not len(keys) == len(rows) == len(texts):
            counts = f"{len(keys):,} ids, {len(rows):,} vectors and {len(texts):,} metadata"
            raise InputError(f"there are {counts}: give one of each for every record")
        self._folder.change(keys, rows, texts)

    def delete(self, ids: Iterable[str | int]) -> None:
        """Deletes the records with those ids. An id that no record has is no error."""
        self._folder.change(list(set(_encoded_ids(ids))), np.empty(0), [])

    def get(self, ids: Iterable[str | int]) -> list[Record]:
        """Returns the records with those ids, in that order. It leaves out the unknown ids."""
        keys = _encoded_ids(ids)
        with self._reader.transaction() as state:
            known = self._reader.records(keys, state)
            found = decoded([known[key] for key in keys if key in known])
            rows = [row for row, _, _ in found]
            vectors: Any = self._folder.replica.index(state)[rows] if state.width else []
        return [Record(id, vectors[i], metadata) for i, (_, id, metadata) in enumerate(found)]

    def search(self, query: ArrayLike, k: int, *, where: Fields | None = None) -> list[Any]:
        """Lists up to k hits that pass `where`, nearest first. A 2-D query gets a list a row."""
        if query is None:  # which would ask the index for its own points' neighbours
            raise InputError("the query is None")
        k = whole_number(k, "k", 1)
        where = {} if where is None else json.loads(_encoded(where, "the filter"))
        with self._reader.transaction() as state:
            allowed = matching(where, self._columns, state) if where else None
            if state.live:
                index, k = self._folder.replica.index(state), min(k, state.live)
            else:  # an empty index checks the query, and gives the result its shape
                width = state.width or np.array(query, object, ndmin=1).shape[-1]
                index, k, allowed = state.index_of(np.empty((0, width))), 1, np.empty(0, bool)
            distances, rows = index.search(query, k, where=allowed)
            hits = list(map(self._hits, np.atleast_2d(distances), np.atleast_2d(rows)))
        return hits[0] if rows.ndim == 1 else hits

    def close(self) -> None:
        """Removes all that is left of deleted records from the files, and closes them."""
        self._folder.close()

    def _hits(self, distances: NDArray[Any], rows: NDArray[Any]) -> list[Hit]:
        found = decoded([self._reader.row("records", row) for row in rows.tolist() if row >= 0])
        return [Hit(id, distances.item(i), metadata) for i, (_, id, metadata) in enumerate(found)]


def _encoded_ids(ids: Iterable[str | int]) -> list[bytes]:
    """Encodes some ids as JSON, in which 7 and "7" differ, and no number is too large."""
    if isinstance(ids, str | bytes) or not np.iterable(ids):
        raise InputError(f"ids must be a list, even of one id, not {type(ids).__name__}")
    return [_encoded(id, "an id", (str, int), "text or a whole number") for id in ids]


def _encoded(value: Any, what: str, types: Any = dict, in_words: str = "a dict") -> bytes:
    """Encodes a value as JSON. It must have one of those types."""
    try:
        if isinstance(plain := _plain(value), types) and not isinstance(plain, bool):
            return ENCODER.encode(plain).encode("utf-8", "surrogatepass")
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"JSON cannot hold {what}: {error}") from None
    raise InputError(f"{what} must be {in_words}, not {type(value).__name__}")


def _plain(value: Any) -> Any:
    """Converts NumPy's values, and refuses the keys that the encoder would turn into text."""
    if type(value) in KINDS:
        return value
    if isinstance(value, dict):
        if others := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"the key {others[0]!r} is not text")
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    is_numpy = isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufU"
    return value.tolist() if is_numpy else value
