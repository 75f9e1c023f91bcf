"""The dependencies in their oldest releases, which `make test-oldest` runs these tests with."""

import re
from importlib import metadata
from pathlib import Path

from codegen import program
from codegen.check import Check, Probe
from codegen.emit import whole_program
from codegen.kernels import for_groups, radius_kernels
from codegen.library import Library, PtxModule
from codegen.parser import Parser
from codegen.shape import JACCARD, Shape
from codegen.sparse import METRICS, Sorter, SparseSearch
from codegen.target import TARGETS
from knn.runtime import ziglang
from knn.runtime.listing import NATIVE
from knn.runtime.native import libraries
from knn.runtime.native.libraries import TEAM, Libraries
from knn.runtime.programs import Usage
from tests.support.programs import ROOT
from tests.support.searching import KERNELS


def test_the_oldest_releases_are_the_lower_bounds():
    needs = (ROOT / "pyproject.toml").read_text().partition("\n[project]")[2]
    bounds = re.findall(r'"([\w-]+)>=([\d.]+)[",]', needs.partition("# Development.")[0])
    pins = re.findall(r"(?m)^([\w-]+)==([\d.]+)$", (ROOT / "tests" / "oldest.txt").read_text())
    assert len(bounds) > 10 and set(bounds) <= set(pins)


def test_every_template_renders():
    targets = {"cpu": TARGETS["avx2"], "gpu": TARGETS["nvidia"]}
    for kernel in (*KERNELS.values(), *radius_kernels(), *map(for_groups, targets.values())):
        for shape in (Shape(70, 5), Shape(3, 70), Shape(8, 5, JACCARD)):
            if kernel.serves(shape.power):
                variant = kernel.general(shape, targets[kernel.kind])
                assert all("kernel" in each.render() for each in variant.programs)
    for name in ("simd", "blocked"):
        variant = KERNELS[name].default(Shape(3, 5), targets[KERNELS[name].kind])
        assert "kernel" in whole_program(name, variant)
    source, parsers = Check(8).render(), map(Parser.for_target, targets.values())
    for other in (Library(source), PtxModule(source), Probe("avx2"), TEAM, *parsers):
        assert other.render()
    for other in (Sorter("int", "float"), *(SparseSearch("int", "float", m) for m in METRICS)):
        assert other.render()

    used = {Path(template.filename) for template in program._lookup()._collection.values()}
    assert set(Path(program.TEMPLATES).rglob("*.mako")) - used == set()


def test_another_release_of_the_compiler_builds_its_own_kernels(monkeypatch):
    assert ziglang.release() == f"ziglang-{metadata.version('ziglang')}.dist-info"
    machine, program = NATIVE.devices()[0]._machine, Check(8)
    Libraries(machine, "native", Usage()).get(program)
    assert program in Libraries(machine, "native", Usage())
    monkeypatch.setattr(libraries, "release", lambda: "ziglang-0.1.0.dist-info")
    assert program not in Libraries(machine, "native", Usage())


def test_the_command_prints_ptx(run):
    done = run("knn-gen", "--d", 5, "--k", 7, "--kernel", "naive", "--ptx", "sm_86")
    assert ".target sm_86" in done.stdout and ".entry search" in done.stdout
