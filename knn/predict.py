"""Labels for the rows of a table, or for a job file under other options than its own."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from knn.classify import parse_seconds, statistics
from knn.dataset import Columns, from_job, from_tables
from knn.formats.output import open_output
from knn.formats.tables_output import LabelWriter, NeighbourWriter
from knn.model import Method, Model
from knn.search.keys import rows_of
from knn.vote import vote

DEFAULT_K = 5


@dataclass(frozen=True)
class Files:
    queries: str  # a job file, unless there is a training table
    labels: str
    neighbours: str | None
    training: tuple[str, Columns] | None
    inputs: Sequence[str]  # all that are read


def predict_file(files: Files, method: Method, k: int | None) -> dict[str, Any]:
    """Writes a label per query, and returns what `--stats` reports."""
    start = time.perf_counter()
    with ExitStack() as stack:
        output, listing = (
            None if path is None else stack.enter_context(open_output(path, *files.inputs))
            for path in (files.labels, files.neighbours)
        )
        if files.training:
            data = from_tables(*files.training, files.queries)
        else:
            data = from_job(files.queries, method.device)
        parse_s = parse_seconds(start)
        assert output and data.queries
        labels = LabelWriter(output, files.labels, data.classes)
        table = listing and NeighbourWriter(
            listing, data.classes, data.codes, data.queries.ids, data.points.ids
        )
        model = Model(data, method, k or data.k or DEFAULT_K)
        for place, keys in model.batches():
            labels.write(vote(*model.voters(keys)))
            if table:
                table.write(place.start, rows_of(keys), model.space.distances(keys))
    return statistics(model.space.engine, parse_s, time.perf_counter() - start)
