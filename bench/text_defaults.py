"""The defaults of `knn-text classify`, by cross-validation on BANKING77's training file alone."""

from collections import Counter
from pathlib import Path
from typing import Any

import click
import numpy as np

from bench import banking77
from bench.timing import markdown, save
from knn import SparseIndex
from knn.tasks.vote import inverse_distances, vote
from knn.text import Tokenizer
from knn.text.classifier import weights
from knn.text.vectors import TfIdf, token_counts

FOLDS = 5
VOCAB_SIZES = (500, 1000, 2000, 4000)
NEIGHBOURS = (5, 10, 20, 30, 50)
WEIGHTS = {"1 / d": inverse_distances, "1 / d² − 1": weights}


def accuracies(texts: list[str], names: list[str], size: int) -> dict[str, list[float]]:
    """For each kind of weight, the accuracy at each k."""
    sentences, labels = np.array(texts, object), np.unique(names, return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(len(texts)) % FOLDS
    right: Counter[tuple[str, int]] = Counter()
    for held in (folds == fold for fold in range(FOLDS)):
        known = list(sentences[~held])
        tokenizer = Tokenizer.learn(known, size, lowercase=True, split_punctuation=True)
        points, queries = (token_counts(tokenizer, list(sentences[part])) for part in (~held, held))
        tfidf = TfIdf(points)
        index = SparseIndex(tfidf.vectors(points), metric="cosine")
        distances, rows = index.search(tfidf.vectors(queries), max(NEIGHBOURS))
        for name, weigh in WEIGHTS.items():
            for k in NEIGHBOURS:
                winners = vote(labels[~held][rows[:, :k]], weigh(distances[:, :k]))
                right[name, k] += int((winners == labels[held]).sum())
    return {name: [right[name, k] / len(texts) for k in NEIGHBOURS] for name in WEIGHTS}


def table(record: dict[str, Any]) -> str:
    rows = [
        (name, size, *(f"{accuracy:.3f}" for accuracy in by_weight[name]))
        for name in WEIGHTS
        for size, by_weight in record["figures"].items()
    ]
    return markdown(["weight", "vocabulary", *(f"k = {k}" for k in NEIGHBOURS)], rows)


@click.command(help=__doc__, epilog=banking77.EPILOG)
@banking77.folder_argument
def main(folder: Path) -> None:
    train = banking77.read(folder, "train")
    figures = {size: accuracies(*train, size) for size in VOCAB_SIZES}
    save("text_defaults", figures)
    print(table({"figures": figures}), banking77.CREDIT, sep="\n\n")


if __name__ == "__main__":
    main()
