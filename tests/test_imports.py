"""Imports run one way, and a warm run makes none that it does not need."""

import ast
import fnmatch
from functools import cache
from graphlib import TopologicalSorter

import pytest

from knn.metrics import metric_classes
from tests.support.faults import EXAMPLE, NO_DRIVERS
from tests.support.programs import ROOT

# Each may import only itself and those after it.
LAYERS = [
    "knn.cli", "knn.sklearn", "knn.langchain", "knn.text", "knn.tasks", "knn.tables",
    "knn.__init__", "knn.store", "knn.once", "knn.sparse",
    "knn.index", "knn.intake", "knn.search",
    "knn.parallel", "knn.plan", "knn.points", "knn.formats", "knn.stored", "knn.checks",
    "knn.runtime",
    "knn.metrics", "knn.packed", "knn.arrays", "knn.system", "knn.limits", "knn.errors", "codegen",
]  # fmt: skip
NEEDLESS = {
    "mako", "polars", "scipy", "sklearn", "matplotlib", "mpi4py", "multiprocessing", "gzip",
    "logging", "json", "pathlib", "subprocess", "threadpoolctl", "codegen.library",
    "pyopencl", "knn.checks", "knn.index", "knn.text", "knn.runtime.reference", "knn.cli.gen",
    "knn.plan.precompile", "knn.plan.sample", "knn.metrics.sphere", "knn.search.near_ties",
    "knn.plan.background", "knn.runtime.bound", "knn.plan.subset", "knn.search.radius_bounds",
    "knn.search.products", "knn.points.growing", "knn.search.radius", "knn.search.refine",
    "knn.tables", "knn.formats.labels", "knn.formats.index_file",
    "knn.tasks.listing", "knn.tasks.neighbours",
    "knn.formats.vectors", "knn.metrics.box", "h5py",
}  # fmt: skip
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("knn", "codegen")
    for path in (ROOT / package).rglob("*.py")
}


@cache
def imports(module):
    return list(_imports(module))


def _imports(module):
    """Every name that a module imports, wherever in it that happens, even for types alone."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "import_module":
            yield from could_be(node.args[0], module)


def could_be(name, module):
    """The modules that a name in a string may be. A hole in it may hold any."""
    own = module.removesuffix(".__init__")
    parts = name.values if isinstance(name, ast.JoinedStr) else [name]
    pattern = "".join(
        part.value
        if isinstance(part, ast.Constant)
        else own
        if "__name__" in ast.dump(part)
        else "*"
        for part in parts
    )
    return [other for other in fnmatch.filter(MODULES, pattern) if other != module]


def home(name):
    """The module of ours that holds a name, if any does."""
    parent = name.rpartition(".")[0]
    places = name, f"{name}.__init__", parent, f"{parent}.__init__"
    return next((place for place in places if place in MODULES), None)


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


GRAPH = {module: set(filter(None, map(home, imports(module)))) for module in MODULES}


def test_imports_run_one_way():
    depth = {m: next(i for i, layer in enumerate(LAYERS) if within(m, layer)) for m in MODULES}
    assert sum(map(len, GRAPH.values())) > 300
    assert [(m, other) for m in GRAPH for other in GRAPH[m] if depth[other] < depth[m]] == []


def test_there_is_no_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)


@pytest.mark.parametrize(
    ("package", "importers"),
    [
        ("pyopencl", ["knn.runtime.opencl.api"]),
        ("mako", ["codegen.program"]),
        ("click", ["knn.cli"]),
        ("knn.text", ["knn.text", "knn.cli.text"]),
        # The planner, the blocks and the executor name no family.
        ("codegen.families", ["codegen", "knn.search.launchers"]),
    ],
)
def test_a_package_is_imported_only_where_it_belongs(package, importers):
    found = {module for module in MODULES if any(within(n, package) for n in imports(module))}
    assert found
    assert [m for m in found if not any(within(m, allowed) for allowed in importers)] == []


def test_launchers_make_no_plans():
    planning = {"knn.plan.planner", "knn.plan.tiers"}
    assert [m for m in GRAPH if within(m, "knn.search.launchers") and GRAPH[m] & planning] == []
    assert "knn.search.launchers.mark" in GRAPH["knn.search.launchers.__init__"]


def test_only_a_metric_knows_its_name():
    """The others are the defaults that users see, and one user of an Index."""
    found = {
        module
        for module, path in MODULES.items()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and node.value in metric_classes()
    }
    others = {module for module in found if not within(module, "knn.metrics")}
    defaults = {"knn.index", "knn.once", "knn.sklearn.base", "knn.store.__init__", "knn.langchain"}
    assert others == {*defaults, "knn.sparse.index", "codegen.sparse", "knn.text.classifier"}


@pytest.mark.parametrize("asked", [[], ["--kernel", "filter8"]])
def test_a_warm_run_neither_renders_nor_imports_what_it_does_not_need(run, asked):
    for _ in range(2):
        done = run("knn", EXAMPLE, "out", *asked, env=NO_DRIVERS | {"PYTHONVERBOSE": 1})
    imported = {
        line.split("'")[1] for line in done.stderr.splitlines() if line.startswith("import '")
    }
    assert done.returncode == 0 and {"numpy", "knn.tasks.classify"} <= imported
    assert ("click" in imported) == bool(asked)
    assert not imported & NEEDLESS
    families = {name for name in imported if name.startswith("codegen.families.")}
    assert asked or families == {"codegen.families.direct"}
