"""The planner's choice follows the sizes, the device and the data. Nothing here is timed."""

import logging
from functools import lru_cache, partial
from types import SimpleNamespace

import numpy as np
import pytest

import knn
from bench import jobs
from codegen.kernels import BASELINE, contenders
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.plan.planner import choose
from knn.plan.quantisers import Quantisers
from knn.plan.stats import CodedStats


def imagined(target):
    cores = 100 if TARGETS[target].kind == "gpu" else 4
    return SimpleNamespace(target=TARGETS[target], cores=cores, identity=target)


def planner_for(target, points):
    """A function from queries and a shape to a kernel's name. Nothing is ever resident."""
    quantisers = Quantisers(lambda: points)

    def plan(queries, shape, **history):
        stats = partial(CodedStats, points, queries, quantisers)
        sizes = imagined(target), shape, len(points), len(queries)
        kernel = choose(*sizes, data=stats, **history).kernel
        assert kernel in [BASELINE, *contenders(shape, TARGETS[target])]
        return kernel.name

    return plan


@lru_cache(1)  # two targets in a row get the same rows
def drawn(draw, count, d):
    return draw(np.random.default_rng(0), count, d).astype(np.float32)


def choice(target, draw, n, q, d, k, power=2.0):
    rows = drawn(draw, n + 100, d)
    return planner_for(target, rows[:n])(np.resize(rows[n:], (q, d)), Shape(d, k, power))


@pytest.mark.parametrize("target", ["avx512vnni", "avx2"])
@pytest.mark.parametrize(
    ("draw", "n", "q", "d", "expected"),
    [
        (jobs.uniform, 50, 5, 3, "naive"),
        (jobs.uniform, 300_000, 30_000, 3, "tree"),
        (jobs.uniform, 1_000_000, 20, 3, "simd"),
        (jobs.uniform, 1_000_000, 10_000, 14, "cells"),
        (jobs.uniform, 100_000, 10_000, 30, "filter8"),
        (jobs.clusters, 100_000, 10_000, 30, "tree"),
        (jobs.rotated, 100_000, 10_000, 48, "tree"),
        (jobs.two_points, 100_000, 10_000, 30, "tree"),
        (jobs.heavy_tails, 50_000, 10_000, 256, "sweep8 filter16"),
        (partial(jobs.blobs, spacing=2), 300_000, 10_000, 64, "cells"),
        (partial(jobs.blobs, spacing=3), 250_000, 15_000, 48, "cells"),
        (jobs.embeddings, 100_000, 20_000, 256, "project"),
        (jobs.normal, 100_000, 10_000, 256, "filter8"),
        (jobs.far_clouds, 30_000, 3_000, 128, "simd"),
        (jobs.one_hot, 30_000, 3_000, 128, "filter8"),
    ],
)
def test_choices_for_a_cpu(target, draw, n, q, d, expected):
    assert choice(target, draw, n, q, d, 10) in expected.split()


def test_a_few_strong_directions_among_many_get_a_projection():
    def draw(rng, count, d):
        strong = rng.normal(size=(count, 14)).astype(np.float32) @ rng.normal(size=(14, d))
        return strong + 0.1 * rng.random((count, d), np.float32)

    assert choice("avx512vnni", draw, 30_000, 20_000, 600, 5).startswith("project")


def test_choices_for_a_gpu():
    assert choice("nvidia", jobs.uniform, 1_000_000, 500_000, 3, 5) == "tree-gpu"
    assert choice("nvidia", jobs.uniform, 100_000, 10_000, 30, 10) == "matrix"
    assert choice("nvidia", jobs.uniform, 100_000, 100_000, 128, 10) == "tensor"
    assert choice("gpu", jobs.uniform, 100_000, 100_000, 128, 10) == "matrix"


def test_no_filter_serves_another_metric():
    assert choice("avx2", jobs.uniform, 100_000, 10_000, 30, 10, power=1.0) == "simd"


def test_queries_outside_the_points_get_no_tree_in_many_dimensions():
    points = jobs.uniform(np.random.default_rng(0), 100_000, 30)
    assert planner_for("avx2", points)(points[:10_000] + 2, Shape(30, 10)) != "tree"


def test_a_caller_who_returns_with_single_queries_gets_the_tree():
    points = np.random.default_rng(0).random((1_000_000, 3), np.float32)
    planner = planner_for("avx2", points)
    plans = [planner(points[[i]], Shape(3, 5), served=i, has_returned=i > 0) for i in range(3)]
    assert plans[0] != "tree"
    assert plans[1:] == ["tree", "tree"]


@pytest.mark.parametrize("q", [12, 24, 48])
def test_a_few_queries_get_no_cells_that_rule_out_nothing(q):
    rows = jobs.normal(np.random.default_rng(0), 100_000 + q, 128).astype(np.float32)
    planner = planner_for("avx512vnni", rows[q:])
    assert planner(rows[:q], Shape(128, 10), served=q, has_returned=True) in ("sweep8", "filter8")


def test_one_odd_query_does_not_decide_for_all_that_follow():
    points = jobs.uniform(np.random.default_rng(0), 100_000, 128).astype(np.float32)
    planner = planner_for("avx2", points)
    assert planner(points[:1] + 1000, Shape(128, 10), served=1, has_returned=True) != "simd"


def test_the_sample_estimates_radii_and_counts():
    points = np.random.default_rng(0).random((200_000, 4), np.float32)
    queries = np.random.default_rng(1).uniform(0.3, 0.7, (24, 4)).astype(np.float32)
    stats, radius = (
        CodedStats(points, queries, Quantisers(lambda: points)),
        (10 / len(points) / (np.pi**2 / 2)) ** 0.25,
    )
    assert stats.dimension == pytest.approx(4, rel=0.2)
    assert stats.radius(10).mean() == pytest.approx(radius, rel=0.2)
    assert stats.within(np.full(24, 3 * radius)).mean() == pytest.approx(810, rel=0.3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 3e38])
@pytest.mark.parametrize("n", [1, 2, 13, 3000])
def test_odd_data_raises_no_warning(n, value):
    points = np.zeros((n, 400), np.float32)
    points[::2, ::3], points[1::4, ::3] = value, -value
    assert planner_for("avx2", points)(np.resize(points, (50_000, 400)), Shape(400, 1))


def test_the_choice_is_explained(device, caplog):
    points = np.random.default_rng(0).random((200_000, 3))
    with caplog.at_level(logging.INFO, "knn"):
        knn.Index(points).search(points, 5)
    assert "of the 200,000 points; expected of the others" in caplog.text


def test_the_data_is_not_sampled_where_it_could_not_change_the_choice():
    plan = choose(imagined("avx2"), Shape(30, 5), 1_000_000, 3, data=lambda: pytest.fail("sampled"))
    assert plan.kernel.name == "simd"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("d3", "tree"), ("d8", "tree"), ("d16", "filter8"), ("fashion", "filter8")],
)
def test_the_guess_for_a_file_that_has_not_been_read(name, expected):
    job = jobs.JOBS[name]
    assert choose(imagined("avx2"), Shape(job.d, job.k), job.n, job.q).kernel.name == expected


@pytest.mark.parametrize("shift", [2, -50])
def test_queries_outside_the_points_still_get_the_tree(shift):
    rows = jobs.uniform(np.random.default_rng(0), 320_000, 3)
    assert planner_for("avx2", rows[20_000:])(rows[:20_000] + shift, Shape(3, 5)) == "tree"
