"""The smallest program that shows whether a device can build and run anything."""

from dataclasses import dataclass

from codegen.program import Program
from codegen.recipe import Amount, Launch


@dataclass(frozen=True)
class Check(Program):
    template = "common/check"

    width: int  # floats in a vector

    @property
    def launch(self) -> Launch:
        return Launch(self, "check", "numbers results", 1, [Amount("count", per=self.width)])
