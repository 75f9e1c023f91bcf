"""The pipeline of `knn-search`: read, search, list."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knn.arrays import pieces
from knn.errors import InputError, file_error
from knn.formats.dataset import Dataset, Method, TableOptions
from knn.formats.index_file import store
from knn.formats.input import ending_of, file_of
from knn.formats.spool import Pile
from knn.formats.vectors import OF_ROWS, is_vectors, open_vectors, rows_bytes, rows_header
from knn.intake import checked_points
from knn.parallel.group import Group
from knn.plan.batch import OnProgress
from knn.search.radius import in_batches
from knn.stored import Stored
from knn.tables.coding import ColumnCoding
from knn.tables.reading import Tables
from knn.tasks.classify import DEFAULT_K, CommandRun
from knn.tasks.listing import Listing
from knn.tasks.progress import ProgressBar
from knn.tasks.search import Loader, Search

HELD_DISTANCE_BYTES = 256 << 20  # beyond this, distances wait in a temporary file


class Request(NamedTuple):
    points: str
    queries: str | None  # None searches for each point among the others
    k: int | None
    with_distances: bool  # whether a file of ground truth gets them, after its rows
    out: str | None
    save: str | None = None
    stats: str | None = None


def find_neighbours(
    request: Request, options: TableOptions, method: Method, saved: Stored | None
) -> None:
    """Writes the neighbours, the index or both. No file changes unless all of it succeeds.

    `saved` is what POINTS holds, if it is an index.
    """
    inputs = [file_of(path) for path in (request.points, request.queries) if path is not None]
    with CommandRun(Group(), inputs) as run:
        report, index, output = map(run.opened, (request.stats, request.save, request.out))
        dataset, coding = _read(request, options, method, saved)
        if index:
            stored = Loader(dataset, method).stored(dataset.all_points())
            store(index, coding.added_to(stored, dataset.of_points))
        if not output:
            return
        search = _search(request, dataset, method)
        parse_s = run.seconds_without_compiling()
        content = _matrix if ending_of(str(request.out)) in OF_ROWS else _table
        with ProgressBar(dataset.q if request.queries else dataset.n) as bar:
            for piece in content(search, request, bar.advance):
                bar.clear()  # OUT may be the same terminal
                output.write(piece)
        if report:
            report.write(run.stats(search, parse_s))


def _read(
    request: Request, options: TableOptions, method: Method, saved: Stored | None
) -> tuple[Dataset, ColumnCoding]:
    is_whole = not (options.ignore or options.categorical or options.id or options.missing)
    if saved is None and is_vectors(request.points) and is_whole and not method.metric.takes_places:
        saved = _in_place(request.points, method)
    tables = Tables(options, method, with_ids=True)
    if saved is None:
        dataset = tables.dataset(request.points, request.queries)
        dataset.tell()
    else:
        dataset = tables.beside(saved, request.points, request.queries)
    if method.metric.takes_places:
        dataset = dataset.in_radians()
    if request.queries is None:
        dataset = dataset._replace(of_queries=dataset.of_points)
    return dataset, tables.coding


def _in_place(path: str, method: Method) -> Stored | None:
    """Maps a file of vectors into memory. Returns None if it must be read as a table instead."""
    if not isinstance(rows := open_vectors(path), np.ndarray) or not len(rows):
        return None
    try:
        return checked_points(rows, method.metric)
    except InputError as error:
        raise file_error(path, None, str(error).removeprefix("points: ")) from error


def _search(request: Request, dataset: Dataset, method: Method) -> Search:
    """Starts the search. Unless it is just k that was asked for, there may be fewer points."""
    of_points = request.queries is None
    if not (others := dataset.n - of_points):
        raise file_error(dataset.name, None, "there is only one row, so it has no neighbours")
    k = request.k or DEFAULT_K
    k = k if request.k and method.radius is None else min(k, others)
    return Search(dataset, method, k, of_points=of_points)


def _table(search: Search, request: Request, on_progress: OnProgress) -> Iterator[bytes]:
    """Yields the bytes of a table with a line for each neighbour."""
    listing = Listing(str(request.out), search, with_labels=False)
    yield listing.header()
    if search.radius is None or request.k:
        for found in search.found(on_progress):
            yield from listing.of(found)
    else:
        queries = search.index.begin(search.queries)
        for first, distances, rows, offsets in in_batches(search.index, queries, search.radius):
            yield from listing.lines(listing.columns(first, np.diff(offsets), rows, distances))
            on_progress(len(offsets) - 1)
    yield listing.end()


def _matrix(search: Search, request: Request, on_progress: OnProgress) -> Iterator[bytes]:
    """Yields the bytes of a q × k matrix of rows, padded with -1, and perhaps of distances."""
    dataset, method, k = search.dataset, search.method, search.k
    path, asked, metric = str(request.out), dataset.of_queries, method.metric
    later = Pile((k,), np.float32, HELD_DISTANCE_BYTES if method.memory is None else 0)
    yield rows_header(path, asked.total or (dataset.q if request.queries else dataset.n), k)
    yield rows_bytes(path, np.full((asked.leading_gap, k), -1))
    if request.with_distances:
        later.append(np.full((asked.leading_gap, k), metric.nowhere, np.float32))
    for first, (distances, rows), _ in search.found(on_progress):
        in_file = np.where(rows < 0, -1, dataset.of_points.rows(rows))
        yield rows_bytes(path, asked.spread(first, in_file, -1))
        if request.with_distances:
            written = method.written_distances(np.where(rows < 0, metric.nowhere, distances))
            later.append(asked.spread(first, written, metric.nowhere))
    kept = later.rows()
    yield from (kept[piece].astype("<f4").tobytes() for piece in pieces(k, 0, len(kept)))
