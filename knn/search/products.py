"""The largest inner products, from Euclidean searches.

Take points y no longer than M. Lifted to the unit sphere as (y / M, sqrt(1 - |y / M|^2)), their
squared distance from (t x / |x|, 0) is 1 + t^2 - 2t x.y / (|x| M), which falls as the product
grows. So every kernel can find the largest products, and the filters' bounds apply.

The points are cut into bands by length, each with its own M. That keeps the lift small, and a band
whose M is below a query's k-th product over |x| is not searched at all.

Distances lose the digits of a small product. So they only bound it: the candidates are multiplied
in float64 on the user's values, and a query is searched for a longer list until no other point can
be among its k. The order is that of the products rounded to 24 bits, and then of the rows.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from codegen.shape import Shape
from knn.arrays import (
    Choice,
    Doubles,
    Flags,
    Keys,
    LazyRows,
    Longs,
    RowSource,
    Values,
    chosen,
    converted,
    each_piece,
    taken,
)
from knn.metrics import Metric, to_24_bits
from knn.plan.batch import Advance
from knn.plan.budget import byte_count, even_parts, largest_batch
from knn.plan.subset import Subset
from knn.runtime.devices import Selection
from knn.runtime.keys import rows_of, values_of
from knn.search.engine import Engine
from knn.search.frame import ROUNDING, Frame

QUERY_LENGTH = 0.75  # t; so placed, the queries' coordinates are as wide as the points'
NARROW, WIDE = 2**0.5, 8  # the ratio of a band's lengths: as a rule, and to get enough points
FEWEST_POINTS = 2048  # that are worth a band
GROWTH = 4  # of a list that was too short
EUCLIDEAN = Metric()


def first_width(k: int) -> int:
    """The length of a query's first list."""
    return k + k // 8 + 2


class Band:
    def __init__(self, ceiling: float, rows: Longs) -> None:
        self.ceiling, self.rows = ceiling, rows
        self.engine: Engine | None = None  # once it has been needed, unless the memory is capped


