"""Encodes labels that are text as small numbers, in the order that breaks a tied vote."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from knn.arrays import Labels

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)


def same_value(label: str) -> object:
    """Returns a key that is equal for 1 and 1.0, and for both spellings of é, but not 007 and 7."""
    number = label.replace(",", ".") if re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", label) else label
    if NUMBER.fullmatch(number) and not re.match(r"[-+]?0\d", number):
        return Decimal(number)
    return unicodedata.normalize("NFC", label)


def same_look(label: str) -> object:
    """Returns a key like `same_value`'s that also ignores case and spacing, as in Cat and cat."""
    return same_value(" ".join(unicodedata.normalize("NFKC", label).casefold().split()))


def encode_spellings(
    labels: Sequence[str], meaning: Callable[[str], object] = same_value
) -> tuple[list[str], Labels]:
    """Returns the distinct labels in order, and each label's index among them.

    If all are numbers, 9 precedes 10. Spellings with the same `meaning` are one label, which is
    written in the shortest of them.
    """
    distinct = sorted(set(labels), key=lambda label: (len(label), label))
    shortest = {meaning(label): label for label in reversed(distinct)}
    names = sorted(shortest.values(), key=lambda label: unicodedata.normalize("NFC", label))
    if all(map(NUMBER.fullmatch, names)):
        names.sort(key=Decimal)
    places = {name: place for place, name in enumerate(names)}
    codes = {label: places[shortest[meaning(label)]] for label in distinct}
    return names, np.array([codes[label] for label in labels], np.int32)
