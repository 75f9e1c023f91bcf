"""Writes the hand-in, dist/LOGIN.zip."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from codegen.kernels import kernels
from codegen.shape import Shape
from codegen.target import TARGETS
from tools.install import SOURCE

SHAPE = Shape(d=16, k=10)  # of the emitted kernels
# These go into source/, since the package `knn` cannot stand beside the program `knn`.
HOST = (
    "knn", "codegen", "templates",
    "pyproject.toml", "README.md", "tools/install.py", "examples/example.in",
)  # fmt: skip
BUILD_TOOLS = ("pip", "hatchling", "editables")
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
        for name in HOST:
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
    """The report and the manual, with whatever else the report links to."""

    def follow(link: re.Match[str]) -> str:
        if (folder / "source" / link[0]).exists():
            return f"source/{link[0]}"
        copy(SOURCE / link[0], folder / link[0])
        return link[0]

    copy(SOURCE / "docs", folder / "docs")
    report = (SOURCE / "report.md").read_text(encoding="utf-8")
    (folder / "report.md").write_text(LOCAL_LINK.sub(follow, report), encoding="utf-8")


def add_rungs(folder: Path) -> None:
    folder.mkdir()
    for number, kernel in enumerate(kernels("gpu"), 1):
        variant, *helpers = kernel.default(SHAPE, TARGETS["nvidia"]).programs
        (folder / f"{number}-{kernel.name}.cl").write_text(variant.render(), encoding="utf-8")
        for helper in helpers:
            (folder / f"helper-{helper.label}.cl").write_text(helper.render(), encoding="utf-8")


def add_wheels(folder: Path) -> None:
    pip = (sys.executable, "-m", "pip", "download", "-q", "--only-binary", ":all:")
    if subprocess.call([*pip, "--dest", folder, SOURCE, *BUILD_TOOLS]):
        raise click.ClickException("pip could not download the packages")


if __name__ == "__main__":
    main()
