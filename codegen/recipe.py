"""How a program is launched. The host follows a recipe, and `--emit` prints it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from codegen.program import Program
from codegen.shape import ceil_div


class Amount(NamedTuple):
    """A size that is known only at the launch: `each` for every `per` of a count, rounded up."""

    of: str  # the name of a number, or the difference of two, as in "last - first"
    each: int = 1
    per: int = 1
    plus: int = 0

    def given(self, values: Mapping[str, Any]) -> int:
        name, _, less = self.of.partition(" - ")
        count: int = values[name] - (values[less] if less else 0)
        return ceil_div(count, self.per) * self.each + self.plus

    def __str__(self) -> str:
        text = f"({self.of})" if " - " in self.of else self.of
        text = f"ceil({text} / {self.per})" if self.per > 1 else text
        text = f"{text} * {self.each}" if self.each > 1 else text
        return f"{text} + {self.plus}" if self.plus else text


class Launch(NamedTuple):
    """One call of a kernel function: its arguments and its geometry."""

    program: Program
    function: str
    arguments: str  # their names, in the order of the function's signature
    group: int  # work-items in a work-group
    groups: list[Amount]  # work-groups, in each dimension


class Layout(NamedTuple):
    """What a kernel builds from the points, and keeps on the device for later searches."""

    parameters: tuple[object, ...]  # all that the content depends on, besides the points
    buffers: dict[str, Amount]  # each buffer's bytes, as a function of n
    replaces: tuple[str, ...] = ()  # when it is built, the layouts with these buffers are dropped

    @property
    def key(self) -> tuple[object, ...]:
        """A key that two layouts share only if one can stand in for the other."""
        return *self.parameters, *self.buffers.items()

    def size(self, n: int) -> int:
        return sum(amount.given({"n": n}) for amount in self.buffers.values())


class Recipe(NamedTuple):
    """All that a variant's search needs: its launches and its buffers."""

    # The order of the launches. A module of that name in knn.search.launchers runs it, and a def
    # in templates/emit prints it.
    launcher: str
    launches: list[Launch]
    layout: Layout = Layout((), {})
    scratch: Mapping[str, Amount] = {}  # bytes of the other buffers that only kernels use
    shared: Layout = Layout((), {})  # another kernel's layout, which this one needs too

    @property
    def buffers(self) -> dict[str, Amount]:
        return {**self.shared.buffers, **self.layout.buffers, **self.scratch}
