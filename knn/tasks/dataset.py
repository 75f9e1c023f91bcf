"""What a command searches, whichever files it comes from."""

from collections.abc import Callable
from typing import NamedTuple

from knn.arrays import Labels, RangeRows, RowSource, Values
from knn.formats.job.file import JobFile, open_job
from knn.runtime.devices import Selection

Ids = list[str] | None


class Columns(NamedTuple):
    """The columns of a training table that are not coordinates."""

    label: str | None = None
    labels_file: str | None = None  # in place of a column
    id: str | None = None
    ignored: tuple[str, ...] = ()


class Dataset(NamedTuple):
    """n labelled points and q queries in d dimensions. Any range of them can be read.

    The points are float32 if that holds them all, and else float64.
    """

    name: str  # of the points' file
    n: int
    d: int
    q: int
    k: int | None  # if the file says
    points: Callable[[int, int], tuple[Values, Labels]]
    queries: Callable[[int, int], Values]
    job: JobFile | None = None
    classes: list[str] | None = None  # how each label is spelled, unless as its own number
    ids: Callable[[], tuple[Ids, Ids]] = lambda: (None, None)  # reads the queries' and the points'

    def all_points(self) -> RowSource:
        """The points, read from the file whenever they are asked for."""
        return RangeRows((self.n, self.d), lambda rows: self.points(rows.start, rows.stop)[0])

    def all_labels(self) -> RowSource:
        return RangeRows((self.n,), lambda rows: self.points(rows.start, rows.stop)[1])


def from_job(path: str, devices: Selection) -> Dataset:
    job = open_job(path, devices)
    n, d, _, q, k = job.header
    return Dataset(job.name, n, d, q, k, job.points, job.queries, job)
