"""The pipeline of `knn`: read, search, vote or average, write."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from knn.arrays import Integers
from knn.errors import InputError
from knn.formats.dataset import Dataset, Method
from knn.formats.output import Output, label_lines, open_output
from knn.parallel.group import Group
from knn.runtime.listing import listed_devices
from knn.tasks.progress import ProgressBar
from knn.tasks.search import Found, Search
from knn.tasks.vote import means_for_every_k, vote

if TYPE_CHECKING:
    from knn.tasks.listing import Listing, Shares

DEFAULT_K = 5
STATS_VERSION = 1


class Outputs(NamedTuple):
    labels: str
    neighbours: str | None = None
    stats: str | None = None
    probabilities: str | None = None
    inputs: Sequence[str] = ()  # the files that none of these may replace


class CommandRun(ExitStack):
    """One run of a command: its outputs, which change only if it ends well, and its times."""

    def __init__(self, group: Group, inputs: Sequence[str]) -> None:
        super().__init__()
        self._group, self._inputs, self._start = group, inputs, time.perf_counter()

    def opened(self, path: str | None) -> Output | None:
        """Opens an output, if it has a name and this is the rank that writes."""
        if path is None or self._group.rank > 0:
            return None
        return self.enter_context(open_output(path, *self._inputs))

    def seconds_without_compiling(self) -> float:
        compile_s = sum(device.usage.compile_s for device in listed_devices())
        return time.perf_counter() - self._start - compile_s

    def stats(self, search: Search, parse_s: float) -> bytes:
        """Returns `--stats`. It sums the ranks' device times, and takes their longest wall time."""
        import json

        group, total_s = self._group, time.perf_counter() - self._start
        usages = list(chain(*group.gather([device.usage for device in listed_devices()])))
        used = zip(*group.gather(search.executor.used), strict=True)
        devices, kernels, tiers = (list(dict.fromkeys(chain(*by_rank))) for by_rank in used)
        record = {
            "version": STATS_VERSION,
            "device": " + ".join(devices) or "none",
            "kernel": " + ".join(kernels) or "none",
            "specialised": tiers == [True],
            "cache": "miss" if any(usage.compiled for usage in usages) else "hit",
            "parse_s": max(group.gather(parse_s)),
            "compile_s": sum(usage.compile_s for usage in usages),
            "kernel_s": sum(usage.kernel_s for usage in usages),
            "transfer_s": sum(usage.transfer_s for usage in usages),
            "total_s": max(group.gather(total_s)),
            **({"ranks": group.size, "split": search.split} if search.split else {}),
        }
        return json.dumps(record, indent=2).encode() + b"\n"


def classify(
    read: Callable[[], Dataset],
    method: Method,
    k: int | None,
    paths: Outputs,
    group: Group,
    start_search: Callable[[Dataset, Method, int], Search] = Search,
) -> None:
    """Writes a label per query. No file changes unless all of it succeeds."""
    with CommandRun(group, paths.inputs) as run:
        with group.step():
            report = run.opened(paths.stats)
            names = paths.labels, paths.neighbours, paths.probabilities
            outputs = [run.opened(path) for path in names if path is not None]
            dataset = read()
        search = start_search(dataset, method, k or dataset.k or DEFAULT_K)
        parse_s = run.seconds_without_compiling()

        with group.step():
            files = list(zip(outputs, _writers(paths, search, group), strict=True))
            for output, writer in files:
                if output:
                    output.write(writer.header())
        with ProgressBar(dataset.q) as bar:
            for found in search.found(bar.advance):
                bar.clear()  # OUT may be the same terminal
                for output, writer in files:
                    group.write(output, writer.of(found))
        with group.step():
            for output, writer in files:
                if output:
                    output.write(writer.end())
        stats = b"" if paths.stats is None else run.stats(search, parse_s)
        with group.step():
            if report:
                report.write(stats)
            run.close()


def _writers(
    paths: Outputs, search: Search, group: Group
) -> Iterator["_Answers | Listing | Shares"]:
    """Yields what formats each of the files: its header, its lines for a batch, and its end."""
    yield _Answers(paths.labels, search.dataset, search.method)
    if paths.neighbours is None and paths.probabilities is None:
        return
    import knn.tables  # noqa: F401  (it says so if Polars is missing)
    from knn.tasks.listing import Listing, Shares

    if paths.neighbours is not None:
        listing = Listing(paths.neighbours, search, with_labels=True)
        if listing.is_parquet and group.size > 1:
            raise InputError("with --mpi, the neighbours are written only as CSV")
        yield listing
    if paths.probabilities is not None:
        yield Shares(paths.probabilities, search)


class _Answers:
    """Formats OUT's lines. A query that was left out gets an empty line, to keep the order."""

    def __init__(self, path: str, dataset: Dataset, method: Method) -> None:
        self._dataset, self._method = dataset, method
        self._spelled: Callable[[Integers], bytes] = label_lines
        if dataset.classes:
            from knn.tasks.listing import spelled_lines

            self._spelled = spelled_lines(path, [*dataset.classes, ""])  # so that -1 is no label

    def header(self) -> bytes:
        return b"\n" * self._dataset.of_queries.leading_gap

    def of(self, found: Found) -> Iterator[bytes]:
        weights, origin = found.weights(self._method), self._dataset.of_queries
        if self._method.regress:
            means = means_for_every_k(self._dataset.values(found.labels), weights)[:, -1]
            values = origin.spread(found.first, means, np.nan).tolist()
            # The sum has rounded the digits beyond these.
            yield ((b"%.15g\n" * len(values)) % tuple(values)).replace(b"nan", b"")
        else:
            yield self._spelled(origin.spread(found.first, vote(found.labels, weights), -1))

    def end(self) -> bytes:
        return b""
