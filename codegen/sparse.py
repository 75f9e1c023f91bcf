"""The programs of the sparse index. No size enters their sources, so few binaries serve all."""

from dataclasses import dataclass

from codegen.program import Program
from codegen.recipe import Amount, Launch

METRICS = "euclidean", "cosine", "inner_product"  # templates/sparse has a file for each
GROUP_ROWS = 16  # that share a bound, and are tested together
BLOCK_ROWS = 8192  # whose sums are held at one time
MOST_TILED_QUERIES = 128  # queries that visit each block together


@dataclass(frozen=True)
class Sorter(Program):
    """Copies a sparse matrix, and puts each row's entries in the order of their columns."""

    template = "sparse/sort"

    column: str  # the C types of an entry
    value: str

    @property
    def sort(self) -> Launch:
        arguments = "indptr indices data first last sorted_indices sorted_data has_failed"
        return Launch(self, "sort", arguments, 1, [Amount("last - first", per=64, plus=1)])


@dataclass(frozen=True)
class SparseSearch(Program):
    """Builds an inverted index of sparse points, and searches it."""

    template = "sparse/search"

    column: str  # the C types of a point's entry; a query's value is always a double
    value: str
    metric: str

    @property
    def count(self) -> Launch:
        arguments = "indptr indices first last terms slots room"
        return Launch(self, "count", arguments, 1, [Amount("workers")])

    @property
    def fill(self) -> Launch:
        arguments = """indptr indices data n ranges tables slots postings dense stride
            sizes least_sizes dense_lengths"""
        return Launch(self, "fill", arguments, 1, [Amount("workers")])

    @property
    def search(self) -> Launch:
        arguments = """indptr indices data remainders n longest_row terms slots postings dense
            stride sizes least_sizes dense_lengths allowed
            query_indptr query_indices query_data query_remainders q are_points is_counting
            radii tile next_tile cursors offsets distances rows counts"""
        return Launch(self, "search", arguments, 1, [Amount("workers")])

    @property
    def measure(self) -> Launch:
        arguments = """indptr indices data remainders
            query_indptr query_indices query_data query_remainders first lines rows distances"""
        return Launch(self, "measure", arguments, 1, [Amount("last - first")])
