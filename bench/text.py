"""Byte pair encoding, bucketing and classifying, beside tokenizers and scikit-learn.

    python -m bench.text tokenizer FOLDER | growth | bucketing | validate FOLDER | classify FOLDER

FOLDER holds train.csv and test.csv of BANKING77, collected and labelled by PolyAI: Casanueva,
Temčinas, Gerz, Henderson and Vulić, "Efficient Intent Detection with Dual Sentence Encoders",
2020. Licence: CC BY 4.0. It is in PolyAI-LDN/task-specific-datasets on GitHub.
"""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from bench.timing import interleaved, machine, markdown, save
from knn.text import Tokenizer, bucketed_batch_indices
from knn.text.classifier import Classifier
from knn.text.labelled import read_labelled
from knn.text.words import Options

CREDIT = "BANKING77 by PolyAI (Casanueva, Temčinas, Gerz, Henderson and Vulić, 2020), CC BY 4.0"
ROUNDS = 3
WORDS_PER_LINE = 20

folder_argument = click.argument("folder", type=click.Path(exists=True, path_type=Path))


def report(name: str, rows: list[dict[str, Any]]) -> None:
    for row in rows:
        row |= {key: float(f"{x:.3g}") for key, x in row.items() if isinstance(x, float)}
    print(markdown(list(rows[0]), [list(row.values()) for row in rows]), machine(), sep="\n\n")
    save(f"text-{name}", rows)


def banking(folder: Path, part: str) -> tuple[list[str], list[str]]:
    return read_labelled(str(folder / f"{part}.csv"), "category", "text")


def letters(count: int) -> str:
    """Letters whose frequencies fall by Zipf's law."""
    odds = 1 / np.arange(1, 27)
    codes = np.random.default_rng(0).choice(26, count, p=odds / odds.sum()) + ord("a")
    return codes.astype(np.uint8).tobytes().decode()


def zipf_corpus(words: int) -> list[str]:
    """Lines of made-up words. As in real text, a longer corpus has more distinct ones."""
    ranks = np.random.default_rng(0).zipf(1.3, words)
    distinct, which = np.unique(ranks, return_inverse=True)
    ends = np.minimum(3 + np.log10(distinct).astype(int), 12).cumsum()
    pool = letters(ends[-1])
    lexicon = np.array([pool[a:b] for a, b in zip([0, *ends], ends, strict=False)], object)
    return [" ".join(line) for line in lexicon[which].reshape(-1, WORDS_PER_LINE)]


def encode_afresh(folder: str, texts: Sequence[str]) -> list[list[int]]:
    """Loads the tokeniser too, so that no word is cached from an earlier round."""
    return list(map(Tokenizer.load(folder).ids, texts))


def their_tokenizer(folder: str | None = None) -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers

    model = models.BPE(unk_token="<unk>")
    if folder:
        files = f"{folder}/vocab.json", f"{folder}/merges.txt"
        model = models.BPE.from_file(*files, unk_token="<unk>")
    peer = Tokenizer(model)
    peer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return peer


def their_learn(texts: Sequence[str], size: int) -> None:
    from tokenizers.trainers import BpeTrainer

    trainer = BpeTrainer(vocab_size=size, special_tokens=["<unk>"], show_progress=False)
    their_tokenizer().train_from_iterator(texts, trainer)


def their_encode(folder: str, texts: Sequence[str]) -> list[list[int]]:
    return [encoding.ids for encoding in their_tokenizer(folder).encode_batch_fast(texts)]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@folder_argument
def tokenizer(folder: Path) -> None:
    """Learning and encoding beside tokenizers."""
    from tokenizers import __version__

    print(CREDIT)
    rows = []
    for name, texts, size in (
        ("BANKING77", banking(folder, "train")[0], 2000),
        ("2,000,000 Zipf words", zipf_corpus(2_000_000), 16000),
    ):
        with tempfile.TemporaryDirectory() as files:
            Tokenizer.learn(texts, size).save(files)
            assert encode_afresh(files, texts) == their_encode(files, texts)
            steps: dict[str, dict[str, Callable[[], object]]] = {
                "learn": {
                    "ours": partial(Tokenizer.learn, texts, size),
                    "theirs": partial(their_learn, texts, size),
                },
                "encode": {
                    "ours": partial(encode_afresh, files, texts),
                    "theirs": partial(their_encode, files, texts),
                },
            }
            for step, runs in steps.items():
                ours, theirs = interleaved(runs, ROUNDS).values()
                rows.append(
                    {"corpus": name, "vocabulary": size, "step": step, "knn, s": ours}
                    | {f"tokenizers {__version__}, s": theirs, "knn / tokenizers": ours / theirs}
                )
    report("tokenizer", rows)


