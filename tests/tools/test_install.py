"""The programs work outside the checkout: from the hand-in, and installed by pip."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.faults import ANSWER, EXAMPLE, without_root
from tests.support.programs import ROOT
from tests.support.searching import KERNELS

OFFLINE = {"PIP_NO_INDEX": "1", "PYTHONPATH": ""}


def call(*command, cwd, **variables):
    environment = os.environ | OFFLINE | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_hand_in_unzips_makes_and_runs_without_root_or_a_network(tmp_path, device):
    call(sys.executable, "-m", "tools.dist", "--login", "ab123456", "--into", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(tmp_path / "ab123456.zip") as archive:
        assert {name.split("/")[0] for name in archive.namelist()} == {"ab123456"}
        archive.extractall(tmp_path / "the grader's desk")
    folder = tmp_path / "the grader's desk" / "ab123456"

    rungs = {name for name, kernel in KERNELS.items() if kernel.kind == "gpu"}
    assert {path.stem.partition("-")[2] for path in folder.glob("kernels/[0-9]*.cl")} == rungs
    for link in re.findall(r"\]\(([^):#]+)[)#]", (folder / "report.md").read_text()):
        assert (folder / link).exists()

    call(*without_root(), "make", f"PYTHON={sys.executable}", cwd=folder)
    arguments = EXAMPLE, "out", "--stats", "stats"
    done = call(folder / "knn", *arguments, cwd=tmp_path, PYTHONVERBOSE="1")
    assert str(folder / "source" / "codegen") in done.stderr
    assert (tmp_path / "out").read_text() == ANSWER
    assert json.loads((tmp_path / "stats").read_text())["kernel"] in KERNELS

    call("make", "clean", f"PYTHON={sys.executable}", cwd=folder)
    assert not (folder / "knn").exists() and (folder / "source" / "knn").is_dir()


@pytest.mark.parametrize("login", ["", "../elsewhere"])
def test_the_hand_in_needs_a_login(tmp_path, login):
    command = [sys.executable, "-m", "tools.dist", "--login", login, "--into", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "LOGIN=" in done.stderr


def test_a_program_starts_from_a_python_whose_path_has_spaces(tmp_path):
    from tools.install import write_programs

    (tmp_path / "it's here").symlink_to(sys.prefix)
    write_programs(tmp_path, tmp_path / "it's here" / os.path.relpath(sys.executable, sys.prefix))
    assert call(tmp_path / "knn", "--version", cwd="/").stdout.startswith("knn 0.")


def test_an_installed_wheel_brings_its_templates_and_programs(tmp_path, device):
    pip = sys.executable, "-m", "pip"
    alone = "--no-deps", "--no-build-isolation"
    call(*pip, "wheel", *alone, ROOT, cwd=tmp_path)
    site = tmp_path / "site"
    call(*pip, "install", *alone, "--target", site, *tmp_path.glob("*.whl"), cwd=tmp_path)
    packages = {path.name for path in site.iterdir() if not path.name.endswith(".dist-info")}
    assert packages == {"bin", "codegen", "knn"}
    installed, own = (
        {path.relative_to(root) for path in root.glob("templates/*/*")}
        for root in (site / "codegen", ROOT)
    )
    assert installed == own != set()

    def program(name, *arguments):
        variables = {"PYTHONPATH": str(site), "KNN_CACHE_DIR": str(tmp_path / "cache")}
        return call(sys.executable, site / "bin" / name, *arguments, cwd=tmp_path, **variables)

    assert program("knn", shutil.copy(EXAMPLE, tmp_path), "-").stdout == ANSWER
    for name in ("knn-gen", "knn-eval", "knn-text"):
        assert program(name, "--help").stdout.startswith(f"Usage: {name}")
