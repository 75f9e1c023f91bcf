"""A command's dataset, whichever files it comes from, and the options for reading and searching."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codegen.power import INFINITY
from knn.arrays import Doubles, Flags, Integers, Labels, Longs, RangeRows, RowSource, Values
from knn.errors import file_error
from knn.formats.job.file import JobFile, open_job
from knn.limits import POLE_DEGREES
from knn.metrics.base import Metric
from knn.metrics.minkowski import Euclidean
from knn.runtime.devices import Selection
from knn.system import log
from knn.system.forks import new_lock

if TYPE_CHECKING:
    from polars import Series

    from knn.stored import Scale

EARTH_KILOMETRES = 6371.0088  # the mean radius


class Method(NamedTuple):
    """How and where to search, as the options say. Places are searched in radians, not in km."""

    devices: Selection
    metric: Metric = Euclidean()
    weighted: bool = False
    standardise: bool | None = None  # None leaves it to the dataset
    kernel: str | None = None
    memory: int | None = None
    regress: bool = False
    radius: float | None = None

    def written_distances(self, distances: Values) -> Values:
        """Converts distances to the user's unit. Beyond float32's range they become inf or 0."""
        with np.errstate(over="ignore", under="ignore"):
            if self.metric.takes_places:
                distances = distances.astype(np.float64) * EARTH_KILOMETRES
            return distances.astype(np.float32)

    def searched_radius(self) -> float | None:
        """Converts the radius to the search's unit, so that no written distance exceeds it."""
        if (radius := self.radius) is None or not (self.metric.takes_places and radius >= 0):
            return radius
        with np.errstate(over="ignore", under="ignore"):
            bits = np.float32(radius / EARTH_KILOMETRES).view(np.int32)
            nearby = (bits + np.arange(-4, 5, dtype=np.int32)).clip(0, INFINITY).view(np.float32)
            return float(nearby[self.written_distances(nearby) <= np.float32(radius)].max())


class TableOptions(NamedTuple):
    """The options for reading tables, under the names that they have on the command line."""

    label: str | None = None
    labels: str | None = None  # a file, in place of a column
    id: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    missing: str | None = None  # mean or skip
    header: bool | None = None
    encoding: str | None = None
    coordinate: tuple[str, ...] = ()  # even if they look like ids
    decimal: str | None = None  # point or comma
    na: tuple[str, ...] = ()
    look_alikes: str | None = None  # merge or keep
    no_totals: bool = False
    vote: bool = False  # even on labels that look continuous
    sheet: str | None = None
    memory: int | None = None

    @property
    def label_column(self) -> str | None:
        """Returns --label, unless that names a column in the file of labels."""
        return None if self.labels else self.label


class Origin(NamedTuple):
    """Maps the points, or the queries, to the rows of their file."""

    kept: Longs | None = None  # the rows that were kept, or None for all
    total: int = 0  # the file's rows, if some were left out
    ids: "Series | None" = None  # one for each row of the file

    @classmethod
    def of(cls, is_kept: Flags | None, ids: "Series | None") -> "Origin":
        if is_kept is None or is_kept.all():
            return cls(ids=ids)
        return cls(np.flatnonzero(is_kept), len(is_kept), ids)

    def rows(self, places: Integers) -> Integers:
        return places if self.kept is None else self.kept[places]

    def spread(self, first: int, values: Values, filler: float) -> Values:
        """Inserts `filler` for the rows left out below each of the `values`, from `first` on."""
        if self.kept is None:
            return values
        rows = np.append(self.kept[first : first + len(values) + 1], self.total)[: len(values) + 1]
        return np.insert(values, np.arange(1, len(rows)).repeat(np.diff(rows) - 1), filler, axis=0)

    @property
    def leading_gap(self) -> int:
        """Counts the rows that were left out above the first that was kept."""
        return 0 if self.kept is None else int(self.kept.min(initial=self.total))


class Dataset(NamedTuple):
    """n labelled points and q queries in d dimensions. Any range of them can be read.

    The points are float32 if that holds them all, and else as wide as they need.
    """

    name: str  # of the points' file
    n: int
    d: int
    q: int
    k: int | None  # if the file says
    points: Callable[[int, int], tuple[Values, Labels]]
    queries: Callable[[int, int], Values]
    job: JobFile | None = None
    classes: list[str] | None = None  # each label's text; None if labels are written as numbers
    targets: RowSource | None = None  # each label's value in a regression; None if it is the label
    of_points: Origin = Origin()
    of_queries: Origin = Origin()
    scale: "Scale | None" = None  # applied to the points already, but not to the queries
    numeric: int | None = None  # the number of coordinates before a table's one-hot categories
    standardise: bool = False  # whether standardising was found to predict better
    notes: Sequence[str] = ()  # what was decided without an option, for the user
    in_place: RowSource | None = None  # all the points, if they need no reading

    def tell(self) -> None:
        """Tells the user in one line what was decided without an option."""
        if self.notes:
            log.warning("%s: %s", self.name, "; ".join(self.notes))

    def values(self, labels: Labels) -> Doubles:
        """Returns the numbers that a regression averages for some labels."""
        if self.targets is None:
            return labels.astype(np.float64)
        return self.targets[labels.astype(np.int64).ravel()].reshape(labels.shape)

    def in_radians(self) -> "Dataset":
        """Converts places from degrees to radians. Reading a latitude beyond 90 is an error.

        Points that lie in place are those of a saved index, which has radians already.
        """
        if self.d != 2:
            cause = f"a place needs 2 coordinates, latitude and longitude, not {self.d}"
            raise file_error(self.name, None, cause)

        def turned(degrees: Values, first: int, what: str) -> Doubles:
            if (beyond := abs(degrees[:, 0]) > POLE_DEGREES).any():
                row = int(beyond.argmax())
                cause = f"{what} {first + row + 1:,} has the latitude {degrees[row, 0]:g}"
                raise file_error(self.name, None, f"{cause}, which is beyond {POLE_DEGREES}")
            return np.asarray(np.radians(degrees.astype(np.float64)))

        def points(first: int, last: int) -> tuple[Values, Labels]:
            degrees, labels = self.points(first, last)
            return turned(degrees, first, "point"), labels

        return self._replace(
            points=points if self.in_place is None else self.points,
            queries=lambda first, last: turned(self.queries(first, last), first, "query"),
        )

    def all_points(self) -> RowSource:
        """Returns points that are read whenever they are asked for, by one thread at a time."""
        if self.in_place is not None:
            return self.in_place
        reading = new_lock()

        def read(rows: slice) -> Values:
            with reading:
                return self.points(rows.start, rows.stop)[0]

        return RangeRows((self.n, self.d), read)

    def all_labels(self) -> RowSource:
        return RangeRows((self.n,), lambda rows: self.points(rows.start, rows.stop)[1])


def from_job(path: str, devices: Selection, encoding: str | None = None) -> Dataset:
    job = open_job(path, devices, encoding)
    n, d, _, q, k = job.header
    return Dataset(job.name, n, d, q, k, job.points, job.queries, job)
