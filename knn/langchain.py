"""`KnnVectorStore`, which is a `knn.Store` for LangChain. It needs the extra `langchain`."""

# The methods take no stray options, as their bases do: a misspelt `filter` must not be ignored.
# mypy: disable-error-code="override"

from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from knn.errors import InputError
from knn.store import Hit, Record, Store

TEXT = "$page_content"  # the field of a record's metadata that holds its document's text


class KnnVectorStore(VectorStore):
    """Documents and their embeddings in `store`, which is in the folder `path` or in memory."""

    embeddings: Any = None  # in place of the base's property

    def __init__(self, embedding: Embeddings, path: Any = None) -> None:
        self.embeddings, self.store = embedding, Store(path, metric="cosine")

    @classmethod
    def from_texts(cls, texts: Any, embedding: Any, metadatas: Any = None, **options: Any) -> Any:
        made = cls(embedding, options.pop("path", None))
        made.add_texts(texts, metadatas, **options)
        return made

    def add_texts(
        self, texts: Any, metadatas: Any = None, ids: Any = None, batch_size: Any = None
    ) -> list[str]:
        texts = list(texts)
        metadatas = metadatas or [{}] * len(texts)
        if len(metadatas) != len(texts) or any(TEXT in each for each in metadatas):
            raise InputError(f"each text needs one dict of metadata, without the key {TEXT}")
        own = [str(uuid4()) if id is None else id for id in ids or [None] * len(texts)]
        fields = [{**each, TEXT: text} for each, text in zip(metadatas, texts, strict=True)]
        self.store.upsert(own, self.embeddings.embed_documents(texts), fields)
        return own

    def delete(self, ids: list[str]) -> bool:
        self.store.delete(ids)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [_document(record) for record in self.store.get(ids)]

    def similarity_search(self, query: str, k: int = 4, filter: Any = None) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, filter)]

    def similarity_search_by_vector(self, embedding: Any, k: int = 4, filter: Any = None) -> Any:
        return [_document(hit) for hit in self.store.search(embedding, k, where=filter)]

    def similarity_search_with_score(self, query: str, k: int = 4, filter: Any = None) -> Any:
        hits = self.store.search(self.embeddings.embed_query(query), k, where=filter)
        return [(_document(hit), hit.distance) for hit in hits]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: Any = 0.5, filter: Any = None
    ) -> list[Document]:
        vector = self.embeddings.embed_query(query)
        hits = {hit.id: hit for hit in self.store.search(vector, max(k, fetch_k), where=filter)}
        records = self.store.get(hits)
        vectors = [record.vector.tolist() for record in records]
        chosen = maximal_marginal_relevance(np.array(vector), vectors, lambda_mult, k)
        return [_document(hits[records[i].id]) for i in chosen]  # as they passed the filter

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return lambda distance: max(1 - distance, 0.0)


def _document(record: Hit | Record) -> Document:
    return Document(record.metadata.pop(TEXT, ""), id=str(record.id), metadata=record.metadata)
