"""Classifying BANKING77's test file beside scikit-learn: accuracy, and time from text to labels."""

from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from bench import banking77
from bench.timing import interleaved, markdown, save
from knn.text.classifier import Classifier
from knn.text.words import Options

TARGET = 0.82


def ours(texts: list[str], labels: list[str], queries: list[str]) -> list[str]:
    options = Options(lowercase=True, split_punctuation=True)
    return Classifier(texts, labels, options).classify(queries)


def theirs(texts: list[str], labels: list[str], queries: list[str]) -> list[str]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline

    # Its fastest settings on two cores: float64 and n_jobs=-1 each cost time.
    voter = KNeighborsClassifier(10, weights="distance", metric="cosine")
    pipeline = make_pipeline(TfidfVectorizer(dtype=np.float32), voter)
    return list(pipeline.fit(texts, labels).predict(queries))


def table(record: dict[str, Any]) -> str:
    rows = [
        (name, f"{figures['accuracy']:.3f}", f"{figures['seconds']:.2f}")
        for name, figures in record["figures"].items()
    ]
    return markdown(["classifier", "accuracy", "seconds"], rows)


@click.command(help=__doc__, epilog=banking77.EPILOG)
@banking77.folder_argument
def main(folder: Path) -> None:
    train, (queries, truth) = banking77.read(folder, "train"), banking77.read(folder, "test")
    runs = {
        "knn-text, defaults": partial(ours, *train, queries),
        "scikit-learn: word TF-IDF, k = 10, distance weights": partial(theirs, *train, queries),
    }
    scores = {name: float(np.mean(np.array(run()) == truth)) for name, run in runs.items()}
    figures = {
        name: {"accuracy": scores[name], "seconds": seconds}
        for name, seconds in interleaved(runs).items()
    }
    save("text", figures)
    print(table({"figures": figures}), banking77.CREDIT, sep="\n\n")
    if scores["knn-text, defaults"] < TARGET:
        raise click.ClickException(f"the accuracy is below the target of {TARGET}")


if __name__ == "__main__":
    main()
