"""What a family of search kernels says about itself. docs/architecture.md has an example."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from codegen.cost import Estimate, Workload
from codegen.program import Program, Shaped
from codegen.recipe import Layout, Recipe
from codegen.shape import EUCLIDEAN, Shape, Storage, counts_bits
from codegen.target import Target

if TYPE_CHECKING:
    from codegen.dots import Dot

LONGEST_SORTED_LIST = 256  # keys; a CPU keeps more in a heap
MOST_KEYS_IN_REGISTERS = 32  # on a GPU


class Family(Shaped):
    """Subclasses add their tuning parameters as fields. An instance is called a variant."""

    fallback: ClassVar["Kernel | None"] = None  # for the queries that defeat its bound
    reads_any_storage: ClassVar[bool] = False  # or else it is given a copy in float32

    @property
    def query_panel(self) -> int:
        """Queries whose coordinates or codes are interleaved."""
        return 1

    @property
    def point_panel(self) -> int:
        """Points whose coordinates or codes are interleaved."""
        return 1

    @property
    def keeps_fillers(self) -> bool:
        """Whether a place that no point takes may hold the query's filler, not NO_NEIGHBOUR."""
        return True

    @property
    def sorts(self) -> bool:
        """Whether a query's list of keys is surely in order. If not, the host sorts it."""
        return self.shape.k <= LONGEST_SORTED_LIST

    @property
    def specialised(self) -> bool:
        return not self.shape.general

    def fitted(self, storage: Storage, fit_dot: "Callable[[Dot], Dot]") -> "Family":
        """The variant for some points. A kernel is planned and tuned for plain floats."""
        if storage == self.shape.storage or not self.reads_any_storage:
            return self
        return replace(self, shape=replace(self.shape, storage=storage))

    @property
    def layouts(self) -> list[Layout]:
        """Its own, and any other that fitting may give it."""
        return [self.recipe.layout]

    @cached_property
    def recipe(self) -> Recipe:
        raise NotImplementedError

    @property
    def programs(self) -> list[Program]:
        """All that a search with this variant launches, itself first."""
        return list(dict.fromkeys([self, *(launch.program for launch in self.recipe.launches)]))


class Kernel(NamedTuple):
    """What `--kernel` names, and the planner chooses."""

    name: str
    kind: Literal["cpu", "gpu"]  # the devices that it is written for; every kernel runs on any
    summary: str
    candidates: Callable[[Shape, Target], Iterator[Family]]  # worth trying, the default first
    estimates: Callable[[Workload], Iterator[Estimate]] | None = None  # None: only by name
    suits: Callable[[Shape, Target], bool] = lambda shape, target: True  # whether it may ever win
    euclidean_only: bool = False
    brute_force: bool = False  # whether it is never a bad choice where it suits
    has_general_tier: bool = False  # whether its templates can take d and k as arguments
    serves_bits: bool = False

    def serves(self, power: float) -> bool:
        if counts_bits(power):
            return self.serves_bits
        return power == EUCLIDEAN or not self.euclidean_only

    def default(self, shape: Shape, target: Target) -> Family:
        return next(self.candidates(shape, target))

    def general(self, shape: Shape, target: Target) -> Family:
        """The variant whose binaries serve other d and k too, or else the default."""
        return self.default(replace(shape, general=self.has_general_tier), target)
