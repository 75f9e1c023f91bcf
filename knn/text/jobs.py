"""What each command of knn-text does, from files to files."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any

from knn.errors import InputError, file_error
from knn.formats.input import name_of
from knn.formats.output import open_output
from knn.system import log
from knn.text import training
from knn.text.lines import in_batches, read_lines
from knn.text.tokenizer import Tokenizer
from knn.text.words import Options

LINES_AT_ONCE = 4096


def learn_file(
    corpus: str, folder: str, vocab_size: int, options: Options, encoding: str | None = None
) -> None:
    words = training.count_words(read_lines(corpus, cut=True, encoding=encoding), options)
    try:
        vocab, merges = training.learn_merges(words, vocab_size)
    except InputError as error:
        raise file_error(name_of(corpus), None, str(error)) from error
    Tokenizer(vocab, merges, options).save(folder)
    if len(vocab) < vocab_size:
        log.warning("the vocabulary has only %d tokens: nothing is left to merge", len(vocab))


def encode_file(folder: str, source: str, *, ids: bool, encoding: str | None = None) -> None:
    tokenizer = Tokenizer.load(folder)
    spell = {n: str(n) if ids else token for token, n in tokenizer.vocab.items()}.__getitem__
    with open_output("-") as output:
        for batch in in_batches(read_lines(source, encoding=encoding), LINES_AT_ONCE):
            output.write(_as_lines(" ".join(map(spell, tokenizer.ids(line))) for line in batch))


def classify_file(
    train: str,
    source: str,
    destination: str,
    options: Options,
    *,
    label: str,
    text: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    na: tuple[str, ...] = (),
    look_alikes: str | None = None,
    **settings: Any,
) -> None:
    from knn.text.classifier import Classifier  # the other commands need no device
    from knn.text.labelled import USUAL_NAMES, read_labelled  # or Polars

    if train == source == "-":
        raise InputError("--train and LINES cannot both be standard input")
    with open_output(destination, train) as output:
        reading = {"header": header, "encoding": encoding, "na": na, "look_alikes": look_alikes}
        texts, labels = read_labelled(train, label, text, **reading)
        batches = in_batches(read_lines(source, encoding=encoding), LINES_AT_ONCE)
        first = next(batches, [])  # a missing file shows before the work starts
        if first and _is_header(first[0], [label, text, *USUAL_NAMES]):
            cause = "this looks like a table's header, and LINES must be one sentence a line"
            raise file_error(name_of(source), 1, cause)
        classifier = Classifier(texts, labels, options, **settings)
        unlabelled = 0
        for batch in chain([first], batches):
            found = classifier.classify(batch)
            unlabelled += found.count("")
            output.write(_as_lines(found))
    if unlabelled:
        log.warning("lines left without a label for having no known token: %d", unlabelled)


def _is_header(line: str, names: list[str | None]) -> bool:
    cells = [cell.strip(' "').casefold() for cell in re.split("[,;\t]", line)]
    is_named = any(name and name.casefold() in cells for name in names)
    return len(cells) > 1 and is_named and all(len(cell.split()) <= 2 for cell in cells)


def _as_lines(lines: Iterable[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()
