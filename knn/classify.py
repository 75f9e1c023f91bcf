"""The main job: read a job file, search, vote, write."""

import time
from typing import Any

from knn.errors import file_error
from knn.formats.job import read_job
from knn.formats.output import label_lines, open_output
from knn.runtime.devices import all_devices
from knn.search.engine import Engine
from knn.search.keys import rows_of
from knn.search.scale import DistanceOverflowError
from knn.vote import vote


def classify_file(
    source: str, destination: str, *, device: str | None = None, kernel: str | None = None
) -> dict[str, Any]:
    """Writes a label per query, and returns what `--stats` reports."""
    start = time.perf_counter()
    with open_output(destination) as output:
        job = read_job(source, device)
        parse_s = time.perf_counter() - start - sum(d.usage.compile_s for d in all_devices())
        engine = Engine(job.points, device=device, kernel=kernel)
        try:
            for _, keys in engine.batches(job.queries, job.k):
                output.write(label_lines(vote(job.labels.take(rows_of(keys)))))
        except DistanceOverflowError as error:
            line = job.query_line(error.query)
            raise file_error(job.name, line, f"query {error.query + 1} {error.cause}") from error
    return statistics(engine, parse_s, time.perf_counter() - start)


def statistics(engine: Engine, parse_s: float, total_s: float) -> dict[str, Any]:
    usages = [device.usage for device in all_devices()]
    device, kernel = engine.used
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