class Products:
    """`choices` are the engines'."""

    def __init__(self, points: RowSource, frame: Frame, devices: Selection, **choices: Any) -> None:
        self._points, self._frame, self._d = points, frame, points.shape[1]
        self._devices, self._choices = devices, choices
        self._cap = None if (cap := choices.get("memory")) is None else byte_count(cap)
        # Over M, more than the formula, the rounding of both vectors and that of a product move it.
        self._error = (2.2 * self._d + 20) * ROUNDING
        self._bands = _cut(self._lengths(0), np.arange(len(points)), headroom=1)
        self.engine = self._engine(self._bands[0])  # which is always searched

    def add(self, points: RowSource) -> None:
        """Takes the same points and some more."""
        first, self._points = len(self._points), points
        lengths, rows = self._lengths(first), np.arange(first, len(points))
        for band in reversed(self._bands):
            if (fits := (lengths <= band.ceiling) & (WIDE * lengths >= band.ceiling)).any():
                band.rows = np.append(band.rows, rows[fits])
                if band.engine:
                    band.engine.add(self._lifted(band.ceiling, rows[fits])[:])
                lengths, rows = lengths[~fits], rows[~fits]
        self._bands += _cut(lengths, rows, headroom=NARROW)
        self._bands.sort(key=lambda band: -band.ceiling)

    def batches(
        self, queries: RowSource, k: int, advance: Advance, later: int, subset: Subset | None
    ) -> Iterator[tuple[slice, Doubles, Longs]]:
        """Each batch's place among the queries, its products and its rows, or NaN and -1."""
        q, n, width = len(queries), len(self._points), first_width(k)
        subsets = [subset and Subset(subset.flags[band.rows]) for band in self._bands]
        for first, last in even_parts(0, q, self._most_queries(width)) if q else ():
            asked = self._precise(queries[first:last])
            products, rows = np.full((len(asked), k), np.nan), np.full((len(asked), k), -1)
            is_zero = ~asked.any(axis=1)
            lowest = (subset.rows if subset else np.arange(min(k, n)))[:k]
            products[is_zero, : len(lowest)], rows[is_zero, : len(lowest)] = 0, lowest
            pending, length = np.flatnonzero(~is_zero), width
            while len(pending):
                is_sure = np.zeros(len(pending), bool)
                for part in even_parts(0, len(pending), self._most_queries(length)):
                    some = pending[slice(*part)]
                    found = self._search(asked[some], k, length, q - last + later, subsets)
                    products[some], rows[some], is_sure[slice(*part)] = found
                pending, length = pending[~is_sure], GROWTH * length + 32
            advance(len(asked))
            yield slice(first, last), products, rows

    def _search(
        self, queries: Doubles, k: int, width: int, later: int, subsets: list[Subset | None]
    ) -> tuple[Doubles, Longs, Flags]:
        """The best k among `width` from each band, and whether those are the best of all."""
        lengths = EUCLIDEAN.norms(queries)[:, None]
        placed = converted(
            queries / lengths, lambda some: _turned(QUERY_LENGTH * some, 0), self._d + 1
        )
        # These bounds are on a product over the query's length.
        lows, beyond = np.full((len(queries), k), -np.inf), np.full(len(queries), -np.inf)
        found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        for band, subset in zip(self._bands, subsets, strict=True):
            error = self._error * band.ceiling
            if not len(some := np.flatnonzero(lows[:, 0] <= band.ceiling + error)):
                break
            keys = self._nearest(
                band, placed[some], lows[some, 0] - 2 * error, width, later, subset
            )
            middles = (1 + QUERY_LENGTH**2 - values_of(keys).astype(np.float64)) / (
                2 * QUERY_LENGTH
            )
            middles = np.nan_to_num(middles * band.ceiling, nan=-np.inf)
            if width < len(band.rows) and band.ceiling:  # zero rows come in their own order
                beyond[some] = np.maximum(beyond[some], middles[:, -1] + error)
            lows[some] = np.sort(np.hstack([lows[some], middles - error]))[:, -k:]
            lines, places = np.nonzero((rows_of(keys) >= 0) & (middles + error >= lows[some, :1]))
            rows = band.rows[rows_of(keys)[lines, places]]
            found.append((some[lines], rows, middles[lines, places] + error))
        is_sure = (beyond < lows[:, 0]) | (beyond == -np.inf)
        lines, rows, highs = map(np.concatenate, zip(*found, strict=True))
        kept = (highs >= lows[lines, 0]) & is_sure[lines]
        return *self._best(queries, lengths, lines[kept], rows[kept], k), is_sure

    def _nearest(
        self,
        band: Band,
        placed: Values,
        least: Doubles,
        width: int,
        later: int,
        subset: Subset | None,
    ) -> Keys:
        """The keys in one band. Points whose bound is below `least` may be left out."""
        with np.errstate(all="ignore"):
            values = 1 + QUERY_LENGTH**2 - 2 * QUERY_LENGTH * least / band.ceiling
        limits = np.nan_to_num(values, nan=9).clip(0, 9).astype(np.float32).view(np.int32)
        engine, keys = (
            self._engine(band),
            np.empty((len(placed), min(width, len(band.rows))), np.int64),
        )
        engine.begin_call()
        for place, some in engine.batches(
            placed, keys.shape[1], later=later, subset=subset,
            limits=lambda place, _: limits[place].astype(np.int64) + 1 << 32,
        ):  # fmt: skip
            keys[place] = some
        return keys

    def _best(
        self, queries: Doubles, lengths: Doubles, lines: Longs, rows: Longs, k: int
    ) -> tuple[Doubles, Longs]:
        """Multiplies each row with the query of its line, and keeps the k best of each query."""
        exponents, values = np.frexp(lengths)[1], np.empty(len(rows))
        scaled = np.ldexp(queries, -exponents)  # so that small products keep their order

        def multiply(part: slice) -> None:
            terms = scaled.take(lines[part], axis=0)
            terms *= self._frame.precise(taken(self._points, rows[part]))
            values[part] = terms.sum(axis=1)  # in the same order on every processor

        with np.errstate(under="ignore"):
            each_piece(multiply, len(rows), 2 * self._d, passes=2)
            values = to_24_bits(values) + 0.0
            order = np.lexsort((rows, -values, lines))
            ranks = np.arange(len(order)) - lines[order].searchsorted(lines[order])
            order, ranks = order[ranks < k], ranks[ranks < k]
            products, best = np.full((len(queries), k), np.nan), np.full((len(queries), k), -1)
            products[lines[order], ranks], best[lines[order], ranks] = values[order], rows[order]
            return np.ldexp(products, exponents), best

    def _most_queries(self, width: int) -> int:
        """Each is held in several forms, and so are its candidates."""
        shape = Shape(self._d + 1, min(width, len(self._points)))
        return max(1, largest_batch(len(self._points), shape, self._cap) // (4 if self._cap else 1))

    def _engine(self, band: Band) -> Engine:
        points = self._lifted(band.ceiling, band.rows)
        engine = band.engine or Engine(points, EUCLIDEAN, self._devices, **self._choices)
        band.engine = None if self._cap else engine
        return engine

    def _precise(self, values: Values) -> Doubles:
        return self._frame.precise(values).astype(np.float64, copy=False)

    def _lengths(self, first: int) -> Doubles:
        """Of the points from `first` on, rounded up."""
        lengths = np.empty(len(self._points) - first)

        def measure(part: slice) -> None:
            values = self._points[first + part.start : first + part.stop]
            lengths[part] = EUCLIDEAN.norms(self._precise(values))

        each_piece(measure, len(lengths), self._d)
        return lengths * (1 + 2.0**-30)

    def _lifted(self, ceiling: float, rows: Longs) -> RowSource:
        def lift(values: Values) -> Doubles:
            inside = self._precise(values) / (ceiling or 1)
            return _turned(inside, np.sqrt((1 - np.einsum("ij,ij->i", inside, inside)).clip(0)))

        def read(choice: Choice) -> Values:
            return converted(chosen(self._points, rows[choice]), lift, self._d + 1)

        return LazyRows((len(rows), self._d + 1), read)


def _cut(lengths: Doubles, rows: Longs, headroom: float) -> list[Band]:
    """The bands of these rows, the longest first."""
    order, bands = np.argsort(-lengths), []
    falling, first = -lengths[order], 0
    while first < len(order):
        longest = -float(falling[first])
        narrow, wide = falling.searchsorted(
            [-longest / NARROW, -longest * headroom / WIDE], "right"
        )
        last = int(max(narrow, min(first + max(FEWEST_POINTS, len(rows) // 16), wide)))
        bands.append(Band(longest * headroom, np.sort(rows[order[first:last]])))
        first = last
    return bands


def _turned(rows: Doubles, last: Any) -> Doubles:
    """Rows with one more coordinate, mirrored so that it is spread evenly over all of them.

    Alone it would be far wider than the others, and a filter's codes would clamp it.
    """
    root = math.sqrt(rows.shape[1] + 1)
    step = (last - (np.einsum("ij->i", rows) + last) / root) / (1 - 1 / root)
    turned = np.empty((len(rows), rows.shape[1] + 1))
    np.add(rows, step[:, None] / root, out=turned[:, :-1])
    turned[:, -1] = last + step / root - step
    return turned
