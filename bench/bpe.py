"""Byte pair encoding beside Hugging Face's tokenizers, and on ten times the input.

tokenizers 1.0 encodes faster than 0.x and cannot train. The figures for each are kept.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from bench import banking77
from bench.report import load
from bench.timing import interleaved, machine, markdown, save
from knn.text import Tokenizer

ROUNDS = 3
WORDS_PER_LINE = 20

Row = dict[str, Any]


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


def their_tokenizer(*model: Any) -> Any:
    import tokenizers

    peer = tokenizers.Tokenizer(tokenizers.models.BPE(*model, unk_token="<unk>"))
    peer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return peer


def their_learn(texts: Sequence[str], size: int) -> None:
    from tokenizers.trainers import BpeTrainer

    trainer = BpeTrainer(vocab_size=size, special_tokens=["<unk>"], show_progress=False)
    their_tokenizer().train_from_iterator(texts, trainer)


def their_encode(folder: str, texts: Sequence[str]) -> list[list[int]]:
    peer = their_tokenizer(f"{folder}/vocab.json", f"{folder}/merges.txt")
    encode = peer.compile().encode_batch if hasattr(peer, "compile") else peer.encode_batch_fast
    return [encoding.ids for encoding in encode(texts)]


def beside_tokenizers(name: str, texts: list[str], size: int) -> Iterator[Row]:
    import tokenizers

    with tempfile.TemporaryDirectory() as folder:
        Tokenizer.learn(texts, size).save(folder)
        assert encode_afresh(folder, texts) == their_encode(folder, texts)
        steps: dict[str, list[Callable[[], object]]] = {
            "learn": [partial(learn, texts, size) for learn in (Tokenizer.learn, their_learn)],
            "encode": [partial(encode, folder, texts) for encode in (encode_afresh, their_encode)],
        }
        if not hasattr(tokenizers, "trainers"):
            del steps["learn"]
        for step, (ours, theirs) in steps.items():
            seconds = interleaved({"ours": ours, "theirs": theirs}, ROUNDS)
            yield {
                "input": name,
                "size": size,
                "step": step,
                "peer": tokenizers.__version__,
            } | seconds


def growth(name: str, small: list[str], large: list[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        Tokenizer.learn(small, 2000).save(folder)
        steps: dict[str, Callable[[list[str]], object]] = {
            "learn": partial(Tokenizer.learn, vocab_size=2000),
            "encode": partial(encode_afresh, folder),
        }
        for step, run in steps.items():
            runs = {"once": partial(run, small), "tenfold": partial(run, large)}
            yield {"input": name, "step": step} | interleaved(runs, ROUNDS)


def table(record: dict[str, Any]) -> str:
    beside = [
        (r["input"], f"{r['size']:,}", r["step"], r["peer"], *_pair(r["theirs"], r["ours"]))
        for r in record["figures"]["beside"]
    ]
    grown = [
        (r["input"], r["step"], *_pair(r["once"], r["tenfold"]))
        for r in record["figures"]["growth"]
    ]
    head = ["input", "vocabulary", "step", "tokenizers", "its seconds", "ours", "ours / its"]
    return "\n\n".join(
        [
            markdown(head, beside),
            markdown(["input", "step", "seconds", "ten times the input", "growth"], grown),
        ]
    )


def _pair(base: float, other: float) -> tuple[str, str, str]:
    return f"{base:.3f}", f"{other:.3f}", f"{other / base:.1f}×"


@click.command(help=__doc__, epilog=banking77.EPILOG)
@banking77.folder_argument
def main(folder: Path) -> None:
    corpus = zipf_corpus(2_000_000)
    beside = [
        *beside_tokenizers("BANKING77", banking77.read(folder, "train")[0], 2000),
        *beside_tokenizers("2,000,000 Zipf words", corpus, 16000),
    ]
    if (old := load("bpe")) and old["device"] == machine():
        major = beside[0]["peer"].partition(".")[0]
        beside += [r for r in old["figures"]["beside"] if not r["peer"].startswith(f"{major}.")]
    figures = {
        "beside": sorted(beside, key=lambda row: row["peer"]),
        "growth": [
            *growth("200,000 Zipf words", zipf_corpus(200_000), corpus),
            *growth("one word of 50,000 letters", [letters(50_000)], [letters(500_000)]),
        ],
    }
    save("bpe", figures)
    print(table({"figures": figures}), banking77.CREDIT, sep="\n\n")


if __name__ == "__main__":
    main()
