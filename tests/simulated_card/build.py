"""Builds the stand-in driver, build/simulated-card/libcuda.so.1, with the clang in `ziglang`."""

import hashlib
import os
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from knn.runtime import ziglang
from knn.runtime.native.machine import Machine
from knn.runtime.nvidia import CUDA_LIBRARY

SOURCES = Path(__file__).parent
FOLDER = SOURCES.parents[1] / "build" / "simulated-card"
FLAGS = [
    *("-std=gnu11", "-O2", "-g0", "-Wall", "-Werror", "-fPIC", "-fvisibility=hidden"),
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"),
]


@cache
def library():
    """Returns the library's path. It is built if its sources or the processor have changed."""
    level = Machine.here().level
    flags = FLAGS + [f"-march={level.name.replace('-', '_')}"] * (level.architecture == "x86_64")
    sources = sorted(SOURCES.glob("*.[ch]"))
    digest = hashlib.sha256(repr([flags, *map(Path.read_bytes, sources)]).encode()).hexdigest()
    path, stamp = FOLDER / CUDA_LIBRARY, FOLDER / "digest"
    if not (path.exists() and stamp.exists() and stamp.read_text() == digest):
        FOLDER.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=FOLDER) as scratch:
            units, draft = [each for each in sources if each.suffix == ".c"], Path(scratch, "draft")
            for unit in units:
                zig(scratch, "cc", *flags, "-c", unit, "-o", f"{unit.stem}.o")
            # `zig cc` would first spend seconds on stubs of libc, which Python has loaded.
            objects = [f"{unit.stem}.o" for unit in units]
            zig(scratch, "ld.lld", "-shared", "-soname", CUDA_LIBRARY, *objects, "-o", draft)
            draft.replace(path)  # another process may have the old one loaded
        stamp.write_text(digest)
    return path


def zig(folder, *arguments):
    environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder}
    subprocess.run([ziglang.program(), *arguments], cwd=folder, env=environment, check=True)


if __name__ == "__main__":
    print(library())
