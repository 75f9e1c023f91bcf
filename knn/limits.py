"""The largest job that knn takes, and the check of a count."""

import operator
from typing import Any

from knn.errors import InputError

MAX_POINTS = 2_000_000_000  # a row fits 31 bits, with room for a kernel to step past the end
MAX_DIMENSIONS = 1_000_000
MAX_NEIGHBOURS = 100_000_000
MAX_QUERIES = 1_000_000_000_000
MAX_LABELS = 2**31
MAX_NUMBER_CHARACTERS = 1_100  # any double, written out in full


def whole_number(value: Any, name: str, least: int | None = None) -> int:
    """An argument as an int. A bool or a float is refused."""
    try:
        if not isinstance(value, bool) and (least is None or operator.index(value) >= least):
            return operator.index(value)
    except TypeError:
        pass
    limit = "" if least is None else f", {least} or more"
    raise InputError(f"{name} must be a whole number{limit}, not {value!r}")
