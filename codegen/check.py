"""The smallest program that shows whether a device can build and run anything."""

from dataclasses import dataclass

from codegen.program import Program


@dataclass(frozen=True)
class Check(Program):
    template = "check"

    width: int  # floats in a vector
