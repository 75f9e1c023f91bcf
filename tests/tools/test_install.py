"""The programs work outside the checkout: from the hand-in, and installed by pip."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from bench import gpu_check, nvidia
from tests.support.caches import lending_binaries
from tests.support.faults import (
    ANSWER,
    EXAMPLE,
    OCLGRIND_DRIVER,
    require,
    require_nvidias_tools,
    without_root,
)
from tests.support.following import indented
from tests.support.programs import ROOT
from tests.support.searching import KERNELS
from tools.install import PROGRAMS, write_programs

OFFLINE = {"PIP_NO_INDEX": "1", "PYTHONPATH": ""}


def call(*command, cwd, **variables):
    environment = os.environ | OFFLINE | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def folder(tmp_path):
    return hand_in(tmp_path, "--no-wheels")


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    """A hand-in for the tests that only read it."""
    return hand_in(tmp_path_factory.mktemp("hand-in"), "--no-wheels")


def hand_in(tmp_path, *options, **variables):
    """Makes one and unpacks it."""
    words = "--login", "ab123456", "--into", tmp_path, *options
    call(sys.executable, "-m", "tools.dist", *words, cwd=ROOT, **variables)
    with zipfile.ZipFile(tmp_path / "ab123456.zip") as archive:
        assert {name.split("/")[0] for name in archive.namelist()} == {"ab123456"}
        archive.extractall(tmp_path / "the grader's desk")
    return tmp_path / "the grader's desk" / "ab123456"


def test_the_hand_ins_pages_link_to_what_it_holds(untouched):
    links = [
        page.parent / link
        for page in untouched.rglob("*.md")
        for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text())
    ]
    assert len(links) > 30 and [link for link in links if not link.exists()] == []


def test_the_report_is_short_and_has_the_login_at_the_top(untouched):
    lines = (untouched / "report.md").read_text().splitlines()
    prose = " ".join(line for line in lines if not line.startswith("|"))
    assert "**Login:** ab123456" in lines[:3] and len(prose.split()) <= 800


def test_its_kernels_are_the_ladders_rungs_and_each_builds_alone_for_nvidia(untouched):
    page = (untouched / "source" / "docs" / "gpu.md").read_text().partition("## Families")[0]
    rungs = re.findall(r"^\| (\d+) \| `(.+?)` \|", page, re.MULTILINE)
    files = sorted((untouched / "kernels").iterdir())
    assert [path.name for path in files] == [f"{number:0>2}-{name}.cl" for number, name in rungs]
    assert len(files) == sum(kernel.kind == "gpu" for kernel in KERNELS.values())
    require_nvidias_tools()
    for source in map(Path.read_text, files):
        listed = re.findall(r"^(\w+)\(", indented(source, "KERNELS", "STEPS"), re.MULTILINE)
        assert sorted(re.findall(r"\.entry (\w+)", nvidia.to_ptx(source))) == sorted(listed)


def test_it_renews_its_own_report_and_holds_the_suite_for_a_card(folder, device):
    chart = folder / "source/docs/ladder.png"
    for name in ("ladder", "techniques"):
        kept = folder / f"source/bench/results/{name}.json"
        kept.write_text(json.dumps(json.loads(kept.read_text()) | {"device": "The lab's card"}))
    before, make = chart.read_bytes(), ("make", f"PYTHON={sys.executable}")
    with lending_binaries(folder / "source/build/kernels"):
        call(*make, "report", "ARGS=--kept", cwd=folder)
    assert "The lab's card" in (folder / "report.md").read_text() and chart.read_bytes() != before

    assert "--peak" in call(*make, "gpu-check", "ARGS=--help", cwd=folder).stdout
    listing = call(*gpu_check.SUITE, "--collect-only", cwd=folder / "source").stdout
    assert "test_uniform_points[tree-gpu" in listing and "test_gpu_kernels.py::" in listing


def test_the_hand_in_makes_and_runs_without_root_or_a_network(folder, tmp_path, device):
    with lending_binaries(kernels := folder / "source/build/kernels"):
        for binary in kernels.glob("naive-*.bin"):  # which is left to the compiler
            binary.unlink()
        call(*without_root(), "make", f"PYTHON={sys.executable}", cwd=folder)
    assert list(kernels.glob("naive-*.bin"))
    arguments = EXAMPLE, "out", "--stats", "stats"
    done = call(folder / "knn", *arguments, cwd=tmp_path, PYTHONVERBOSE="1")
    assert str(folder / "source" / "codegen") in done.stderr
    assert (tmp_path / "out").read_text() == ANSWER
    assert json.loads((tmp_path / "stats").read_text())["kernel"] in KERNELS

    call("make", "clean", f"PYTHON={sys.executable}", cwd=folder)
    assert not (folder / "knn").exists() and (folder / "source" / "knn").is_dir()


def test_by_default_it_brings_its_packages_and_another_account_compiles_nothing(
    tmp_path, monkeypatch
):
    """The Python that runs make has no packages, and no CPU's compiler comes with the wheels.

    Oclgrind stands in for the lab's card.
    """
    require(OCLGRIND_DRIVER.exists(), "oclgrind")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(OCLGRIND_DRIVER))
    monkeypatch.delenv("KNN_DEVICE", raising=False)
    require(os.environ.get("KNN_TEST_ALL"), "a network, to download the wheels")
    folder = hand_in(tmp_path, PIP_NO_INDEX="0")
    assert not list(folder.rglob("ziglang*.whl"))
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare", cwd=tmp_path)
    made = call("make", f"PYTHON={tmp_path}/bare/bin/python", cwd=folder)
    assert "installing" not in made.stdout

    call("chmod", "-R", "a-w", folder, cwd=tmp_path)
    job = "--n", "200", "--q", "10", "--d", "5", "--k", "3"
    other = {"KNN_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "another home")}
    call(folder / "knn-gen", "job", "in", *job, cwd=tmp_path, **other)
    words = "in", "out", "--stats", "stats", "--kernel", "blocked"
    call(*without_root(), folder / "knn", *words, cwd=tmp_path, **other)
    call(folder / "knn-gen", "check", "in", "out", cwd=tmp_path, **other)
    stats = json.loads((tmp_path / "stats").read_text())
    assert "Oclgrind" in stats["device"] and stats["cache"] == "hit"
    call("chmod", "-R", "u+w", folder, cwd=tmp_path)


@pytest.mark.parametrize("login", ["", "../elsewhere"])
def test_the_hand_in_needs_a_login(tmp_path, login):
    command = [sys.executable, "-m", "tools.dist", "--login", login, "--into", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "LOGIN=" in done.stderr


def test_a_program_starts_from_a_python_whose_path_has_spaces(tmp_path):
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
    assert sorted(path.name for path in (site / "bin").iterdir()) == sorted(PROGRAMS)
    for name in PROGRAMS:
        assert program(name, "--help").stdout.startswith(f"Usage: {name}")
