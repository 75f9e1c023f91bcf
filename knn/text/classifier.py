"""Gives a sentence the label of its nearest labelled ones."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from knn.arrays import Doubles, Floats
from knn.errors import InputError
from knn.formats.labels import encode_spellings
from knn.sparse.index import SparseIndex
from knn.system import log
from knn.tasks.vote import vote
from knn.text import training
from knn.text.tokenizer import Tokenizer
from knn.text.vectors import TfIdf, token_counts
from knn.text.words import Options

# Chosen by `python -m bench.text_defaults`.
VOCAB_SIZE = 2000
NEIGHBOURS = 30

LEAST_DISTANCE = 1e-6  # smaller distances are rounding errors, and count as this


class Classifier:
    """Labels sentences by a weighted vote of their cosine neighbours among TF-IDF vectors.

    A sentence with no known token is near to nothing, so it gets no label.
    """

    def __init__(
        self,
        texts: Sequence[str],
        labels: Sequence[str],
        options: Options,
        *,
        vocab_size: int | None = None,
        k: int | None = None,
        device: str | None = None,
    ) -> None:
        texts = _normalised(texts)
        words = training.count_words(texts, options)
        if vocab_size is None:  # a script with thousands of characters needs room for merges too
            vocab_size = max(VOCAB_SIZE, 2 * len(training.alphabet(words)))
        self._tokenizer = Tokenizer(*training.learn_merges(words, vocab_size), options)
        counts = token_counts(self._tokenizer, texts)
        self._tfidf = TfIdf(counts)
        self._names, self._labels = encode_spellings(labels)
        self._has_text = np.diff(counts.indptr) > 0
        if (n := int(self._has_text.sum())) < len(texts):
            log.warning("training rows left out for having no text: %d", len(texts) - n)
        if k is not None and k > n:
            raise InputError(f"k is {k}, but there are only {n} sentences")
        self._k = k or min(NEIGHBOURS, n)
        log.info("%d tokens, k = %d", len(self._tokenizer.vocab), self._k)
        self._index = SparseIndex(self._tfidf.vectors(counts), metric="cosine", device=device)

    def classify(self, texts: Sequence[str]) -> list[str]:
        """Returns each sentence's label, or an empty string if it has no known token."""
        queries = self._tfidf.vectors(token_counts(self._tokenizer, _normalised(texts)))
        distances, rows = self._index.search(queries, self._k, where=self._has_text)
        winners = vote(self._labels[rows], weights(distances))
        nearest = zip(winners, distances[:, 0], strict=True)
        return [self._names[winner] if distance < 1 else "" for winner, distance in nearest]


def weights(distances: Floats) -> Doubles:
    """Returns 1 / distance² − 1. A sentence with no token in common is at 1, and has no vote."""
    return np.asarray(np.clip(distances, LEAST_DISTANCE, 1) ** -2 - 1, np.float64)


def _normalised(texts: Sequence[str]) -> list[str]:
    """Normalises texts to NFC. Some systems store ż as z and a dot, and 한 as three parts."""
    return [unicodedata.normalize("NFC", text) for text in texts]
