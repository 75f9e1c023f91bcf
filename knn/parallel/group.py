"""The processes that run a command together. Without MPI there is just this one."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from knn.formats.output import Output


class Group:
    """All members make the same calls in the same order, and only rank 0 has the outputs."""

    rank, size = 0, 1

    def step(self) -> AbstractContextManager[None]:
        """Work without messages. If it fails for any member, all end with that error."""
        return nullcontext()

    def write(self, output: Output | None, parts: Iterable[bytes]) -> None:
        """Writes every member's parts, in the order of their ranks."""
        for part in parts:
            if output:
                output.write(part)

    def gather(self, value: Any) -> list[Any]:
        """Every member's value."""
        return [value]
