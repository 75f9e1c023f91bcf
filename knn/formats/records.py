"""The arrays that the readers fill."""

import numpy as np
from numpy.typing import NDArray

from knn.arrays import aligned_empty
from knn.formats.layout import Header


class Records:
    """Room for the records first..last-1 of a job, where the queries follow the points."""

    def __init__(self, header: Header, first: int, last: int) -> None:
        points = min(last, header.n) - min(first, header.n)
        self.header = header
        self.first = first
        self.last = last
        self.labels = aligned_empty((points,), np.int32)
        self.points = aligned_empty((points, header.d), np.float32)
        self.queries = aligned_empty((last - first - points, header.d), np.float32)

    def label_places(self, first_value: int) -> slice:
        """Where the labels are, among values that begin with the job's `first_value`."""
        width = self.header.d + 1
        return slice(-first_value % width, max(self.header.n * width - first_value, 0), width)

    def store(self, first_value: int, values: NDArray[np.float64]) -> None:
        """Takes consecutive, valid values. They need not begin or end with a record."""
        places = self.label_places(first_value)
        labels = values[places]
        # Counted from the first record here: the labels and the coordinates before these values.
        before = first_value - self.header.first_value(self.first)
        row = min(-(-before // (self.header.d + 1)), len(self.labels))
        self.labels[row : row + len(labels)] = labels

        coordinates = np.delete(values, places)
        start = before - row
        for array in (self.points.reshape(-1), self.queries.reshape(-1)):
            room = array[start : start + len(coordinates)]
            room[:] = coordinates[: len(room)]
            coordinates, start = coordinates[len(room) :], max(start - len(array), 0)
