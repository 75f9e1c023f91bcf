"""The largest job that knn takes, and the check of a count."""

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
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not whole or (least is not None and value < least):
        limit = "" if least is None else f", {least} or more"
        raise InputError(f"{name} must be a whole number{limit}, not {value!r}")
    return int(value)
