"""Writes the hand-in, dist/LOGIN.zip."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from codegen.emit import whole_program
from codegen.kernels import kernels
from codegen.shape import Shape
from codegen.target import TARGETS
from tools.install import SOURCE

SHAPE = Shape(d=16, k=10)  # of the emitted kernels
# These go into source/, since the package `knn` cannot stand beside the program `knn`.
HOST = "knn", "codegen", "templates", "pyproject.toml", "tools/install.py"
MANUAL = "README.md", "CHANGELOG.md", "docs", "examples"
CHECKS = (  # what `make report` and `make gpu-check` run
    "bench", "tests/conftest.py", "tests/support", "tests/__init__.py",
    "tests/search/test_contract.py", "tests/codegen/test_gpu_kernels.py",
)  # fmt: skip
BUILD_TOOLS = ("pip", "hatchling", "editables")
PREFACE = """\
> In this hand-in, run `make` in the folder above. The programs appear there, and not in `build/`.
> Its other targets are `run`, `report`, `gpu-check` and `clean`.

"""
LOCAL_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[)#])")


@click.command()
@click.option("--login", required=True, help="The name of the zip file and of its one folder.")
@click.option("--wheels", is_flag=True, help="Add the packages, so that `make` needs no network.")
@click.option("--into", type=click.Path(path_type=Path), default=SOURCE / "dist")
def main(login: str, wheels: bool, into: Path) -> None:
    if not re.fullmatch(r"\w[\w.-]*", login):
        raise click.ClickException("name your login, as in `make dist LOGIN=ab123456`")
    with TemporaryDirectory() as stage:
        folder = Path(stage, login)
        for name in (*HOST, *MANUAL, *CHECKS):
            copy(SOURCE / name, folder / "source" / name)
        copy(SOURCE / "tools" / "hand-in.mk", folder / "Makefile")
        add_report(folder)
        add_rungs(folder / "kernels")
        if wheels:
            add_wheels(folder / "source" / "wheels")
        click.echo(shutil.make_archive(str(into / login), "zip", stage, login))


def copy(original: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if original.is_dir():
        ignore = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(original, place, ignore=ignore, dirs_exist_ok=True)
    else:
        shutil.copy(original, place)


def add_report(folder: Path) -> None:
    """The report stands beside source/, so the links between it and the manual change."""
    report = (SOURCE / "report.md").read_text(encoding="utf-8")
    (folder / "report.md").write_text(LOCAL_LINK.sub(r"source/\g<0>", report), encoding="utf-8")
    for page in (folder / "source").rglob("*.md"):
        text = re.sub(r"\]\(((\.\./)?report\.md)", r"](../\1", page.read_text(encoding="utf-8"))
        page.write_text(PREFACE * (page.name == "README.md") + text, encoding="utf-8")


def add_rungs(folder: Path) -> None:
    folder.mkdir()
    for number, kernel in enumerate(kernels("gpu"), 1):
        source = whole_program(kernel.name, kernel.default(SHAPE, TARGETS["nvidia"]))
        (folder / f"{number}-{kernel.name}.cl").write_text(source, encoding="utf-8")


def add_wheels(folder: Path) -> None:
    pip = (sys.executable, "-m", "pip", "download", "-q", "--only-binary", ":all:")
    if subprocess.call([*pip, "--dest", folder, f"{SOURCE}[check,plot]", *BUILD_TOOLS]):
        raise click.ClickException("pip could not download the packages")


if __name__ == "__main__":
    main()
