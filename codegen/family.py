"""The base class of the families of search kernels. docs/architecture.md shows how to add one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from codegen.cost import Estimate, Workload
from codegen.program import Program, Shaped
from codegen.recipe import Layout, Recipe
from codegen.shape import EUCLIDEAN, Formula, Shape, Storage, counts_bits
from codegen.target import Target

if TYPE_CHECKING:
    from codegen.dots import Dot

LONGEST_SORTED_LIST = 256  # keys; a CPU keeps more in a heap
MOST_KEYS_IN_REGISTERS = 32  # on a GPU


class Family(Shaped):
    """A family of kernels. Its fields are tuning parameters, and an instance is a *variant*."""

    fallback: ClassVar["Kernel | None"] = None  # for queries that its bound does not help
    reads_any_storage: ClassVar[bool] = False  # if not, it is given a copy in float32

    @property
    def query_panel(self) -> int:
        """The number of queries whose coordinates or codes are interleaved."""
        return 1

    @property
    def point_panel(self) -> int:
        """The number of points whose coordinates or codes are interleaved."""
        return 1

    @property
    def sorts(self) -> bool:
        """Whether a query's list of keys is surely in order. If not, the host sorts it."""
        return self.shape.k <= LONGEST_SORTED_LIST

    @property
    def specialised(self) -> bool:
        return not self.shape.general

    def fitted(self, storage: Storage, fit_dot: "Callable[[Dot], Dot]") -> "Family":
        """Adapts this variant, which was planned for plain floats, to the actual points."""
        if storage == self.shape.storage or not self.reads_any_storage:
            return self
        return replace(self, shape=replace(self.shape, storage=storage))

    @property
    def layouts(self) -> list[Layout]:
        """This variant's layout, and any other that `fitted` may give it."""
        return [self.recipe.layout]

    @cached_property
    def recipe(self) -> Recipe:
        raise NotImplementedError

    @property
    def programs(self) -> list[Program]:
        """The programs that a search with this variant launches, with the variant itself first."""
        return list(dict.fromkeys([self, *(launch.program for launch in self.recipe.launches)]))


class Kernel(NamedTuple):
    """A search kernel, as `--kernel` names it and the planner chooses it."""

    name: str
    kind: Literal["cpu", "gpu"]  # what it is written for; a driver's device runs both kinds
    summary: str
    candidates: Callable[[Shape, Target], Iterator[Family]]  # for the tuner, default first
    estimates: Callable[[Workload], Iterator[Estimate]] | None = None  # None if it is never planned
    suits: Callable[[Shape, Target], bool] = lambda shape, target: True  # whether it may ever win
    euclidean_only: bool = False
    brute_force: bool = False  # whether it is never a bad choice where it suits
    has_general_tier: bool = False  # whether its templates can take d and k as arguments
    serves_bits: bool = False

    def serves(self, formula: Formula) -> bool:
        if counts_bits(formula):
            return self.serves_bits
        return formula == EUCLIDEAN or not self.euclidean_only

    def default(self, shape: Shape, target: Target) -> Family:
        return next(self.candidates(shape, target))

    def general(self, shape: Shape, target: Target) -> Family:
        """Returns the variant that serves any d and k if there is one, or else the default."""
        return self.default(replace(shape, general=self.has_general_tier), target)
