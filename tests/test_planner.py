"""The planner's choice follows the sizes, the device and the data. Nothing here is timed."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest

import knn
from bench import jobs
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.search.driver import Drivers
from knn.search.look import Look
from knn.search.planner import Planner, possible_kernels


def planner_for(target, points):
    cores = 100 if TARGETS[target].kind == "gpu" else 4
    device = SimpleNamespace(
        target=TARGETS[target], cores=cores, identity=target, name=target, shares_memory=False
    )
    return Planner(Drivers(device, points))


def choice(target, draw, n, q, d, k, power=2.0):
    rows = draw(np.random.default_rng(0), n + 100, d).astype(np.float32)
    queries, shape = np.resize(rows[n:], (q, d)), Shape(d, k, power)
    kernel = planner_for(target, rows[:n]).plan(queries, shape, q).kernel
    assert kernel in possible_kernels(shape, TARGETS[target])
    return kernel


@pytest.mark.parametrize("target", ["avx512vnni", "avx2"])
@pytest.mark.parametrize(
    ("draw", "n", "q", "d", "expected"),
    [
        (jobs.uniform, 50, 5, 3, "naive"),
        (jobs.uniform, 300_000, 30_000, 3, "tree"),
        (jobs.uniform, 1_000_000, 20, 3, "simd"),
        (jobs.uniform, 100_000, 10_000, 30, "filter8"),
        (jobs.clusters, 100_000, 10_000, 30, "tree"),
        (jobs.rotated, 100_000, 10_000, 48, "tree"),
        (jobs.two_points, 100_000, 10_000, 30, "tree"),
        (jobs.heavy_tails, 50_000, 10_000, 256, "filter16"),
        (jobs.far_clouds, 30_000, 3_000, 128, "simd"),
    ],
)
def test_choices_for_a_cpu(target, draw, n, q, d, expected):
    assert choice(target, draw, n, q, d, 10) == expected


def test_a_few_strong_directions_among_many_get_a_projection():
    def draw(rng, count, d):
        strong = rng.normal(size=(count, 14)).astype(np.float32) @ rng.normal(size=(14, d))
        return strong + 0.1 * rng.random((count, d), np.float32)

    assert choice("avx512vnni", draw, 30_000, 20_000, 600, 5).startswith("project")


def test_choices_for_a_gpu():
    assert choice("nvidia", jobs.uniform, 1_000_000, 500_000, 3, 5) == "tree-gpu"
    assert choice("nvidia", jobs.uniform, 100_000, 10_000, 30, 10) == "matrix"
    assert choice("nvidia", jobs.uniform, 100_000, 100_000, 128, 10) == "filter-gpu"
    assert choice("gpu", jobs.uniform, 100_000, 100_000, 128, 10) == "matrix"


def test_no_filter_serves_another_metric():
    assert choice("avx2", jobs.uniform, 100_000, 10_000, 30, 10, power=1.0) == "simd"


def test_queries_far_outside_the_data_get_no_tree():
    points = jobs.clusters(np.random.default_rng(0), 100_000, 30).astype(np.float32)
    planner, shape = planner_for("avx2", points), Shape(30, 10)
    assert planner.plan(points[:10_000], shape, 0).kernel == "tree"
    assert planner.plan(points[:10_000] + 50, shape, 0).kernel != "tree"


def test_a_caller_who_returns_with_single_queries_gets_the_tree():
    points = np.random.default_rng(0).random((1_000_000, 3), np.float32)
    planner = planner_for("avx2", points)
    plans = [planner.plan(points[[i]], Shape(3, 5), 1).kernel for i in range(3)]
    assert plans[0] != "tree"
    assert plans[1:] == ["tree", "tree"]


def test_the_look_estimates_radii_and_counts():
    points = np.random.default_rng(0).random((200_000, 4), np.float32)
    queries = np.random.default_rng(1).uniform(0.3, 0.7, (24, 4)).astype(np.float32)
    look, radius = Look(points, queries), (10 / len(points) / (np.pi**2 / 2)) ** 0.25
    assert look.dimension == pytest.approx(4, rel=0.2)
    assert look.radius(10).mean() == pytest.approx(radius, rel=0.2)
    assert look.within(np.full(24, 3 * radius)).mean() == pytest.approx(810, rel=0.3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 3e38])
@pytest.mark.parametrize("n", [1, 2, 13, 3000])
def test_odd_data_raises_no_warning(n, value):
    points = np.zeros((n, 400), np.float32)
    points[::2, ::3], points[1::4, ::3] = value, -value
    plan = planner_for("avx2", points).plan(np.resize(points, (50_000, 400)), Shape(400, 1), 0)
    assert plan.kernel in possible_kernels(Shape(400, 1), TARGETS["avx2"])


def test_the_choice_is_explained(device, caplog):
    points = np.random.default_rng(0).random((200_000, 3))
    with caplog.at_level(logging.INFO, "knn"):
        knn.Index(points).search(points, 5)
    assert "of the 200,000 points; expected of the others" in caplog.text
