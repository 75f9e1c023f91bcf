"""The arrays that the readers fill."""

import numpy as np
from numpy.typing import NDArray

from knn.arrays import ALIGNMENT, Floats, Labels, aligned_empty
from knn.formats.job.outline import Header


class Records:
    """Room for the values first..last-1 of a job. They need not begin or end with a record.

    The coordinates of the record `aligned` lie where a kernel may read them as vectors.
    """

    def __init__(self, header: Header, first: int, last: int, aligned: int) -> None:
        self.header = header
        self._first_label, self._first_coordinate = header.before(first)
        labels, coordinates = header.before(last)
        lead = (self._first_coordinate - aligned * header.d) % (ALIGNMENT // 4)
        size = lead + coordinates - self._first_coordinate
        self._coordinates = aligned_empty((size,), np.float32)[lead:]
        self._labels = np.empty(labels - self._first_label, np.int32)

    def between(self, first: int, last: int) -> tuple[Floats, Labels]:
        """The coordinates and the labels among the values first..last-1, as flat views."""
        labels, coordinates = zip(self.header.before(first), self.header.before(last), strict=True)
        return (
            self._coordinates[slice(*(i - self._first_coordinate for i in coordinates))],
            self._labels[slice(*(i - self._first_label for i in labels))],
        )

    def store(self, first: int, values: NDArray[np.float64]) -> None:
        """Takes consecutive, valid values."""
        coordinates, labels = self.between(first, first + len(values))
        places = self.header.label_places(first)
        labels[:] = values[places]
        coordinates[:] = np.delete(values, places)
