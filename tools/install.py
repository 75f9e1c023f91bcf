"""What `make` does: gets the packages, writes the programs and builds their kernels.

It runs before anything is installed, so it uses only the standard library.
"""

import argparse
import compileall
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
VENV = SOURCE / ".venv"
WHEELS = SOURCE / "wheels"  # of a hand-in, in a folder named for their Python's version
UNPACKED = SOURCE / "build" / "packages"  # an environment that holds those
PREBUILT = SOURCE / "build" / "kernels"  # of a hand-in, for whichever account runs it
IS_HAND_IN = not (SOURCE / "Makefile").exists()
PROJECT = (SOURCE / "pyproject.toml").read_text(encoding="utf-8")
PROGRAMS = re.findall(r'^(\S+) = "knn\.cli\.start:', PROJECT, re.MULTILINE)
REQUIRED = "click, mako, numpy, pyopencl"  # by `knn IN OUT`
ALSO_REQUIRED = {"check": ", hypothesis, pytest, threadpoolctl", "plot": ", matplotlib"}  # by extra
LONGEST_SHEBANG = 127

PROGRAM = """\
{shebang}
# Written by make.
import os
import sys

sys.path[0] = {source!r}
os.environ["KNN_PREBUILT"] = {prebuilt!r}
from knn.cli import start

start.{entry}()
"""


class SetupError(Exception):
    """What the user has to mend before `make` can succeed."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extra", help="an extra of pyproject.toml that must be in .venv")
    parser.add_argument("--example", action="store_true", help="classify the example afterwards")
    parser.add_argument("--clean", action="store_true", help="remove what make has made")
    parser.add_argument("--borrow", action="store_true", help="use this Python, if it will do")
    parser.add_argument("--module", nargs=argparse.REMAINDER, help="run a module afterwards")
    asked = parser.parse_args()
    folder = SOURCE / "build" if Path("knn").is_dir() else Path.cwd()
    if asked.clean:
        return clean(folder)
    if sys.version_info < (3, 10):  # noqa: UP036
        raise SetupError("knn needs Python 3.10 or later; name one with `make PYTHON=python3.12`")

    if IS_HAND_IN:
        os.umask(0o022)  # another account may run what is made
    python = get_packages(asked.extra, asked.borrow)
    set_up(folder, python)
    if asked.example:
        show_example(folder)
    if asked.module:
        sys.exit(subprocess.call([python, "-m", *asked.module], cwd=SOURCE))


def set_up(folder: Path, python: Path) -> None:
    write_programs(folder, python)
    for package in ("knn", "codegen"):
        compileall.compile_dir(SOURCE / package, quiet=2)
    if not warm(folder):
        if not python.is_relative_to(VENV) and install("core"):
            return set_up(folder, VENV / "bin" / "python")  # which has the CPU's compiler
        if run(folder / "knn-gen", "devices"):
            say("a device works, but nothing was built ahead, so the first runs will be slower")
        else:
            say("no device works, so knn will search slowly, with NumPy")
    say(f"the programs are ready: {', '.join(shown(folder / name) for name in PROGRAMS)}")


def warm(folder: Path) -> bool:
    """Builds all that no d or k changes."""
    if not IS_HAND_IN:
        return run(folder / "knn-gen", "warm")
    PREBUILT.mkdir(parents=True, exist_ok=True)
    return run("env", f"KNN_CACHE_DIR={PREBUILT}", folder / "knn-gen", "warm")


def get_packages(extra: "str | None", borrow: bool) -> Path:
    """Returns a Python that has the packages. A hand-in uses the network last."""
    present = Path(sys.executable)
    if borrow and has_packages(present, extra):
        return present
    if IS_HAND_IN and not (VENV / ".installed-core").exists():
        if extra == "plot":
            return get_packages(None, borrow)
        if unpack_wheels() and has_packages(UNPACKED / "bin" / "python", extra):
            return UNPACKED / "bin" / "python"
        if has_packages(present, extra):
            return present
    wishes = [extra] if extra else ["core"] if IS_HAND_IN else ["tables", "core"]
    if any(map(install, wishes)):
        return VENV / "bin" / "python"
    if extra == "plot":  # a report's tables are worth having without its chart
        return get_packages(None, borrow)
    if not extra and has_packages(present, extra):
        say(f"going on with the packages of {present}")
        return present
    raise SetupError("pip could not install the packages; its reason stands above")


def has_packages(python: Path, extra: "str | None") -> bool:
    return run(python, "-c", f"import {REQUIRED}{ALSO_REQUIRED.get(extra or '', '')}", quiet=True)


def unpack_wheels() -> bool:
    """That takes neither pip nor python3-venv, which a lab machine may lack."""
    version = "{}.{}".format(*sys.version_info)
    done = UNPACKED / f".unpacked-{version}"
    if done.exists():
        return True
    if not (WHEELS / version).is_dir():
        for other in WHEELS.glob("3.*"):
            say(f"the packages here are for Python {other.name}; try PYTHON=python{other.name}")
        return False
    if not run(sys.executable, "-m", "venv", "--clear", "--without-pip", UNPACKED):
        return False
    for wheel in (WHEELS / version).glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(UNPACKED / "lib" / f"python{version}" / "site-packages")
    compileall.compile_dir(UNPACKED / "lib", quiet=2, workers=0)  # another account could not
    done.touch()
    return True


def install(extra: str) -> bool:
    """Installs the project into .venv, with an extra or as "core", unless that has been done."""
    state = hashlib.sha256(bytes(SOURCE) + PROJECT.encode()).hexdigest()
    done = VENV / f".installed-{extra}"
    if done.exists() and done.read_text() == state and (VENV / "bin" / "python").exists():
        return True
    say(f"installing Python packages ({extra}) into {shown(VENV)}")
    project = str(SOURCE) if extra == "core" else f"{SOURCE}[{extra}]"
    if not pip("-e", project):
        return False
    done.write_text(state)
    return True


def pip(*arguments: str) -> bool:
    python = VENV / "bin" / "python"
    if not (python.exists() and run(python, "-c", "import pip", quiet=True)):
        make_venv()
    return run(python, "-m", "pip", "install", "-q", "--disable-pip-version-check", *arguments)


def make_venv() -> None:
    """Debian's Python cannot put pip into a new environment without python3-venv."""
    create = (sys.executable, "-m", "venv", "--clear", VENV)
    python = VENV / "bin" / "python"
    get_pip = [sys.executable, "-m", "pip", "--python", str(python), "install", "pip"]
    if not (
        run(*create, quiet=True)
        or (run(*create, "--without-pip") and run(*get_pip, quiet=True))
        or (apt("python3-venv") and run(*create))
    ):
        shutil.rmtree(VENV, ignore_errors=True)
        raise SetupError(f"cannot create {VENV} with pip in it; install python3-venv")


