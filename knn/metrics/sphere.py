"""Cosine and haversine: the metrics that kernels measure as chords of the unit sphere."""

import math
from typing import Any

import numpy as np

from knn.arrays import Distances, Doubles, Floats, Longs, RowSource, Values, each_piece, pieces
from knn.errors import InputError
from knn.metrics.base import UNDERFLOWING_LENGTH, Metric, NormBucket, Part, is_ordinary

SAME_DIRECTION = 2.0**-50  # a shorter chord is float64's rounding error, and counts as 0
# The largest latitude and longitude in radians. In float32 both are a little above the doubles.
LARGEST_ANGLES = np.array([math.pi / 2, 2 * math.pi], np.float32).astype(np.float64)


class Chords(Metric):
    def exact(self, points: Values, queries: Values) -> Doubles:
        chords = super().exact(points, queries)
        chords[chords < SAME_DIRECTION] = 0
        return chords


class Cosine(Chords):
    name = "cosine"
    is_scaled = False
    sensitivity = 2
    screen = "angle"
    has_terms = True
    bookkeeping_bytes = 40
    roundings = 2
    zero_score = int(np.float32(2).view(np.int32))  # the formula's value for a right angle
    note = """For the cosine metric, first divide each row by its length. The cosine distance is
        then half that float. A row of zeros has no direction, and is left to the host."""

    def convert(self, rows: Values) -> Doubles:
        return unit_rows(rows)

    def convert_roughly(self, rows: Values) -> Doubles:
        """Scales each row by a float32 factor, exactly as kernels do with the stored row."""
        lengths = _lengths(rows)
        if (is_usual := is_ordinary(lengths)).all():
            with np.errstate(under="ignore"):
                return np.multiply(rows, _factors(lengths), dtype=np.float64, casting="unsafe")
        converted = unit_rows(rows)
        converted[is_usual] = self.convert_roughly(rows[is_usual])
        return converted

    def exact(self, points: Values, queries: Values) -> Doubles:
        chords = super().exact(points, queries)
        chords[~(points.any(axis=1) & queries.any(axis=-1))] = math.sqrt(2)
        return chords

    def measures(self, points: RowSource) -> Doubles:
        """Takes each point's length."""
        lengths = np.empty(len(points))
        each_piece(lambda piece: np.copyto(lengths[piece], _lengths(points[piece])), *points.shape)
        return lengths[:, None]

    def parts(self, points: RowSource, measures: Doubles) -> list[Part]:
        lengths = measures[:, 0]
        if (is_usual := is_ordinary(lengths)).all():
            return [Part(terms=_factors(lengths))]
        others = np.flatnonzero(~is_usual)
        is_zero = np.zeros(len(points), bool)
        for piece in pieces(points.shape[1], 0, len(others)):
            is_zero[others[piece]] = ~points[others[piece]].any(axis=1)
        terms = _factors(lengths[is_usual]) if is_zero[others].all() else None
        zeros = Part(np.flatnonzero(is_zero), ZeroRows(self))
        return [Part(np.flatnonzero(~is_zero), terms=terms), zeros]

    def as_distances(self, lengths: Any) -> Any:
        return lengths * lengths / 2

    def as_lengths(self, distances: Doubles) -> Doubles:
        return np.asarray(np.sqrt(2 * np.minimum(distances, 4)))

    def distances(self, values: Floats, exponent: int) -> Distances:
        return values * np.float32(0.5)


class Haversine(Chords):
    name = "haversine"
    longest = 1.9995  # nearer the antipode, the angle is too sensitive to a chord's last bits
    takes_places = True
    note = """For the haversine metric, a row is (cos lat cos lon, cos lat sin lon, sin lat). The
        angle is then 2 asin(sqrt(that float) / 2)."""

    def check(self, rows: RowSource, what: str) -> None:
        if (d := rows.shape[1]) != 2:
            raise InputError(f"{what} must have 2 columns, latitude and longitude, not {d}")

    def check_argument(self, rows: RowSource, what: str) -> None:
        self.check(rows, what)
        for piece in pieces(2, 0, len(rows)):
            places = rows[piece]
            is_beyond = np.abs(places) > LARGEST_ANGLES
            if is_beyond.any():
                row, column = np.argwhere(is_beyond)[0]
                angle = ("latitude", "longitude")[column]
                holds = f"row {piece.start + row} has the {angle} {places[row, column]}"
                raise InputError(f"{what}: {holds}; give latitude and then longitude, in radians")

    def columns(self, d: int) -> int:
        return 3

    def convert(self, rows: Values) -> Doubles:
        latitudes, longitudes = rows.T.astype(np.float64, order="C")
        rings = np.cos(latitudes)
        return np.column_stack(
            [rings * np.cos(longitudes), rings * np.sin(longitudes), np.sin(latitudes)]
        )

    def as_distances(self, lengths: Any) -> Any:
        return 2 * np.arcsin(np.minimum(lengths / 2, 1))

    def as_lengths(self, distances: Doubles) -> Doubles:
        return 2 * np.sin(np.minimum(distances, math.pi) / 2)


class ZeroRows(NormBucket):
    """The zero rows. They have the same score with every query, which no unit vector has.

    Kernels see them all at the origin, and so return them in the order of their rows.
    """

    rank = math.inf

    def __init__(self, metric: Metric) -> None:
        assert metric.zero_score is not None
        self._score, self._columns = metric.zero_score, metric.columns

    def convert(self, rows: Values) -> Values:
        return np.zeros((len(rows), self._columns(rows.shape[1])), np.float32)

    def scores(self, values: Floats) -> Longs:
        return np.full(values.shape, self._score, np.int64)

    def limits(self, scores: Longs) -> Floats:
        return np.where(scores >= self._score, np.float32(np.inf), np.float32(-1))


def _lengths(rows: Values) -> Doubles:
    """Returns the rows' norms, summed in the same order on every processor."""
    squares = rows.astype(np.float64, order="C")
    with np.errstate(under="ignore"):
        squares *= squares
    return np.asarray(np.sqrt(squares.sum(axis=1)))


def _factors(lengths: Doubles) -> Floats:
    return (1 / lengths).astype(np.float32)[:, None]


def unit_rows(rows: Values) -> Doubles:
    """Divides each row by its norm, in float64. A zero row stays zero."""
    precise = rows.astype(np.float64)
    with np.errstate(under="ignore"):
        lengths = _lengths(precise)
        if len(small := np.flatnonzero(lengths < UNDERFLOWING_LENGTH)):
            precise[small] *= 2.0**600
            lengths[small] = _lengths(precise[small])
        precise /= np.where(lengths > 0, lengths, 1)[:, None]
    return precise
