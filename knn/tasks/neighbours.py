"""The pipeline of `knn-search`: read, search, list."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from codegen.shape import clamp
from knn.arrays import Flags, chosen
from knn.errors import file_error
from knn.formats.output import Output, open_output
from knn.parallel.group import Group
from knn.plan.batch import Advance
from knn.search.edges import checked_radii
from knn.search.neighbours import Scope
from knn.search.radius import BYTES_PER_NEIGHBOUR, search_radius
from knn.standardise import Scale
from knn.tasks import stats
from knn.tasks.classify import DEFAULT_K
from knn.tasks.dataset import Dataset, TableOptions
from knn.tasks.listing import Listing, Lists
from knn.tasks.loading import Method
from knn.tasks.places import in_radians
from knn.tasks.progress import ProgressBar
from knn.tasks.search import Found, Search
from knn.tasks.tables.reading import Tables
from knn.tasks.tables.saved import Saved

FIRST_QUERIES = 256  # of a radius search, which show how long its lists are
GROWTH = 16
LISTS_BYTES = 256 << 20


class Request(NamedTuple):
    points: str
    queries: str | None  # or else each point is one, among the others
    k: int | None
    radius: float | None
    out: str | None
    save: str | None = None
    stats: str | None = None


def find_neighbours(
    request: Request, options: TableOptions, method: Method, saved: Saved | None
) -> None:
    """`saved` is what POINTS holds, if it is an index. No file changes unless all succeeds."""
    start = time.perf_counter()
    inputs = [path for path in (request.points, request.queries) if path is not None]
    with ExitStack() as stack:
        report, index, output = (
            None if path is None else stack.enter_context(open_output(path, *inputs))
            for path in (request.stats, request.save, request.out)
        )
        dataset, saved = _read(request, options, method, saved)
        if index:
            saved.write(index)
        if output:
            method = method._replace(standardise=False)  # the dataset is, as an index would be
            search, parse_s = _write(output, request, dataset, method, start)
            if report:
                report.write(stats.report(Group(), search, parse_s, time.perf_counter() - start))


def _read(
    request: Request, options: TableOptions, method: Method, saved: Saved | None
) -> tuple[Dataset, Saved]:
    is_new = saved is None
    if saved is None:
        tables = Tables(options, method, with_ids=True, with_means=request.save is not None)
        dataset = tables.dataset(request.points, request.queries)
        scale = Scale.of(dataset.all_points()) if method.standardise else None
        id_column = tables.id_column
    else:
        saved = saved.with_means() if request.save or options.missing == "mean" else saved
        scale, id_column = saved.scale, options.id or saved.id_column
        tables = Tables(options._replace(id=id_column), method, with_ids=True)
        dataset = tables.beside(
            request.points, saved.points, saved.origin, saved.coding, request.queries
        )
    if scale:
        dataset = dataset.converted(lambda values, *_: scale.applied(values), with_points=is_new)
    if method.metric.name == "haversine":
        dataset = in_radians(dataset, with_points=is_new)
    if request.queries is None:
        dataset = dataset._replace(of_queries=dataset.of_points)
    points, origin = dataset.all_points(), dataset.of_points
    return dataset, Saved(points, method.metric, origin, tables.coding, scale, id_column)


def _write(
    output: Output, request: Request, dataset: Dataset, method: Method, start: float
) -> tuple[Search, float]:
    """Returns the search, and the seconds that reading took."""
    of_points = request.queries is None
    if not (others := dataset.n - of_points):
        raise file_error(dataset.name, None, "there is only one row, so it has no neighbours")
    k = request.k or DEFAULT_K
    k = k if request.k and request.radius is None else min(k, others)
    search = Search(dataset, method, k, of_points=of_points)
    listing = Listing(str(request.out), dataset, method.metric, None)
    parse_s = stats.seconds_without_compiling(start)
    output.write(listing.table.header())
    with ProgressBar(dataset.n if of_points else dataset.q) as bar:
        parts: Iterator[Lists]
        if request.radius is None:
            parts = (lists for found in search.found(bar.advance) for lists in listing.of(found))
        elif request.k:
            parts = _nearest_within(search, listing, request.radius, bar.advance)
        else:
            parts = _all_within(search, listing, request.radius, method.memory, bar.advance)
        for text in listing.lines(parts):
            bar.clear()  # OUT may be the same terminal
            output.write(text)
    output.write(listing.table.end())
    return search, parse_s


def _nearest_within(
    search: Search, listing: Listing, radius: float, advance: Advance
) -> Iterator[Lists]:
    scope = Scope(
        radii=(radii := checked_radii(_searched(radius, listing), 1, search.exact.metric))
    )
    for place, neighbours in search.exact.batches(search.queries, search.k, advance, scope=scope):
        distances = np.where(neighbours.distances <= radii, neighbours.distances, np.nan)
        found = Found(place.start, neighbours._replace(distances=distances), search.labels[:0])
        yield from (_cut(lists, radius) for lists in listing.of(found))


def _all_within(
    search: Search, listing: Listing, radius: float, memory: int | None, advance: Advance
) -> Iterator[Lists]:
    """As many queries at a time as the memory has room for, if their lists are like the last."""
    exact, queries = search.exact, search.queries
    room = min(LISTS_BYTES, (memory or 4 * LISTS_BYTES) // 4) // (3 * BYTES_PER_NEIGHBOUR)
    first, size, q = 0, FIRST_QUERIES, len(exact.points if queries is None else queries)
    while first < q:
        some = np.arange(first, min(first + size, q))
        asked, selves = (None, some) if queries is None else (chosen(queries, some), None)
        distances, rows, offsets = search_radius(
            exact, asked, _searched(radius, listing), Scope(selves=selves)
        )
        yield _cut(Lists(first, np.diff(offsets), rows, listing.measured(distances)), radius)
        advance(len(some))
        first += len(some)
        size = clamp(room * len(some) // (len(rows) + 4 * len(some)), 1, GROWTH * size)


def _searched(radius: float, listing: Listing) -> float:
    """The radius in the search's unit. Kilometres are rounded once more, so they get a margin."""
    return radius if listing.unit == 1 else radius / listing.unit * (1 + 2.0**-20)


def _cut(lists: Lists, radius: float) -> Lists:
    """Those whose distance, as it is written, is within the radius."""
    with np.errstate(over="ignore", under="ignore"):
        is_within: Flags = lists.distances <= np.float32(radius)
    if is_within.all():
        return lists
    ends = np.append(0, is_within.cumsum())[np.append(0, lists.counts.cumsum())]
    return Lists(lists.first, np.diff(ends), lists.rows[is_within], lists.distances[is_within])
