"""Builds a tree on the device, once, and launches searches of it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.selection import stays_sorted
from codegen.shape import ceil_div, round_up
from codegen.tree import Tree
from knn.arrays import Floats, Keys, aligned_empty
from knn.runtime.device import Argument, Buffer, Device
from knn.search.driver import Advance, Driver

SUBTREES_PER_CORE = 8  # with that many nodes, a CPU's work-item finishes a whole subtree
LARGEST_SUBTREE = 1 << 16  # points; keeps that work in cache
QUERIES_PER_CORE = 64  # fill a core, or a GPU's compute unit
FEW_QUERIES = 64  # are not worth sorting


class Built(NamedTuple):
    leaves: Buffer
    boxes: Buffer
    cuts: Buffer


class TreeDriver(Driver[Tree]):
    def __init__(self, device: Device, points: Floats) -> None:
        super().__init__(device, points)
        self._trees: dict[tuple[int, int], Built] = {}

    def search(self, kernel: Tree, queries: Floats, advance: Advance) -> Keys:
        device, layout = self.device, (kernel.leaf, kernel.fan)
        if layout not in self._trees:
            self._trees = {layout: self._build(kernel)}
        tree = self._trees[layout]

        keys = aligned_empty((len(queries), kernel.shape.k), np.int64)
        source, result = device.upload(queries), device.output(keys)
        order = device.upload(self._by_home(kernel, tree, source, len(queries)))
        for first, last in self.paced(len(queries), QUERIES_PER_CORE * device.cores, advance):
            device.launch(
                kernel, "search", *kernel.geometry(last - first),
                tree.leaves, tree.boxes, len(self.points), source, order, first, last, result,
            )  # fmt: skip
        device.download(keys, result)
        if not stays_sorted(kernel.shape.k):
            keys.sort(axis=1)
        return keys

    def _build(self, kernel: Tree) -> Built:
        device, (n, d), leaf, fan = self.device, self.points.shape, kernel.leaf, kernel.fan
        places = [round_up(size, fan) for size in kernel.level_sizes(n)]
        tree = Built(
            leaves=device.empty(4 * places[0] * (d + 1) * leaf),
            boxes=device.empty(4 * sum(places) * (2 * d + 1)),
            cuts=device.empty(8 * places[0]),
        )
        points = device.upload(self.points)
        order = self._split(kernel, points, tree.cuts)
        self._for_each(
            kernel, "fill_leaves", places[0],
            points, n, d, leaf, fan, places[0], order, tree.leaves, tree.boxes,
        )  # fmt: skip
        for level, count in enumerate(places[1:]):
            below, nodes = sum(places[:level]) // fan, places[level] // fan
            self._for_each(kernel, "enclose", count, d, fan, below, nodes, count, tree.boxes)
        device.wait()
        return tree

    def _split(self, kernel: Tree, points: Buffer, cuts: Buffer) -> Buffer:
        """The rows in the order of the leaves. Each launch halves the nodes at least once."""
        device, (n, d), group = self.device, self.points.shape, kernel.build.group
        order = device.empty(8 * n)
        spare = order if group == 1 else device.empty(8 * n)
        span = max(1 << (n - 1).bit_length(), 2 * kernel.leaf)
        while span > kernel.leaf:
            nodes = ceil_div(n, span)
            plenty = nodes >= SUBTREES_PER_CORE * device.cores and span <= LARGEST_SUBTREE
            stop = kernel.leaf if group == 1 and plenty else span // 2
            device.launch(
                kernel.build, "split", (nodes * group,), (group,),
                points, n, d, kernel.leaf, np.int64(span), np.int64(stop), order, spare, cuts,
            )  # fmt: skip
            device.wait()
            order, spare, span = spare, order, stop
        return order

    def _by_home(self, kernel: Tree, tree: Built, queries: Buffer, q: int) -> NDArray[np.int32]:
        """The queries in an order in which neighbours follow one another."""
        if q <= FEW_QUERIES:
            return np.arange(q, dtype=np.int32)
        (n, d), homes = self.points.shape, aligned_empty((q,), np.uint16)
        result = self.device.output(homes)
        self._for_each(
            kernel, "locate", q, queries, q, d, ceil_div(n, kernel.leaf), tree.cuts, result
        )
        self.device.download(homes, result)
        return homes.argsort(kind="stable").astype(np.int32)

    def _for_each(self, kernel: Tree, name: str, count: int, *arguments: Argument) -> None:
        self.device.launch(kernel.build, name, (count,), (kernel.build.small_group,), *arguments)
