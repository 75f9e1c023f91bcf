"""The pipeline of `knn`: read, search, vote, write."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from knn.arrays import Integers
from knn.formats.output import Output, label_lines, open_output
from knn.parallel.group import Group
from knn.tasks import stats
from knn.tasks.dataset import Dataset
from knn.tasks.loading import Method
from knn.tasks.progress import ProgressBar
from knn.tasks.search import Search
from knn.tasks.vote import vote

DEFAULT_K = 5


class Outputs(NamedTuple):
    labels: str
    neighbours: str | None = None
    stats: str | None = None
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
            report, output = opened(paths.stats, last), opened(paths.labels, results)
            listing, dataset = opened(paths.neighbours, results), read()
            lines: Callable[[Integers], bytes] = label_lines
            if dataset.classes or paths.neighbours is not None:
                from knn.formats.tables.output import NeighbourTable, spelled_lines

                lines = spelled_lines(paths.labels, dataset.classes) if dataset.classes else lines
            if paths.neighbours is not None:
                table = NeighbourTable(dataset.classes, *dataset.ids())
        search = start_search(dataset, method, k or dataset.k or DEFAULT_K)
        parse_s = stats.seconds_without_compiling(start)

        if paths.neighbours is not None:
            group.write(listing, [table.header] * (group.rank == 0))
        with ProgressBar(dataset.q) as bar:
            for found in search.found(bar.advance):
                with group.step():
                    text = lines(vote(found.labels, found.weights(method)))
                bar.clear()  # OUT may be the same terminal
                group.write(output, [text])
                if paths.neighbours is not None:
                    columns = found.neighbours.rows, found.neighbours.single_distances, found.labels
                    group.write(listing, table.lines(found.first, *columns))
        with group.step():
            results.close()

        if paths.stats is not None:
            text = stats.report(group, search, parse_s, time.perf_counter() - start)
            with group.step():
                if report:
                    report.write(text)
                last.close()
