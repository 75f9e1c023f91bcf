"""The main job on the ranks of MPI. Each parses its own part of the file, and rank 0 writes."""

import json
import logging
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from codegen.shape import Shape
from knn.arrays import Keys
from knn.classify import naming_lines, parse_seconds, statistics, winners
from knn.errors import InputError, file_error
from knn.formats.job import open_job
from knn.formats.output import label_lines, open_output
from knn.loading import Labels, Loader
from knn.progress import Progress
from knn.ranks import Ranks
from knn.runtime import devices
from knn.search import placement, scale
from knn.search.budget import even_parts, host_memory
from knn.search.driver import Advance
from knn.search.engine import Engine, batch_size
from knn.search.keys import merge, pack, rows_of, values_of
from knn.search.rows import Rows
from knn.search.worker import budget_of

log = logging.getLogger("knn")

# Splitting the points spares a rank their copy and most of a tree's build, but not its walks.
POINTS_PER_QUERY_BYTE = 4


def classify_on_cluster(
    source: str,
    destination: str,
    *,
    stats: str | None = None,
    device: str | None = None,
    kernel: str | None = None,
    memory: int | None = None,
    split: str | None = None,
) -> None:
    """Every rank calls this, and exits: with status 1 after an error, which rank 0 has logged."""
    start = time.perf_counter()
    with Ranks() as ranks, ExitStack() as files:
        ranks.share_cores()
        output = report = None
        with ranks.step():
            _require_file(source)
            if ranks.rank == 0:
                report = files.enter_context(open_output(stats, source)) if stats else None
                output = files.enter_context(open_output(destination, source))
        share = _Share(ranks, source, device, kernel, memory)
        share.load(split)
        parse_s = parse_seconds(start)

        progress = Progress(share.header.q)
        with progress:
            for labels in share.classify(progress):
                with ranks.step():
                    if output:
                        progress.clear()
                        output.write(label_lines(np.concatenate(labels)))

        figures = ranks.world.gather(statistics(share.engine, parse_s, time.perf_counter() - start))
        with ranks.step():
            if report:
                combined = _combined(figures) | {"ranks": ranks.size, "split": share.split}
                report.write(json.dumps(combined, indent=2).encode() + b"\n")
            files.close()


