"""The pipeline of `knn`: read, search, vote or average, write."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from knn.arrays import Integers, Labels
from knn.errors import InputError
from knn.formats.dataset import Dataset, Method
from knn.formats.output import Output, label_lines, number_lines, open_output
from knn.parallel.group import Group
from knn.tasks import stats
from knn.tasks.progress import ProgressBar
from knn.tasks.search import Found, Search
from knn.tasks.vote import means_for_every_k, vote

if TYPE_CHECKING:
    from knn.tasks.listing import Listing, Shares

DEFAULT_K = 5


class Outputs(NamedTuple):
    labels: str
    neighbours: str | None = None
    stats: str | None = None
    probabilities: str | None = None
    inputs: Sequence[str] = ()  # the files that none of these may replace


def classify(
    read: Callable[[], Dataset],
    method: Method,
    k: int | None,
    paths: Outputs,
    group: Group,
    start_search: Callable[[Dataset, Method, int], Search] = Search,
) -> None:
    """Writes a label per query. No file changes unless all of it succeeds."""
    start = time.perf_counter()
    with ExitStack() as last, ExitStack() as results:

        def opened(path: str | None, stack: ExitStack) -> Output | None:
            wanted = path is not None and group.rank == 0
            return stack.enter_context(open_output(str(path), *paths.inputs)) if wanted else None

        with group.step():
            report = opened(paths.stats, last)
            names = paths.labels, paths.neighbours, paths.probabilities
            outputs = [opened(path, results) for path in names if path is not None]
            dataset = read()
        search = start_search(dataset, method, k or dataset.k or DEFAULT_K)
        parse_s = stats.seconds_without_compiling(start)

        with group.step():
            writers = _writers(paths, dataset, method, search.labels, group)
            files = list(zip(outputs, writers, strict=True))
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
            results.close()

        if paths.stats is not None:
            text = stats.report(group, search, parse_s, time.perf_counter() - start)
            with group.step():
                if report:
                    report.write(text)
                last.close()


def _writers(
    paths: Outputs, dataset: Dataset, method: Method, labels: Labels, group: Group
) -> Iterator["_Answers | Listing | Shares"]:
    """Yields what formats each of the files: its header, its lines for a batch, and its end."""
    yield _Answers(paths.labels, dataset, method)
    if paths.neighbours is None and paths.probabilities is None:
        return
    from knn.tasks.listing import Listing, Shares

    if paths.neighbours is not None:
        listing = Listing(paths.neighbours, dataset, method, with_labels=True)
        if listing.is_parquet and group.size > 1:
            raise InputError("with --mpi, the neighbours are written only as CSV")
        yield listing
    if paths.probabilities is not None:
        yield Shares(paths.probabilities, dataset, method, labels)


class _Answers:
    """Formats OUT's lines. A query that was left out gets an empty line, to keep the order."""

    def __init__(self, path: str, dataset: Dataset, method: Method) -> None:
        self._dataset, self._method = dataset, method
        self._spelled: Callable[[Integers], bytes] = label_lines
        if dataset.classes:
            from knn.tables.output import spelled_lines

            self._spelled = spelled_lines(path, [*dataset.classes, ""])  # so that -1 is no label

    def header(self) -> bytes:
        return b"\n" * self._dataset.of_queries.leading_gap

    def of(self, found: Found) -> Iterator[bytes]:
        weights, origin = found.weights(self._method), self._dataset.of_queries
        if self._method.regress:
            means = means_for_every_k(self._dataset.values(found.labels), weights)[:, -1]
            yield number_lines(origin.spread(found.first, means, np.nan)).replace(b"nan", b"")
        else:
            yield self._spelled(origin.spread(found.first, vote(found.labels, weights), -1))

    def end(self) -> bytes:
        return b""
