"""Predicts each row from all the others, to find the best k, and whether to standardise.

One search for the largest k serves every k.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from codegen.shape import clamp
from knn.arrays import Doubles, Integers, Labels, Longs, sample_rows
from knn.errors import file_error
from knn.formats.dataset import Dataset, Method
from knn.system.memory import require_memory
from knn.tasks.progress import ProgressBar
from knn.tasks.search import Search
from knn.tasks.vote import inverse_distances, means_for_every_k, votes_for_every_k

ROWS_AT_ONCE = 4096  # their votes stay in cache while k grows
CONFUSIONS_SHOWN = 5
UNEVEN_RATIO = 1.5  # the ratio of the largest class to the smallest from which the report says so
NO_BETTER = ": no k does better than that"
WEIGHTED = ", with --weights distance"

# These are for choosing the scale, on a sample of the rows.
SAMPLE_VALUES = 1 << 19
SAMPLE_ROWS = 300, 2000  # the least and the most, whatever the number of columns
FEWEST_ROWS = 20  # in a smaller table, no difference is significant
TRIAL_K = 5
STANDARD_ERRORS = 1.645  # by which standardising must win: a one-sided test at the 5% level


class Confusion(NamedTuple):
    label: int
    taken_for: int
    rows: int


@dataclass
class Classification:
    """How well the vote does for k = 1, 2 and so on, under one weighting."""

    classes: list[str]
    labels: Labels
    correct: Longs  # for each k, the rows that got their own label
    predicted: Integers  # the labels that the best k gives
    weighted: bool = False

    def __post_init__(self) -> None:
        self.accuracies = self.correct / len(self.labels)
        self.losses = 1 - self.accuracies
        self.best_k = int(self.correct.argmax()) + 1
        self.sizes = np.bincount(self.labels)  # of the classes, in rows

    @cached_property
    def confusions(self) -> list[Confusion]:
        """Lists the mistakes of the best k, the most frequent first."""
        wrong, span = self.predicted != self.labels, len(self.classes)
        pairs = self.labels[wrong].astype(np.int64) * span + self.predicted[wrong]
        pairs, counts = np.unique(pairs, return_counts=True)
        table = np.column_stack([*np.divmod(pairs, span), counts])
        return list(map(Confusion._make, table[np.argsort(-counts, kind="stable")].tolist()))

    def name(self, label: int) -> str:
        """Returns a label's text, with ? for each character that cannot be printed."""
        return "".join(c if c.isprintable() else "?" for c in self.classes[label])

    def columns(self) -> dict[str, list[str]]:
        return {"accuracy": [f"{accuracy:.4f}" for accuracy in self.accuracies]}

    def summary(self) -> list[str]:
        n, best = len(self.labels), self.best_k
        right = f"{self.correct[best - 1]:,} of {n:,} rows get their own label from the others"
        usual, most = int(self.sizes.argmax()), int(self.sizes.max())
        lines = [
            f"best k = {best}: {right}{WEIGHTED if self.weighted else ''}",
            f"always guessing {self.name(usual)} gives {most / n:.4f}",
        ]
        if self.correct[best - 1] <= most:
            lines[-1] += NO_BETTER
        if most >= UNEVEN_RATIO * self.sizes.min():
            recalls = np.bincount(self.labels, self.predicted == self.labels) / self.sizes
            balanced = f"the balanced accuracy, in which all count alike, is {recalls.mean():.4f}"
            lines.append(f"the classes are uneven: {balanced}")
        if self.confusions:
            lines += ["", f"most confused at k = {best}:"]
        for label, other, rows in self.confusions[:CONFUSIONS_SHOWN]:
            pair = f"{self.name(label)} taken for {self.name(other)}"
            lines.append(f"  {pair}: {rows:,} of {self.sizes[label]:,}")
        return lines


@dataclass(frozen=True)
class Regression:
    """How well the mean does for k = 1, 2 and so on, under one weighting."""

    values: Doubles
    losses: Doubles  # for each k, the root mean square error
    absolute: Doubles  # for each k, the mean absolute error
    predicted: Doubles  # the values that the best k gives
    weighted: bool = False

    @property
    def best_k(self) -> int:
        return int(self.losses.argmin()) + 1

    def columns(self) -> dict[str, list[str]]:
        errors = {"RMSE": self.losses, "MAE": self.absolute}
        return {name: [f"{error:11.6g}" for error in each] for name, each in errors.items()}

    def summary(self) -> list[str]:
        error, spread = self.losses.min(), self.values.std()
        best = f"best k = {self.best_k}: the RMSE over {len(self.values):,} rows is {error:.6g}"
        mae = abs(self.values - self.values.mean()).mean()
        guess = f"always guessing the mean gives an RMSE of {spread:.6g} and an MAE of {mae:.6g}"
        best += WEIGHTED if self.weighted else ""
        return [best, guess + (NO_BETTER if error >= spread else "")]


Evaluation = Classification | Regression


def evaluate(
    dataset: Dataset, method: Method, most: int, weightings: Sequence[bool]
) -> Sequence[Evaluation]:
    """Tries each k up to `most`, under each of the `weightings`: True weights by distance."""
    if (n := dataset.n) < 2:
        raise file_error(dataset.name, None, "there is only one row, so it cannot be left out")
    search = Search(dataset, method, min(most, n - 1), of_points=True)
    return (_regressions if method.regress else _classifications)(search, weightings)


