"""Finds the hot loop in a listing of NVIDIA's machine instructions, and counts its kinds."""

import re
from collections import Counter

# By how an instruction's name begins. The rest are addresses, comparisons, branches and barriers.
KINDS = {
    "multiply-adds": ("FFMA", "IDP"),
    "subtractions": ("FADD",),
    "local memory": ("LDS", "STS"),
    "global memory": ("LDG", "STG"),
}
OTHER = "other"
LINE = re.compile(
    r"^(?P<label>\.L_\w+):|/\*\w+\*/\s+(?:@\S+\s+)?(?P<name>[A-Z]\w*)(?P<rest>.*)", re.M
)


def hot_loop(listing: str, function: str) -> Counter[str]:
    """The innermost loop with the most multiply-adds, or else the whole function."""
    body = listing.partition(f"\n{function}:")[2].partition("\n//-----")[0]
    kinds: list[str] = []
    labels: dict[str, int] = {}
    loops: list[range] = []
    for line in LINE.finditer(body):
        if line["label"]:
            labels[line["label"]] = len(kinds)
            continue
        kinds.append(_kind(line["name"]))
        target = re.search(r"\.L_\w+", line["rest"])
        if line["name"] == "BRA" and target and target[0] in labels:
            loops.append(range(labels[target[0]], len(kinds)))

    def work(loop: range) -> int:
        return kinds[loop.start : loop.stop].count("multiply-adds")

    def holds_another(loop: range) -> bool:
        return any(other != loop and other[0] in loop and other[-1] in loop for other in working)

    working = [loop for loop in loops if work(loop)]
    whole = range(len(kinds))
    best = max((loop for loop in working if not holds_another(loop)), key=work, default=whole)
    return Counter(kinds[best.start : best.stop])


def _kind(name: str) -> str:
    return next((kind for kind, names in KINDS.items() if name.startswith(names)), OTHER)
