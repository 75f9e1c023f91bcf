"""A program as a shared library, which a CPU runs with no OpenCL runtime."""

import re
from dataclasses import dataclass

from codegen.program import Program

SIGNATURE = r"(?m)^ *(?:__)?kernel void (\w+)\(([^)]*)\)"


@dataclass(frozen=True)
class Library(Program):
    """Another program's source, with a function `run_NAME` for each of its kernels."""

    template = "native/library"

    source: str

    @property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", self.source))

    @property
    def kernels(self) -> dict[str, list[str]]:
        """The types of each kernel's parameters."""
        return {
            name: [re.sub(r"\w+$", "", each).strip() for each in parameters.split(",")]
            for name, parameters in re.findall(SIGNATURE, self.source)
        }
