"""The stores that `bench.store` compares, each behind the same calls."""

from pathlib import Path
from typing import Any

import knn

K = 10
SIGNS = {"$eq": "=", "$gte": ">=", "$lt": "<"}
Tests = list[tuple[str, str, Any]]  # a filter: fields, operators and values, which must all hold


def as_where(tests: Tests) -> dict[str, Any] | None:
    parts = [{field: {name: value}} for field, name, value in tests]
    return {"$and": parts} if len(parts) > 1 else parts[0] if parts else None


class Ours:
    package, queries = "knn", 200

    def __init__(self, folder: str) -> None:
        self.store = knn.Store(folder)
        self.add = self.upsert = self.store.upsert
        self.close = self.store.close

    def search(self, query: Any, tests: Tests) -> list[Any]:
        return [hit.id for hit in self.store.search(query, K, where=as_where(tests))]


class Bare:
    """The store's own saved index, with no ids, metadata or filters."""

    def __init__(self, folder: str) -> None:
        self.index = knn.Index.load(next(Path(folder).glob("store.vectors-*")), mmap=True)

    def search(self, query: Any, tests: Tests) -> Any:
        return self.index.search(query, K)


class Chroma:
    """With its default index, which is HNSW."""

    package, queries = "chromadb", 25

    def __init__(self, folder: str) -> None:
        import chromadb

        self.client = chromadb.PersistentClient(
            folder, chromadb.Settings(anonymized_telemetry=False)
        )
        self.collection = self.client.get_or_create_collection(
            "records", configuration={"hnsw": {"space": "cosine"}}, embedding_function=None
        )
        self.add, self.upsert = self.collection.add, self.collection.upsert
        self.close = self.client.close

    def search(self, query: Any, tests: Tests) -> list[Any]:
        wanted = ["metadatas", "distances"]
        found = self.collection.query(query, n_results=K, where=as_where(tests), include=wanted)
        return list(found["ids"][0])


class SqliteVec:
    """With the fields as metadata columns, and SQLite set as in a store."""

    package, queries = "sqlite-vec", 10

    def __init__(self, folder: str) -> None:
        import apsw  # since not every Python's sqlite3 can load extensions
        import sqlite_vec

        self.connection = apsw.Connection(f"{folder}/vec.sqlite")
        self.connection.enable_load_extension(True)
        sqlite_vec.load(self.connection)
        self.connection.pragma("journal_mode", "WAL")
        self.connection.pragma("synchronous", "FULL")
        self.connection.execute(
            "CREATE VIRTUAL TABLE IF NOT EXISTS records USING vec0(id text primary key,"
            " vector float[384] distance_metric=cosine, tenant text, year integer, score float)"
        )
        self.upsert, self.close = self.add, self.connection.close

    def add(self, ids: list[str], vectors: Any, metadata: list[dict[str, Any]]) -> None:
        rows = ((ids[i], vectors[i].data, *own.values()) for i, own in enumerate(metadata))
        with self.connection:
            self.connection.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", rows)

    def search(self, query: Any, tests: Tests) -> list[Any]:
        statement = "SELECT id, distance, tenant, year, score FROM records WHERE vector MATCH ?"
        statement += "".join(f" AND {field} {SIGNS[name]} ?" for field, name, _ in tests)
        values = query.data, *(value for _, _, value in tests), K
        return [row[0] for row in self.connection.execute(f"{statement} AND k = ?", values)]


STORES: dict[str, Any] = {"knn": Ours, "Chroma": Chroma, "sqlite-vec": SqliteVec}
