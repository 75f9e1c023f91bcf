"""Writes a job file. Coordinates get nine digits, so they read back unchanged."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from knn.arrays import Floats, Integers
from knn.formats.job.outline import Header


def job_text(
    header: Header, blocks: Iterable[Floats], labels: Callable[[int], Integers]
) -> Iterator[bytes]:
    """Yields a job's text. `blocks` has the points and then the queries; `labels` makes labels."""
    yield b"%d %d %d %d %d\n" % header
    query_line = b" ".join([b"%.9g"] * header.d) + b"\n"
    point_line, points_left = b"%d " + query_line, header.n
    for rows in blocks:
        points, queries = rows[:points_left], rows[points_left:]
        points_left -= len(points)
        values = np.append(np.column_stack([labels(len(points)), points]), queries)
        yield (point_line * len(points) + query_line * len(queries)) % tuple(values.tolist())