def write_programs(folder: Path, python: Path) -> None:
    """Each program is a few lines of Python, with no shell before it where the path allows."""
    shebang = f"#!{python}"
    if len(os.fsencode(shebang)) > LONGEST_SHEBANG or len(shebang.split()) > 1:
        shebang = f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n'''"
    folder.mkdir(exist_ok=True)
    for name in PROGRAMS:
        places = {"source": str(SOURCE), "prebuilt": str(PREBUILT) if IS_HAND_IN else ""}
        text = PROGRAM.format(shebang=shebang, entry=name.replace("-", "_"), **places)
        (folder / name).write_text(text, encoding="utf-8")
        (folder / name).chmod(0o755)


def apt(*packages: str) -> bool:
    """Installs Debian packages, if this user may do so without a password."""
    if not shutil.which("apt-get"):
        return False
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if sudo and not run(*sudo, "apt-get", "--version", quiet=True):
        return False
    say(f"installing {packages[0]} with apt-get")
    command = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    run(*command, "update", quiet=True)
    if run(*command, "install", "-y", "--no-install-recommends", *packages, quiet=True):
        return True
    say(f"apt-get could not install {packages[0]}")
    return False


def show_example(folder: Path) -> None:
    example = SOURCE / "examples" / "example.in"
    print(f"\n$ cat {shown(example)}\n{example.read_text()}", end="")
    print(f"$ {shown(folder / 'knn')} {shown(example)} -", flush=True)
    if not run(folder / "knn", example, "-"):
        raise SetupError("the example failed")


def clean(folder: Path) -> None:
    for name in PROGRAMS:
        if (folder / name).is_file():
            (folder / name).unlink()
    if IS_HAND_IN or folder == SOURCE / "build":
        caches = [path for path in SOURCE.rglob("__pycache__") if VENV not in path.parents]
        tools = (".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache")
        for path in (VENV, *caches, *(SOURCE / name for name in ("build", "dist", *tools))):
            shutil.rmtree(path, ignore_errors=True)


def run(*command: "str | Path", quiet: bool = False) -> bool:
    output = subprocess.DEVNULL if quiet else None
    try:
        return subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) == 0
    except OSError:
        return False


def shown(path: Path) -> str:
    """A path as the user would type it."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return shlex.quote(str(path) if len(path.parts) > 1 or path.name == ".venv" else f"./{path}")


def say(message: str) -> None:
    print(f"make: {message}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (SetupError, OSError) as error:
        sys.exit(f"make: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
