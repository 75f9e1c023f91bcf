"""What a command searches, whichever files it comes from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn.arrays import Labels
from knn.errors import InputError, file_error
from knn.formats.job.file import JobFile, open_job
from knn.runtime.devices import Selection
from knn.search.scale import DistanceOverflowError

Values = NDArray[np.floating[Any]]  # as the file gives them: finite, and within float32's range
Blame = Callable[[int, str], InputError]  # the error for a row, with its file and line


class Columns(NamedTuple):
    """The columns of a training table that are not coordinates."""

    label: str | None = None
    labels_file: str | None = None  # in place of a column
    id: str | None = None
    ignored: tuple[str, ...] = ()


class Dataset(NamedTuple):
    """n labelled points and q queries in d dimensions. Any range of them can be read."""

    n: int
    d: int
    q: int
    k: int | None  # if the file says
    points: Callable[[int, int], tuple[Values, Labels]]
    queries: Callable[[int, int], Values]
    blame_point: Blame
    blame_query: Blame
    job: JobFile | None = None
    classes: list[str] | None = None  # how each label is spelled, unless as its own number
    point_ids: list[str] | None = None
    query_ids: list[str] | None = None

    @contextmanager
    def naming_lines(self, first: int = 0, *, of_points: bool = False) -> Iterator[None]:
        """Gives the refusal of a query its line. The search counts from the query `first`."""
        try:
            yield
        except DistanceOverflowError as error:
            row, blame = first + error.query, self.blame_point if of_points else self.blame_query
            subject = f"query {row + 1}" if self.job and not of_points else "this row"
            raise blame(row, f"{subject} {error.cause}") from error


def from_job(path: str, devices: Selection) -> Dataset:
    job = open_job(path, devices)
    n, d, _, q, k = job.header

    def blame_point(row: int, cause: str) -> InputError:
        return file_error(job.name, None, f"point {row + 1}: {cause}")

    def blame_query(row: int, cause: str) -> InputError:
        return file_error(job.name, job.query_line(row), cause)

    return Dataset(n, d, q, k, job.points, job.queries, blame_point, blame_query, job)
