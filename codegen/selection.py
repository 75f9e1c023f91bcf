"""How the CPU families keep a query's k nearest."""

LONGEST_SORTED_LIST = 256


def stays_sorted(k: int) -> bool:
    """Whether the keys are a sorted list. A longer one is a heap, which the host sorts."""
    return k <= LONGEST_SORTED_LIST
