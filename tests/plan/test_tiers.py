"""The general tier serves any shape at once, and the specialised one takes over once built."""

import numpy as np
import pytest

import knn
from codegen.kernels import BASELINE, contenders
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.plan import tiers
from knn.plan.precompile import GENERAL_SHAPES
from knn.runtime import reference
from knn.runtime.keys import rows_of
from knn.runtime.programs import Programs
from tests.support.caches import lending_binaries
from tests.support.faults import EXAMPLE, classify, python
from tests.support.searching import KERNELS, launch

GENERAL = [name for name in KERNELS if KERNELS[name].has_general_tier]


def general_programs(shapes, target):
    return {
        program.identity
        for shape in shapes
        for kernel in (BASELINE, *contenders(shape, target))
        for program in kernel.general(shape, target).programs
    }


@pytest.mark.parametrize("power", [2.0, 1.0])
@pytest.mark.parametrize("target", TARGETS)
def test_a_few_programs_serve_every_shape(target, power):
    sizes = [*range(1, 20), 31, 32, 33, 47, 48, 64, 65, 96, 97, 128, 129, 192, 257, 384, 784, 4096]
    shapes = [Shape(d, k, power) for d in sizes for k in sizes]
    built = general_programs([Shape(b.d, b.k, power) for b in GENERAL_SHAPES], TARGETS[target])
    assert general_programs(shapes, TARGETS[target]) == built
    assert len(built) <= 15


@pytest.mark.parametrize("name", GENERAL)
def test_every_d_and_k_through_one_binary(device, name):
    """Each remainder of the loops over d and k, and both sides of each threshold."""
    rng = np.random.default_rng(3)
    shapes = [(d, d % 11 + 1) for d in (*range(1, 20), 63, 65, 97, 191, 192, 223, 241)]
    for d, k in [*shapes, (2, 17), (2, 64), (2, 65), (2, 128), (2, 129), (2, 256), (2, 257)]:
        rows = rng.integers(0, 50, (609, d)).astype(np.float32)
        keys = launch(device, KERNELS[name].general(Shape(d, k), device.target), rows[9:], rows[:9])
        np.testing.assert_array_equal(keys, reference.search(rows[9:], rows[:9], Shape(d, k)))


def test_after_a_bare_warm_no_shape_compiles(run, tmp_path):
    own = {"KNN_CACHE_DIR": str(tmp_path / "cache")}
    with lending_binaries(tmp_path / "cache"):
        assert run("knn-gen", "warm", env=own).returncode == 0
    code = """
import numpy as np, knn
from knn.runtime.devices import Selection
rng, used = np.random.default_rng(0), set()
for n, q, d, k in [(9, 2, 2, 3), (30000, 9000, 4, 6), (30000, 40, 7, 300), (30000, 2000, 41, 11)]:
    index = knn.Index(rng.random((n, d), np.float32))
    index.search(rng.random((q, d), np.float32), k)
    used.add(index.executor.used.kernels[0])
print(Selection().best.usage.compiled, len(used) >= 3)
"""
    assert python(code, **own) == "0 True\n"


@pytest.mark.parametrize(
    ("when", "asked", "kernel", "specialised"),
    [
        ("never", [], "naive", False),
        (" NOW", [], "unrolled", True),
        ("now", ["--kernel", "naive"], "naive", False),
        ("never", ["--kernel", "tree"], "tree", False),
        ("now", ["--kernel", "tree"], "tree", True),
        ("never", ["--kernel", "tiled"], "tiled", True),  # a rung with no general tier
    ],
)
def test_stats_name_the_kernel_and_its_tier(run, when, asked, kernel, specialised):
    stats, _ = classify(run, *asked, env={"KNN_SPECIALISE": when})
    assert (stats["kernel"], stats["specialised"]) == (kernel, specialised)


def test_an_unknown_mode_is_refused(run):
    done = run("knn", EXAMPLE, "-", env={"KNN_SPECIALISE": "yes"})
    assert done.returncode == 1
    assert done.stderr == "knn: KNN_SPECIALISE must be auto, now or never, not 'yes'\n"


@pytest.fixture
def requests(monkeypatch, tmp_path, trio):
    """Those that reach the background build, from devices with an empty cache."""
    asked = []
    monkeypatch.setenv("KNN_SPECIALISE", "auto")
    monkeypatch.setenv("KNN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("knn.plan.background.start", asked.extend)
    monkeypatch.setattr(tiers, "_requests", {})
    return asked


def quickly_built(programs, program, cached=Programs.cached):
    return (entry := cached(programs, program)) and entry._replace(seconds=1e-6)


def test_a_job_that_saves_more_than_a_build_takes_specialises_first(requests, monkeypatch):
    points = np.random.default_rng(0).random((3000, 3), np.float32)
    index = knn.Index(points, kernel="simd")
    index.search(points, 4)
    assert index.executor.used.specialised == [False]
    assert [variant.label for _, variant in requests] == ["simd-d3-k4"]

    monkeypatch.setattr(Programs, "cached", quickly_built)
    index.search(points, 4)
    assert index.executor.used.specialised == [True] and len(requests) == 1


def test_small_calls_find_the_specialised_tier_and_keep_their_tree(requests, trio, monkeypatch):
    points = np.random.default_rng(0).random((3000, 3), np.float32)
    index = knn.Index(points, kernel="tree")
    for _ in range(5):
        index.search(points[:1], 4)
    assert index.executor.used.specialised == [False]
    device, variant = requests[0]
    device.programs.build(variant.programs)
    monkeypatch.setattr("knn.search.launchers.tree._build", None)
    for _ in range(9):
        _, rows = index.search(points[:1], 4)
    assert index.executor.used.specialised == [True]
    np.testing.assert_array_equal(
        rows, rows_of(reference.search(points, points[:1], variant.shape))
    )