def best_of(results: Sequence[Evaluation]) -> Evaluation:
    """Picks the weighting whose best k does best. In a tie, that is the first."""
    return min(results, key=lambda result: result.losses.min())


def report(results: Sequence[Evaluation]) -> list[str]:
    """Returns the lines of a table with a row for each k, and of a summary of the best."""
    best, columns = best_of(results), {"    k": [str(k + 1) for k in range(len(results[0].losses))]}
    for place, result in enumerate(results):
        prefix = "weighted " if place else ""
        columns |= {prefix + title: cells for title, cells in result.columns().items()}
    widths = [max(len(title), len(cells[0])) for title, cells in columns.items()]
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    lines[best.best_k] += "  best"
    return [*lines, "", *best.summary()]


def _voters(
    search: Search, weightings: Sequence[bool]
) -> Iterator[tuple[int, slice, Labels, Doubles | None]]:
    """Yields a weighting's index, a slice of rows, and their neighbours' labels and weights."""
    with ProgressBar(len(search.labels), "rows") as bar:
        for found in search.found(bar.advance):
            for first in range(0, len(found.labels), ROWS_AT_ONCE):
                labels = found.labels[part := slice(first, first + ROWS_AT_ONCE)]
                rows = slice(found.first + first, found.first + first + len(labels))
                distances = found.neighbours.distances[part]
                for place, weighted in enumerate(weightings):
                    yield place, rows, labels, inverse_distances(distances) if weighted else None


def _regressions(search: Search, weightings: Sequence[bool]) -> list[Regression]:
    values, n, most = search.dataset.values(search.labels), search.dataset.n, search.k
    require_memory(4 * len(weightings) * n * most, f"trying every k up to {most:,}")
    halves = np.empty((len(weightings), n, most), np.float32)  # the errors, for --plot
    squared, absolute = np.zeros((2, len(weightings), most))
    for i, rows, labels, weights in _voters(search, weightings):
        errors = means_for_every_k(search.dataset.values(labels), weights) - values[rows, None]
        squared[i] += np.square(errors).sum(axis=0) / n
        absolute[i] += abs(errors).sum(axis=0) / n
        halves[i, rows] = errors / 2  # the full error could overflow float32
    predicted = [values + halves[i, :, k] * np.float64(2) for i, k in enumerate(squared.argmin(1))]
    return [
        Regression(values, np.sqrt(squared[i]), absolute[i], predicted[i], weighted)
        for i, weighted in enumerate(weightings)
    ]


def _classifications(search: Search, weightings: Sequence[bool]) -> list[Classification]:
    used = np.unique(search.labels)  # a job file's labels may be few, and far apart
    labels = used.searchsorted(search.labels).astype(np.int32)
    spelled = search.dataset.classes.__getitem__ if search.dataset.classes else str
    search.labels, classes, most = labels, list(map(spelled, used.tolist())), search.k
    dtype, shape = np.min_scalar_type(len(classes)), (len(weightings), len(labels), most)
    require_memory(int(np.prod(shape)) * dtype.itemsize, f"trying every k up to {most:,}")
    predicted, correct = np.empty(shape, dtype), np.zeros((len(weightings), most), np.int64)
    for i, rows, voters, weights in _voters(search, weightings):
        predicted[i, rows] = winners = votes_for_every_k(voters, weights)
        correct[i] += (winners == labels[rows, None]).sum(axis=0)
    return [
        Classification(classes, labels, correct[i], predicted[i, :, k].copy(), weightings[i])
        for i, k in enumerate(correct.argmax(axis=1))
    ]


def with_best_scale(dataset: Dataset, method: Method) -> Dataset:
    """Marks a dataset to be standardised, if that predicts its labels significantly better.

    The result depends on the rows and the metric alone, and not on k, the weights or the device.
    """
    if dataset.n < FEWEST_ROWS or dataset.d < 2 or not dataset.numeric:
        return dataset
    rows = sample_rows(dataset.n, clamp(SAMPLE_VALUES // dataset.d, *SAMPLE_ROWS))
    points, labels = dataset.all_points()[rows], dataset.all_labels()[rows]
    sample = dataset._replace(
        n=len(rows), q=0, points=lambda first, last: (points[first:last], labels[first:last])
    )
    given, scaled = (_errors(sample, method._replace(standardise=each)) for each in (False, True))
    gains = given - scaled
    if gains.mean() <= STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)):
        return dataset
    note = "standardised the numbers, which predicts better (--no-standardise keeps them as given)"
    return dataset._replace(standardise=True, notes=[*dataset.notes, note])


def _errors(sample: Dataset, method: Method) -> Doubles:
    """Returns how far each row's label is from those of its nearest other rows, on average.

    For classes, that is the share of the neighbours that have another label. It varies much less
    from row to row than the error of a vote or a mean does, so a smaller sample shows a difference.
    """
    search = Search(sample, method._replace(memory=None), TRIAL_K, of_points=True)
    theirs = np.concatenate([found.labels for found in search.found(lambda count: None)])
    own = search.labels[:, None]
    errors = abs(sample.values(theirs) - sample.values(own)) if method.regress else theirs != own
    return np.asarray(errors.mean(axis=1))
