"""Leave-one-out accuracy for every k, from one search for the largest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn.dataset import Dataset
from knn.labels import Codes
from knn.limits import require_memory
from knn.model import Method, Model
from knn.vote import votes_for_every_k

ROWS_AT_ONCE = 4096  # their votes stay in cache while k grows
CONFUSIONS_SHOWN = 5


class Confusion(NamedTuple):
    label: int
    taken_for: int
    rows: int


@dataclass(frozen=True)
class Evaluation:
    classes: list[str]
    codes: Codes
    correct: NDArray[np.int64]  # rows that got their own label, for k = 1, 2, ...
    predicted: NDArray[Any]  # by the best k

    @property
    def accuracies(self) -> NDArray[np.float64]:
        return self.correct / len(self.codes)

    @property
    def best_k(self) -> int:
        """The smallest of those that do best."""
        return int(self.correct.argmax()) + 1

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The rows of each label."""
        return np.bincount(self.codes)

    @cached_property
    def confusions(self) -> list[Confusion]:
        """The mistakes of the best k, most frequent first."""
        wrong, span = self.predicted != self.codes, len(self.classes)
        pairs = self.codes[wrong].astype(np.int64) * span + self.predicted[wrong]
        pairs, counts = np.unique(pairs, return_counts=True)
        table = np.column_stack([*np.divmod(pairs, span), counts])
        return list(map(Confusion._make, table[np.argsort(-counts, kind="stable")].tolist()))

    def name(self, code: int) -> str:
        """A label as it can be shown."""
        return "".join(c if c.isprintable() else "?" for c in self.classes[code])

    def report(self) -> str:
        n, best = len(self.codes), self.best_k
        lines = [f"{'k':>5}  accuracy"]
        for k, accuracy in enumerate(self.accuracies, 1):
            lines.append(f"{k:5}  {accuracy:8.4f}" + "  best" * (k == best))
        right = f"{self.correct[best - 1]:,} of {n:,} rows"
        lines += ["", f"best k = {best}: {right} get their own label from the others"]
        if self.confusions:
            lines += ["", f"most confused at k = {best}:"]
        for label, other, rows in self.confusions[:CONFUSIONS_SHOWN]:
            pair = f"{self.name(label)} taken for {self.name(other)}"
            lines.append(f"  {pair}: {rows:,} of {self.sizes[label]:,}")
        return "\n".join(lines) + "\n"


def evaluate(dataset: Dataset, method: Method, most: int) -> Evaluation:
    """Tries each k up to `most`, or up to all the other rows."""
    classes, codes = dataset.classes, dataset.codes
    if len(codes) < 2:
        raise dataset.points.error(0, "this is the only row, so it cannot be left out")
    most, dtype = min(most, len(codes) - 1), np.min_scalar_type(len(classes))
    require_memory(len(codes) * most * dtype.itemsize, f"trying every k up to {most:,}")
    predicted, correct = np.empty((len(codes), most), dtype), np.zeros(most, np.int64)
    model = Model(replace(dataset, queries=None), method, most)
    for place, keys in model.batches():
        for first in range(0, len(keys), ROWS_AT_ONCE):
            part = slice(first, first + ROWS_AT_ONCE)
            predicted[place][part] = winners = votes_for_every_k(*model.voters(keys[part]))
            correct += (winners == codes[place][part, None]).sum(axis=0)
    return Evaluation(classes, codes, correct, predicted[:, correct.argmax()].copy())
