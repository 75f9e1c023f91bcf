"""LangChain's standard tests of a vector store, and what they leave out."""

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from langsmith import tracing_context

import knn
from knn.langchain import KnnVectorStore


@pytest.fixture(autouse=True)
def nothing_is_traced():
    """Whatever the developer's environment says, nothing is sent to LangSmith."""
    with tracing_context(enabled=False):
        yield


@pytest.mark.anyio
class TestStandard(VectorStoreIntegrationTests):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def vectorstore(self, path):
        made = KnnVectorStore(self.get_embeddings(), path)
        with made.store:
            yield made


class Compass(Embeddings):
    DIRECTIONS = {"east": (1, 0), "near east": (24, 7), "north east": (3, -4), "west": (-1, 0)}  # noqa: RUF012

    def embed_query(self, text):
        return [*self.DIRECTIONS[text], 0, 0, 0, 0]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


@pytest.fixture
def compass():
    texts = list(Compass.DIRECTIONS)
    return KnnVectorStore.from_texts(texts, Compass(), [{"n": n} for n in range(4)], ids=texts)


def texts_of(documents):
    return [document.page_content for document in documents]


def test_scores_are_distances_and_relevances_are_cosines_from_0_to_1(compass):
    distances = [score for _, score in compass.similarity_search_with_score("east")]
    relevances = [score for _, score in compass.similarity_search_with_relevance_scores("east")]
    assert distances == pytest.approx([0, 0.04, 0.4, 2], abs=1e-6)
    assert relevances == pytest.approx([1, 0.96, 0.6, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("similarity", {"k": 2}, ["near east", "north east"]),
        ("similarity_score_threshold", {"score_threshold": 0.7}, ["near east"]),
        ("mmr", {"k": 2, "lambda_mult": 0.1}, ["near east", "west"]),
        ("mmr", {"k": 2, "lambda_mult": 0.1, "fetch_k": 2}, ["near east", "north east"]),
    ],
)
def test_each_kind_of_retriever_takes_a_filter(compass, kind, options, expected):
    def retrieved(**more):
        return compass.as_retriever(search_type=kind, search_kwargs=options | more).invoke("east")

    assert texts_of(retrieved(filter={"n": {"$gt": 0}})) == expected
    assert retrieved(filter={"n": 9}) == []
    with pytest.raises(TypeError, match="where"):
        retrieved(where={"n": 1})


def test_documents_come_back_from_the_folder(path):
    documents = [Document("east", id="e", metadata={"page_content": 1, "tags": ["a"]})]
    KnnVectorStore.from_documents(documents, Compass(), path=path).store.close()
    assert KnnVectorStore(Compass(), path).similarity_search("west") == documents


def test_the_indexing_api_adds_and_cleans_up():
    made, manager = KnnVectorStore(Compass()), InMemoryRecordManager("test")
    for texts in ["east", "west"], ["west", "near east"]:
        index(list(map(Document, texts)), manager, made, cleanup="full", key_encoder="sha256")
    assert texts_of(made.similarity_search("east")) == ["near east", "west"]


def test_a_bad_call_changes_nothing(compass):
    for metadatas in [{}, {}], [{"$page_content": "mine"}]:
        with pytest.raises(knn.InputError, match="each text needs one dict"):
            compass.add_texts(["east"], metadatas)
    with pytest.raises(knn.InputError, match="ids must be a list"):
        compass.delete(None)
    with pytest.raises(TypeError, match="filter"):
        compass.delete(["east"], filter={"n": 9})
    assert compass.add_texts([]) == [] and len(compass.store) == 4