class _Share:
    """One rank's part of the job. All ranks make the same calls in the same order."""

    def __init__(
        self, ranks: Ranks, source: str, device: str | None, kernel: str | None, memory: int | None
    ) -> None:
        self._ranks, self._kernel = ranks, kernel
        self._memory = memory or host_memory() // ranks.ranks_on_node
        with ranks.step():
            self._device = placement.for_rank(device, ranks.place_on_node, ranks.ranks_on_node)
            self._job = job = open_job(source, self._device)
            self._loader = Loader(job, self._memory)
            survey = job.survey(ranks.rank, ranks.size)
        headers, surveys = zip(*ranks.world.allgather((job.header, survey)), strict=True)
        with ranks.step():
            if job.header != headers[0]:
                raise file_error(job.name, None, "this is not the file that rank 0 reads")
            job.adopt(surveys)
        self.header = job.header
        self.engine: Engine | None = None  # a rank may get no points
        self._shape = Shape(job.header.d, job.header.k)

    def load(self, split: str | None) -> None:
        ranks, n = self._ranks, self.header.n
        self.split = split or self._best_split()
        with ranks.step():
            points, self._labels = self._loader.points(*ranks.share(0, n))
        with ranks.step():
            self._loader.check_queries(*ranks.share(0, self.header.q))
        exponent = self._common_exponent(points)
        if self.split == "queries" and ranks.size > 1:
            points, self._labels = self._all_points(points)
        with ranks.step():
            if len(points):
                self.engine = Engine(
                    points, device=self._device, kernel=self._kernel, memory=self._memory,
                    exponent=exponent,
                )  # fmt: skip
            held = n if self.split == "queries" else -(-n // ranks.size)
            size = batch_size(held, self._shape, self._memory)
        self._batch = min(ranks.world.allgather(size))

    def classify(self, progress: Progress) -> Iterator[list[Labels]]:
        """On rank 0, every rank's labels for one batch after another."""
        ranks, by_queries = self._ranks, self.split == "queries"

        def advance(count: int) -> None:
            ranks.heed_alarms()
            if ranks.rank == 0:
                progress.advance(count * ranks.size if by_queries else count)

        size = self._batch * ranks.size if by_queries else self._batch
        for first, last in even_parts(0, self.header.q, size):
            search = self._own_queries if by_queries else self._own_points
            keys, labels = search(first, last, advance)
            with ranks.step(), naming_lines(self._job):
                scale.check_told_apart(keys, self.header.n, ranks.share(first, last)[0])
                found = winners(keys, labels)
            yield ranks.world.gather(found)

    def _own_queries(self, first: int, last: int, advance: Advance) -> tuple[Keys, Labels]:
        """This rank's share of the queries meets all the points."""
        ranks = self._ranks
        with ranks.step(), naming_lines(self._job):
            assert self.engine
            begin, end = ranks.share(first, last)
            keys = np.empty((0, self.header.k), np.int64)
            if begin < end:
                expected = max(end - begin, (self.header.q - first) // ranks.size)
                queries = self._job.queries(begin, end)
                keys = self.engine.search(queries, self._shape, begin, expected, advance)
        return keys, self._labels

    def _own_points(self, first: int, last: int, advance: Advance) -> tuple[Keys, Labels]:
        """All the queries meet this rank's points, and it merges the lists of its share of them."""
        ranks = self._ranks
        with ranks.step():
            own = self._job.queries(*ranks.share(first, last))
        queries = np.concatenate(ranks.world.allgather(own))
        with ranks.step(), naming_lines(self._job):
            keys = np.empty((len(queries), 0), np.int64)
            if self.engine:
                shape = Shape(self.header.d, min(self.header.k, len(self._labels)))
                keys = self.engine.search(queries, shape, first, self.header.q - first, advance)
            rows_of(keys)[:] = self._labels.take(rows_of(keys))
        shares = [keys[slice(*ranks.share(0, len(keys), rank))] for rank in range(ranks.size)]
        lists = ranks.world.alltoall(shares)
        with ranks.step():
            return _merged_lists(np.concatenate(lists, axis=1), self.header.k)

    def _best_split(self) -> str:
        (n, d, _, q, k), found = self.header, devices.choices(self._device)
        fits = self._loader.holds(n) and all(budget_of(x, None).holds(n, d) for x in found[:1])
        if not all(self._ranks.world.allgather(fits)):
            split, reason = "points", "they do not fit on one rank"
        elif 4 * n * d > POINTS_PER_QUERY_BYTE * q * (4 * d + 8 * k):
            split, reason = "points", "they far outweigh the queries"
        else:
            split, reason = "queries", "there are many, and the points fit on every rank"
        if self._ranks.rank == 0:
            log.info("splitting the %s among %d ranks: %s", split, self._ranks.size, reason)
        return split

    def _common_exponent(self, own: Rows) -> int:
        """The scale that one machine would choose, from the same sample of rows."""
        ranks, rows = self._ranks, scale.sample_rows(self.header.n, scale.SAMPLE)
        first, last = ranks.share(0, self.header.n)
        with ranks.step():
            sample = own[rows[(first <= rows) & (rows < last)] - first]
        return scale.exponent_for(np.concatenate(ranks.world.allgather(sample)))

    def _all_points(self, own: Rows) -> tuple[Rows, Labels]:
        """Each rank in turn sends what it has parsed, in pieces."""
        ranks = self._ranks
        with ranks.step():
            points, labels = self._loader.room_for(self.header.n)
        for sender in range(ranks.size):
            base, stop = ranks.share(0, self.header.n, sender)
            for first, last in ranks.world.bcast(list(self._loader.pieces(base, stop)), sender):
                place = slice(first - base, last - base)
                piece = (own[place], self._labels[place]) if sender == ranks.rank else None
                points[first:last], labels[first:last] = ranks.world.bcast(piece, sender)
        return points, labels


def _merged_lists(lists: Keys, k: int) -> tuple[Keys, Labels]:
    """The k nearest and their labels, from the ranks' lists side by side, with labels for rows.

    Ranks hold the rows in order and each list is sorted, so a neighbour's column breaks ties
    as its row would. Thus no rank needs another's labels.
    """
    keys = merge([pack(values_of(lists), np.arange(lists.shape[1]))], k)
    labels = np.take_along_axis(rows_of(lists), rows_of(keys), axis=1)
    rows_of(keys)[:] = np.arange(keys.size).reshape(keys.shape)
    return keys, labels.ravel()


def _require_file(source: str) -> None:
    with suppress(OSError):  # the reader words that
        if source == "-" or stat.S_ISFIFO(mode := os.stat(source).st_mode) or stat.S_ISCHR(mode):
            raise InputError("with --mpi, IN must be a file that every rank can read, not a stream")


def _combined(figures: list[dict[str, Any]]) -> dict[str, Any]:
    """Every rank's `statistics` as one: the devices' times add up, and the clocks' do not."""

    def names(key: str) -> str:
        named = (rank[key] for rank in figures if rank[key] != "none")
        return " + ".join(dict.fromkeys(named)) or "none"

    return (
        figures[0]
        | {key: names(key) for key in ("device", "kernel")}
        | {"cache": "miss" if any(rank["cache"] == "miss" for rank in figures) else "hit"}
        | {key: sum(r[key] for r in figures) for key in ("compile_s", "kernel_s", "transfer_s")}
        | {key: max(rank[key] for rank in figures) for key in ("parse_s", "total_s")}
    )
