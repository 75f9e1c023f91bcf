"""The shared libraries through which a CPU runs kernels with no OpenCL runtime."""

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


@dataclass(frozen=True)
class TeamLibrary(Program):
    """Shares a launch among threads. It is plain C, since OpenCL C has no pointers to functions."""

    template = "native/team"
    language = "c"