@main.command()
def growth() -> None:
    """Ten times the corpus, and a word ten times as long."""
    rows = []
    for name, small, large in (
        ("200,000 Zipf words", zipf_corpus(200_000), zipf_corpus(2_000_000)),
        ("one word of 50,000 letters", [letters(50_000)], [letters(500_000)]),
    ):
        with tempfile.TemporaryDirectory() as files:
            Tokenizer.learn(small, 2000).save(files)
            steps: dict[str, Callable[[list[str]], object]] = {
                "learn": partial(Tokenizer.learn, vocab_size=2000),
                "encode": partial(encode_afresh, files),
            }
            for step, run in steps.items():
                runs = {"once": partial(run, small), "tenfold": partial(run, large)}
                once, tenfold = interleaved(runs, ROUNDS).values()
                rows.append(
                    {"input": name, "step": step, "seconds": once}
                    | {"ten times the input, s": tenfold, "growth": tenfold / once}
                )
    report("growth", rows)


@main.command()
def bucketing(size: int = 64, padding: int = 3) -> None:
    """Up to a million pairs, beside the count of batches from a fixed grid."""
    random, rows = np.random.default_rng(0), []
    for count in (10_000, 100_000, 1_000_000):
        source = random.lognormal(3, 0.6, count)
        lengths = np.ceil([source, source * random.lognormal(0, 0.2, count)]).astype(int).T
        run = partial(bucketed_batch_indices, list(map(tuple, lengths.tolist())), size, padding, 0)
        _, cells = np.unique(lengths // (padding + 1), axis=0, return_counts=True)
        rows.append(
            {"pairs": count, "seconds": interleaved({"ours": run}, ROUNDS)["ours"]}
            | {"batches": len(run()), "from a grid": int(np.ceil(cells / size).sum())}
            | {"if all were full": -(-count // size)}
        )
    report("bucketing", rows)


def our_labels(
    texts: list[str], labels: list[str], queries: list[str], **settings: Any
) -> Sequence[str]:
    return Classifier(texts, labels, Options(True, True), **settings).classify(queries)


def their_labels(texts: list[str], labels: list[str], queries: list[str]) -> Sequence[str]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline

    voter = KNeighborsClassifier(10, weights="distance", metric="cosine", n_jobs=-1)
    return list(make_pipeline(TfidfVectorizer(), voter).fit(texts, labels).predict(queries))


def accuracy(found: Sequence[str], truth: Sequence[str]) -> float:
    return float(np.mean(np.array(found) == np.array(truth)))


@main.command()
@folder_argument
def validate(folder: Path) -> None:
    """Accuracy on a fifth of the training file, learning from the rest."""
    print(CREDIT)
    texts, labels = (np.array(column, object) for column in banking(folder, "train"))
    held = np.random.default_rng(0).permutation(len(texts)) % 5 == 0
    run = partial(our_labels, list(texts[~held]), list(labels[~held]), list(texts[held]))
    rows = [
        {"vocabulary": size}
        | {f"k = {k}": accuracy(run(vocab_size=size, k=k), list(labels[held])) for k in (5, 15, 30)}
        for size in (500, 1000, 2000, 4000)
    ]
    report("validate", rows)


@main.command()
@folder_argument
def classify(folder: Path) -> None:
    """Accuracy on the test file, and the time from sentences in memory to labels."""
    print(CREDIT)
    train, (queries, truth) = banking(folder, "train"), banking(folder, "test")
    runs = {
        "knn-text, defaults": partial(our_labels, *train, queries),
        "scikit-learn, word TF-IDF, k = 10": partial(their_labels, *train, queries),
    }
    scores = {name: accuracy(run(), truth) for name, run in runs.items()}
    rows = [
        {"classifier": name, "accuracy": scores[name], "seconds": seconds}
        for name, seconds in interleaved(runs, ROUNDS).items()
    ]
    report("classify", rows)


if __name__ == "__main__":
    main()
