"""Runs whole programs with every cache in a given state: knn's, the driver's and pyopencl's."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from bench.program import make_programs

SET_BY_KNN = "PYOPENCL_NO_CACHE", "POCL_WORK_GROUP_SPECIALIZATION", "POCL_CACHE_DIR"


class Caches:
    """`made` is the state after `make`, `empty` has nothing, and `warm` keeps all that it gets."""

    def __init__(self, folder: Path) -> None:
        self.knn, self._folder = folder / "knn", folder
        make_programs(folder)
        start = time.perf_counter()
        self.run("warm", folder / "knn-gen", "warm")
        self.make_seconds = time.perf_counter() - start
        shutil.copytree(folder / "warm", folder / "after-make")

    def reset(self, state: str) -> None:
        """Once nothing is being built."""
        self.wait_for_the_background_build()
        if state != "warm":
            shutil.rmtree(self._folder / state, ignore_errors=True)
        if state == "made":
            shutil.copytree(
                self._folder / "after-make", self._folder / state, copy_function=os.link
            )

    def run(self, state: str, *command: Any, specialise: str = "auto") -> bytes:
        variables = {name: value for name, value in os.environ.items() if name not in SET_BY_KNN}
        variables |= {"KNN_SPECIALISE": specialise, "TMPDIR": str(self._folder)}
        variables["OPENBLAS_NUM_THREADS"] = "1"  # as the programs set it, and for NumPy alone too
        for name in ("XDG_CACHE_HOME", "KNN_CACHE_DIR", "CUDA_CACHE_PATH"):
            variables[name] = str(self._folder / state / name)
        return subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout

    def wait_for_the_background_build(self) -> None:
        while any(self._folder.glob("knn-*/background-build")):
            time.sleep(0.01)
