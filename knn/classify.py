"""The main job: read a job file, search, vote, write."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from codegen.shape import Shape
from knn.arrays import Keys
from knn.errors import file_error
from knn.formats.job import JobFile, open_job
from knn.formats.output import label_lines, open_output
from knn.loading import Labels, Loader
from knn.progress import Progress
from knn.runtime.devices import all_devices
from knn.search import placement
from knn.search.budget import even_parts
from knn.search.engine import Engine
from knn.search.head_start import head_start
from knn.search.keys import rows_of
from knn.search.scale import DistanceOverflowError
from knn.vote import VOTES_AT_ONCE, vote


def classify_file(
    source: str,
    destination: str,
    *,
    device: str | None = None,
    kernel: str | None = None,
    memory: int | None = None,
) -> dict[str, Any]:
    """Writes a label per query, and returns what `--stats` reports."""
    start = time.perf_counter()
    with open_output(destination, source) as output:
        job = open_job(source, device)
        header, loader = job.header, Loader(job, memory)
        shape = Shape(header.d, header.k)
        if kernel is None:
            device = placement.for_one_job(device, header.n, header.q, shape)
        head_start(job.size, shape, kernel, device)
        (points, labels), queries = loader.points(0, header.n), loader.queries()
        parse_s = parse_seconds(start)
        engine = Engine(points, device=device, kernel=kernel, memory=memory)
        with naming_lines(job), Progress(header.q) as progress:
            for _, keys in engine.batches(queries, header.k, progress.advance):
                progress.clear()  # OUT may be the same terminal
                output.write(label_lines(winners(keys, labels)))
    return statistics(engine, parse_s, time.perf_counter() - start)


def winners(keys: Keys, labels: Labels) -> Labels:
    """Each query's label, where the keys' rows are places in `labels`."""
    found = np.empty(len(keys), np.int32)
    for first, last in even_parts(0, len(keys), max(1, VOTES_AT_ONCE // keys.shape[1])):
        found[first:last] = vote(labels.take(rows_of(keys[first:last])))
    return found


@contextmanager
def naming_lines(job: JobFile) -> Iterator[None]:
    """Gives the refusal of a query its line in the file."""
    try:
        yield
    except DistanceOverflowError as error:
        line = job.query_line(error.query)
        raise file_error(job.name, line, f"query {error.query + 1} {error.cause}") from error


def parse_seconds(start: float) -> float:
    """The time since `start` that did not go to compiling."""
    return time.perf_counter() - start - sum(device.usage.compile_s for device in all_devices())


def statistics(engine: Engine | None, parse_s: float, total_s: float) -> dict[str, Any]:
    usages = [device.usage for device in all_devices()]
    device, kernel = engine.used if engine else ("none", "none")
    return {
        "version": 1,
        "device": device,
        "kernel": kernel,
        "cache": "miss" if any(usage.compiled for usage in usages) else "hit",
        "parse_s": parse_s,
        "compile_s": sum(usage.compile_s for usage in usages),
        "kernel_s": sum(usage.kernel_s for usage in usages),
        "transfer_s": sum(usage.transfer_s for usage in usages),
        "total_s": total_s,
    }
