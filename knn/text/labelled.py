"""Labelled sentences from a user's table."""

import logging
import unicodedata

from knn.errors import file_error
from knn.formats.tables.reader import TableFile
from knn.formats.tables.table import Table
from knn.limits import MAX_TEXT_CHARACTERS
from knn.text.words import split_whitespace

log = logging.getLogger("knn")

USUAL_NAMES = ("text", "sentence")


def read_labelled(path: str, label: str, text: str | None) -> tuple[list[str], list[str]]:
    """The sentences and their labels."""
    table = TableFile(path).whole()
    label = table.find(label)
    if not len(table):
        raise file_error(table.name, None, "there are no rows to learn from")
    text = _text_column(table, label) if text is None else table.find(text)
    if text == label:
        raise file_error(table.name, None, f"column {label!r} cannot be both text and label")
    texts, labels = table.text(text, required=False), table.labels(label)
    for row in (row for row, each in enumerate(texts) if len(each) > MAX_TEXT_CHARACTERS):
        raise table.error(row, f"the text has more than {MAX_TEXT_CHARACTERS:,} characters")
    if not any(map(split_whitespace, texts)):
        raise file_error(table.name, None, f"column {text!r} is empty")
    _warn_of_look_alikes(labels)
    return texts, labels


def _warn_of_look_alikes(labels: list[str]) -> None:
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(labels):
        folded = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        if (other := spellings.setdefault(folded, name)) != name:
            log.warning("%r and %r count as different labels", other, name)
            return


def _text_column(table: Table, label: str) -> str:
    """The only other column, or one with a usual name, or the one with by far the most words."""
    others = [column for column in table.columns if column != label]
    if not others:
        raise file_error(table.name, None, f"there is no column of text beside {label!r}")
    for candidates in (others, [column for column in others if column.lower() in USUAL_NAMES]):
        if len(candidates) == 1:
            return candidates[0]
    words = {c: len(" ".join(table.text(c, required=False)).split()) for c in others}
    first, second = sorted(others, key=lambda column: -words[column])[:2]
    if words[first] <= 2 * words[second]:
        cause = f"the text could be column {first!r} or {second!r}: name it with --text"
        raise file_error(table.name, None, cause)
    log.warning("taking the text from column %r; --text names another", first)
    return first
