"""The inverted index of sparse points. templates/sparse/search.cl.mako explains its search."""

from typing import Any

import numpy as np

from codegen.shape import ceil_div, clamp, round_up
from codegen.sparse import BLOCK_ROWS, GROUP_ROWS, MOST_TILED_QUERIES, SparseSearch
from knn.arrays import Doubles, Flags, Longs, Values
from knn.runtime.device import Device
from knn.sparse.launches import C_TYPES, ENTRIES_PER_LAUNCH, as_arguments, row_ranges, run, zeros
from knn.sparse.rows import SparseRows
from knn.system.memory import require_memory

FIRST_TERMS = 1 << 16  # that the hash table has room for at the first try
# A column that an eighth of the rows have is stored densely. So is one that a sixteenth have, if it
# is among the most common few. More would weaken the bound by which dense columns are skipped.
DENSE_SHARE, FEW_COLUMNS = 1 / 8, 64
STEPS_PER_TILE = 1 << 30  # at worst; a tile cannot be interrupted, and a step takes a nanosecond
STEPS_PER_NEIGHBOUR = 256
FIRST_PLACES = 16  # for each query, in the first round of a radius search


class InvertedIndex:
    """Lists the points that have each column. It never changes, so threads may share it."""

    def __init__(self, points: SparseRows, metric: str, device: Device) -> None:
        self.points, self.device = points, device
        n, element = points.shape[0], points.data.dtype
        column = C_TYPES[points.indices.dtype.name]
        self._program = SparseSearch(column, C_TYPES[element.name], metric)
        tables, ranges = self._counted_terms()
        dense_columns, postings = _allot(tables[:, :, 1], n, element)
        stride, groups = round_up(n, GROUP_ROWS), round_up(n, BLOCK_ROWS) // GROUP_ROWS
        built = {
            "postings": postings,
            "dense": zeros(dense_columns * stride, element),
            "sizes": zeros(stride),
            "least_sizes": zeros(groups),
            "dense_lengths": zeros(groups),
        }
        given = points._asdict() | {"n": n, "slots": tables.shape[1], "stride": stride}
        for some in ranges.transpose(1, 0, 2)[::-1]:  # a range of each part
            outputs = built | {"tables": tables}
            run(device, self._program.fill, outputs, **given, ranges=some, workers=len(some))
        # The last part's table has all the keys, and the first's has arrived at the lists' starts.
        given["terms"] = np.column_stack([tables[-1, :, 0], tables[0, :, 1]])
        given["longest_row"] = int(np.diff(points.indptr).max(initial=0))
        given["allowed"] = _as_bits(np.ones(n, bool))
        self._arguments = as_arguments(device, given | built)

    def nearest(
        self,
        queries: SparseRows | None,
        places: Longs,
        radii: Doubles,
        allowed: Flags | None,
        is_counting: bool = False,
    ) -> tuple[Doubles, Longs, Longs]:
        """Finds each query's nearest allowed points within its radius. None stands for the points.

        Each query has its own number of `places` in the flat distances and rows. If `is_counting`,
        the third result counts all the points within each radius.
        """
        q, cores, offsets = len(places), self.device.cores, np.append(0, places.cumsum())
        require_memory(20 * int(offsets[-1]), "the result")
        steps = len(self.points.data) + len(self.points.indptr)
        steps += STEPS_PER_NEIGHBOUR * int(places.max(initial=0))
        tile = clamp(min(q // (4 * cores), STEPS_PER_TILE // steps), 1, MOST_TILED_QUERIES)
        tiles = ceil_div(q, tile)
        given = self._arguments | self._query_arguments(queries)
        given |= {"q": q, "are_points": queries is None, "tile": tile, "workers": min(cores, tiles)}
        given |= {
            "offsets": offsets,
            "radii": np.broadcast_to(radii, q),
            "is_counting": is_counting,
        }
        if allowed is not None:
            given["allowed"] = _as_bits(allowed)
        outputs = {
            "distances": zeros(offsets[-1]),
            "rows": zeros(offsets[-1], np.int64),
            "counts": zeros(q, np.int64),
            "cursors": zeros(3 * len(given["query_data"])),
            "next_tile": zeros(1, np.uint32),
        }
        while outputs["next_tile"][0] < tiles:  # a launch ends after a fraction of a second
            run(self.device, self._program.search, outputs, **given)
        return outputs["distances"], outputs["rows"], outputs["counts"]

    def within(
        self, queries: SparseRows | None, q: int, radii: Doubles, allowed: Flags | None
    ) -> tuple[Doubles, Longs, Longs]:
        """Finds the distances, rows and offsets of all the allowed points within each radius.

        A query that has too few places in the first round is searched again, with as many as it
        counted. A negative radius leaves the others out of that second round.
        """
        places = np.full(q, FIRST_PLACES)
        *first, counts = self.nearest(queries, places, radii, allowed, is_counting=True)
        is_cut = counts > FIRST_PLACES
        require_memory(40 * int(counts.sum()), "the result")
        second = self.nearest(queries, counts * is_cut, np.where(is_cut, radii, -1), allowed)
        is_kept, is_second = (first[1] >= 0) & ~is_cut.repeat(FIRST_PLACES), is_cut.repeat(counts)
        distances, rows = np.empty(len(is_second)), np.empty(len(is_second), np.int64)
        distances[~is_second], rows[~is_second] = first[0][is_kept], first[1][is_kept]
        distances[is_second], rows[is_second] = second[:2]
        return distances, rows, np.append(0, counts.cumsum())

    def measure(self, queries: SparseRows | None, lines: Longs, rows: Longs) -> Doubles:
        """Returns the float64 distance from each point rows[i] to the query lines[i]."""
        outputs = {"distances": zeros(len(rows))}
        given = self._arguments | self._query_arguments(queries) | {"lines": lines, "rows": rows}
        step = ceil_div(ENTRIES_PER_LAUNCH, int(self._arguments["longest_row"]) + 1)
        for first in range(0, len(rows), step):
            last = min(first + step, len(rows))
            run(self.device, self._program.measure, outputs, **given, first=first, last=last)
        return outputs["distances"]

    def _query_arguments(self, queries: SparseRows | None) -> dict[str, Any]:
        if queries is None:
            queries = self.points._replace(data=self.points.data.astype(np.float64, copy=False))
        return {f"query_{name}": value for name, value in queries._asdict().items()}

    def _counted_terms(self) -> tuple[Longs, Longs]:
        """Cuts the rows into parts for the cores, and makes a hash table of the columns for each.

        A slot has a key, and counts the entries in this part and all before it. Returns the tables
        and the parts' ranges of rows.
        """
        entries, given = len(self.points.data), self.points._asdict() | {"workers": 1}
        size = min(self.points.shape[1], entries, FIRST_TERMS)
        while True:
            slots = given["slots"] = round_up(size + size // 2 + 1, 8)  # so tables stay aligned
            parts = clamp(entries // (4 * slots), 1, self.device.cores)
            tables, room = zeros((parts, slots, 2), np.int64), zeros(1, np.int64)
            ranges, room[0] = row_ranges(self.points.indptr, parts), size
            for part in range(parts):
                tables[part] = tables[max(part - 1, 0)]
                outputs = {"terms": tables[part], "room": room}
                for first, last in ranges[part]:
                    run(self.device, self._program.count, outputs, **given, first=first, last=last)
            if room[0] >= 0:
                return tables, ranges
            size = min(self.points.shape[1], entries, 4 * size)


def _allot(places: Longs, n: int, element: np.dtype[Any]) -> tuple[int, Values]:
    """Turns the parts' counts of each term into its `places`, as the kernel `fill` expects them.

    Returns the number of dense columns, and room for the other terms' postings.
    """
    counts = places[-1].copy()
    common = np.flatnonzero(counts > DENSE_SHARE / 2 * n)
    most = max(FEW_COLUMNS, int(np.count_nonzero(counts > DENSE_SHARE * n)))
    dense = common[np.argsort(-counts[common], kind="stable")[:most]]
    counts[dense] = 0
    ends = (counts + (counts > 0)).cumsum()  # each list ends with a sentinel
    # The search reads four postings at a time, and so up to three beyond the last sentinel.
    postings = zeros(ends[-1] + 4, [("row", np.int32), ("value", element)])
    postings["row"][ends] = -1
    places += np.subtract(ends, counts, out=counts)
    places[:, dense] = ~np.arange(len(dense))
    return len(dense), postings


def _as_bits(flags: Flags) -> Values:
    """Packs a flag for each row, in whole groups."""
    return np.append(np.packbits(flags, bitorder="little"), np.uint8(0))
