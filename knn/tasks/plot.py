"""Draws an evaluation: the curve against k, and the mistakes of the best k."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from knn.arrays import Doubles, sample_rows
from knn.tasks.evaluate import Classification, Evaluation, Regression

LABELS_SHOWN = 16
ROWS_SHOWN = 5000
LABEL_END = 13  # characters kept at each end of a long label


def draw(result: Evaluation, kind: str) -> bytes:
    """Returns the content of a png, svg or pdf file."""
    picture = io.BytesIO()
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a label in a script that the font lacks
        figure = Figure((13, 6.5), layout="constrained")
        halves = figure.add_gridspec(1, 2, width_ratios=[4, 5])
        left, right = (figure.add_subfigure(halves[j]).add_subplot() for j in (0, 1))
        if isinstance(result, Regression):
            title = f"Leave-one-out RMSE on {len(result.values):,} rows"
            _curve(left, result.losses, result.best_k, ".4g", title)
            _scatter(right, result)
        else:
            _accuracies(left, result)
            _matrix(right, result)
        if result.weighted:
            left.set_title(f"{left.get_title()}, weighted by distance")
        figure.savefig(picture, format=kind, dpi=120)
    return picture.getvalue()


def _curve(axes: Axes, scores: Doubles, best: int, form: str, title: str) -> None:
    axes.plot(range(1, len(scores) + 1), scores, marker="." if len(scores) <= 100 else "")
    legend = f"best: k = {best}, {scores[best - 1]:{form}}"
    axes.plot(best, scores[best - 1], "o", color="tab:red", label=legend)
    axes.set(title=title, xlabel="neighbours, k")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend()


def _accuracies(axes: Axes, result: Classification) -> None:
    title = f"Leave-one-out accuracy on {len(result.labels):,} rows"
    _curve(axes, result.accuracies, result.best_k, ".2%", title)
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, -0.002), min(high, 1.002))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _scatter(axes: Axes, result: Regression) -> None:
    rows = sample_rows(len(result.values), ROWS_SHOWN)
    axes.scatter(result.values[rows], result.predicted[rows], s=12, alpha=0.5, linewidths=0)
    axes.axline((result.values[0],) * 2, slope=1, color="tab:red", linewidth=1)
    title = f"Predictions at k = {result.best_k}"
    if len(rows) < len(result.values):
        title += f", {len(rows):,} of the rows"
    axes.set(title=title, xlabel="true value", ylabel="predicted value")
    axes.spines[["top", "right"]].set_visible(False)


def _matrix(axes: Axes, result: Classification) -> None:
    """Draws the confusion matrix. A cell is shaded by its share of the true label's rows."""
    shown = _most_confused(result)
    rows = (result.predicted[result.labels == label] for label in shown)
    counts = np.array([np.bincount(row, minlength=len(result.classes))[shown] for row in rows])
    shades = np.sqrt(counts / result.sizes[shown, None])  # so that rare mistakes still show
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    size = min(11, 380 / len(shown) / max(len(str(counts.max())), 3))
    for row, column in np.argwhere(counts):
        colour = "white" if shades[row, column] > 0.6 else "black"
        text = str(counts[row, column])
        axes.text(column, row, text, color=colour, size=size, ha="center", va="center")

    names = [_shortened(result.name(label)) for label in shown]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(names) * max(map(len, names)) > 48
    axes.set_xticks(range(len(names)), names, **slant if crowded else {})
    axes.set_yticks(range(len(names)), names)
    title = f"Confusion at k = {result.best_k}"
    if len(shown) < len(result.classes):
        title += f", {len(shown)} most confused of {len(result.classes):,} labels"
    axes.set(title=title, xlabel="predicted label", ylabel="true label")


def _shortened(name: str) -> str:
    return name if len(name) <= 2 * LABEL_END + 1 else f"{name[:LABEL_END]}…{name[-LABEL_END:]}"


def _most_confused(result: Classification) -> list[int]:
    """Picks the labels of the most frequent mistakes, and then others while there is room."""
    ranked = [label for pair in result.confusions[: LABELS_SHOWN**2] for label in pair[:2]]
    ranked += range(min(len(result.classes), LABELS_SHOWN))
    return sorted(list(dict.fromkeys(ranked))[:LABELS_SHOWN])
