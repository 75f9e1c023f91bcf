"""Imports run one way, and a warm run makes none that it does not need."""

import ast

import pytest
from conftest import ROOT
from faults import EXAMPLE

# Each layer may import only those after it. "knn" is the library: the Index and its like.
LAYERS = ["knn.cli", "knn.text", "knn", "knn.search", "knn.formats", "knn.runtime", "codegen"]
# The words of the host, which all of its layers use.
BASICS = {"knn.arrays", "knn.cleanup", "knn.errors", "knn.labels", "knn.limits"}
NEEDLESS = {
    "mako", "tqdm", "polars", "scipy", "sklearn", "matplotlib", "mpi4py", "multiprocessing",
    "pyopencl.array", "knn.index", "knn.text", "knn.search.reference", "knn.cli.gen",
}  # fmt: skip


def imports():
    """Every (module, what it imports), wherever in the module that happens."""
    for path in (*ROOT.glob("knn/**/*.py"), *ROOT.glob("codegen/*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def depth(name):
    if any(within(name, basic) for basic in BASICS):
        return LAYERS.index("codegen") - 0.5
    return LAYERS.index(max((layer for layer in LAYERS if within(name, layer)), key=len))


def test_imports_run_one_way():
    ours = [pair for pair in imports() if within(pair[1], "knn") or within(pair[1], "codegen")]
    assert len(ours) > 100
    assert [(module, name) for module, name in ours if depth(name) < depth(module)] == []


@pytest.mark.parametrize(
    ("package", "importers"),
    [
        ("pyopencl", ["knn.runtime"]),
        ("mako", ["codegen.program"]),
        ("click", ["knn.cli"]),
        ("knn.text", ["knn.text", "knn.cli.text"]),
    ],
)
def test_a_package_is_imported_only_where_it_belongs(package, importers):
    found = {module for module, name in imports() if within(name, package)}
    assert found
    assert [m for m in found if not any(within(m, allowed) for allowed in importers)] == []


@pytest.mark.parametrize("asked", [[], ["--kernel", "filter8"]])
def test_a_warm_run_neither_renders_nor_imports_what_it_does_not_need(run, asked):
    for _ in range(2):
        done = run("knn", EXAMPLE, "out", *asked, env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "pyopencl" in imported
    assert not imported & NEEDLESS
