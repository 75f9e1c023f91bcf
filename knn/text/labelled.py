"""Reads labelled sentences from a user's table."""

from typing import Any

from knn.errors import InputError, file_error
from knn.formats.dataset import TableOptions
from knn.limits import MAX_TEXT_CHARACTERS
from knn.system import log
from knn.tables.cells import CategoryReader, distinct
from knn.tables.header import Hints
from knn.tables.reader import TableFile
from knn.tables.spelling import is_number
from knn.tables.table import Table, TableFaults
from knn.text.words import split_whitespace

USUAL_NAMES = ("text", "sentence")


def read_labelled(
    path: str, label: str, text: str | None, **reading: Any
) -> tuple[list[str], list[str]]:
    """Returns a table's sentences and their labels. `reading` has other fields of TableOptions."""
    words = [column for column in (label, text) if column and not is_number(column)]
    options = TableOptions(label, **reading)
    with TableFaults() as faults:
        source = TableFile(path, options, "sentences", Hints(names=words), faults)
    table = source.whole()
    label, file = table.names.find(label), table.names.file
    if not len(table):
        raise file_error(file, None, "there are no rows to learn from")
    text = _text_column(table, label) if text is None else table.names.find(text)
    if text == label:
        raise file_error(file, None, f"column {label!r} cannot be both text and label")
    texts, labels = table.text(text).to_list(), CategoryReader(label, source.missing)
    codes = labels.read(table)
    if labels.first_break:
        raise InputError(f"{labels.first_break.where}: the label has a line break in it")
    if labels.first_gap:
        advice = labels.advice("leave the row out")
        raise InputError(f"{labels.first_gap.where}: column {label!r} has no value ({advice})")
    for row in (row for row, each in enumerate(texts) if len(each) > MAX_TEXT_CHARACTERS):
        raise table.error(row, f"the text has more than {MAX_TEXT_CHARACTERS:,} characters")
    if not any(map(split_whitespace, texts)):
        raise file_error(file, None, f"column {text!r} is empty")
    with faults:
        classes, places = distinct(labels.spellings(), source, "labels")
    return texts, [classes[place] for place in places[codes]]


def _text_column(table: Table, label: str) -> str:
    """Picks the column of text: the only other, one with a usual name, or by far the wordiest."""
    others = [column for column in table.names.columns if column != label]
    if not others:
        raise file_error(table.names.file, None, f"there is no column of text beside {label!r}")
    for candidates in (others, [column for column in others if column.lower() in USUAL_NAMES]):
        if len(candidates) == 1:
            return candidates[0]
    words = {c: len(" ".join(table.text(c)).split()) for c in others}
    first, second = sorted(others, key=lambda column: -words[column])[:2]
    if words[first] <= 2 * words[second]:
        cause = f"the text could be column {first!r} or {second!r}: name it with --text"
        raise file_error(table.names.file, None, cause)
    log.warning("taking the text from column %r; --text names another", first)
    return first
