"""What a family of search kernels says about itself. docs/architecture.md has an example."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from codegen.cost import Estimate, Workload
from codegen.program import Program
from codegen.recipe import Recipe
from codegen.shape import EUCLIDEAN, Shape
from codegen.target import Target

LONGEST_SORTED_LIST = 256  # keys; a CPU keeps more in a heap
MOST_KEYS_IN_REGISTERS = 32  # on a GPU


@dataclass(frozen=True)
class Family(Program):
    """Subclasses add their tuning parameters as fields. An instance is called a variant."""

    shape: Shape

    @property
    def label(self) -> str:
        return f"{super().label}-d{self.shape.d}-k{self.shape.k}"

    @property
    def query_panel(self) -> int:
        """Queries whose coordinates or codes are interleaved."""
        return 1

    @property
    def point_panel(self) -> int:
        """Points whose coordinates or codes are interleaved."""
        return 1

    @property
    def sorts(self) -> bool:
        """Whether a CPU's list of keys is surely in order. If not, the host sorts it."""
        return self.shape.k <= LONGEST_SORTED_LIST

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

    def serves(self, power: float) -> bool:
        return power == EUCLIDEAN or not self.euclidean_only

    def default(self, shape: Shape, target: Target) -> Family:
        return next(self.candidates(shape, target))
