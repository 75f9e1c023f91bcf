"""Turns sentences into sparse TF-IDF vectors of their tokens."""

from array import array
from collections.abc import Sequence

import numpy as np

from knn.sparse.rows import SparseRows
from knn.text.tokenizer import Tokenizer


def token_counts(tokenizer: Tokenizer, texts: Sequence[str]) -> SparseRows:
    """Counts each token in each text. A token's column is its id."""
    ids, lengths, d = array("i"), [], max(tokenizer.vocab.values()) + 1
    for text in texts:
        ids.fromlist(own := tokenizer.ids(text))
        lengths.append(len(own))
    starts = d * np.arange(len(texts) + 1)
    cells, counts = np.unique(starts[:-1].repeat(lengths) + np.asarray(ids), return_counts=True)
    return SparseRows(cells.searchsorted(starts), cells % d, counts, (len(texts), d))


class TfIdf:
    """Weighs a token by (1 + ln count) × (1 + ln((1 + n) / (1 + sentences that hold it))).

    It learns from the `counts` of n training sentences. A token that none of them holds weighs 0.
    """

    def __init__(self, counts: SparseRows) -> None:
        n, d = counts.shape
        holders = np.bincount(counts.indices, minlength=d)
        self._weights = np.where(holders > 0, 1 + np.log((1 + n) / (1 + holders)), 0)

    def vectors(self, counts: SparseRows) -> SparseRows:
        values = (1 + np.log(counts.data)) * self._weights[counts.indices]
        return counts._replace(data=values.astype(np.float32))
