"""Attempts to make a filter's bound discard a true neighbour."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.dots import native_dot
from codegen.shape import Shape
from knn.plan.components import principal_directions, spread_evenly
from knn.plan.quantiser import Quantiser, choose_quantiser
from knn.runtime import reference
from knn.search.launchers import filter as launcher
from knn.search.launchers import project
from knn.search.launchers.filter import FOUND, GUESSED_TOO_LOW, TOO_MANY_SURVIVORS
from knn.search.launchers.run import Run, golden_stride
from knn.search.resident import Resident
from tests.support.devices import runs
from tests.support.searching import KERNELS, launch

D, K = 37, 20
SHAPE = Shape(D, K)
NAMES = ["filter8", "filter16", "filter32", "project"]


@pytest.fixture(params=[*NAMES, "filter8 with 16-bit sums", "project with two kinds of sums"])
def kernel(request, device):
    name, _, narrow = request.param.partition(" ")
    target = device.target
    if narrow:
        if not runs(device, "avx2"):
            pytest.skip("needs AVX2")
        target = replace(target, width=8, instructions=lambda: "avx2")
    variant = KERNELS[name].default(SHAPE, target)
    return replace(variant, dot=variant.dot.widened) if "two" in narrow else variant


def coded_plainly(device, points, centre, scale):
    """The codes are the coordinates, and so is a prefix."""
    resident, basis = Resident(device, points), np.eye(D, 47, dtype=np.float32)
    resident.quantisers.get = lambda dot: Quantiser(dot, centre, None, 0, scale, 0)
    resident.quantisers.prefix = lambda dot, data: Quantiser(
        dot, centre, basis, 32 / scale, scale, 0
    )
    return resident


def check(resident, kernel, queries):
    """Whatever the filter itself calls found is the reference's answer. Returns that share."""
    expected = reference.search(resident.points, queries, kernel.shape)
    attempt = project.attempt if kernel.components else launcher.attempt
    for guess in (True, False):
        keys, outcomes = attempt(Run(kernel, resident), queries, guess=guess)
        found = outcomes == FOUND
        np.testing.assert_array_equal(np.sort(keys[found], axis=1), expected[found])
    assert GUESSED_TOO_LOW not in outcomes
    return found.mean()


@settings(max_examples=25)
@given(
    steps=st.integers(1, 20),
    offset=st.sampled_from([0, 100, -3000]),
    exponent=st.integers(-20, 20),
    seed=st.integers(0, 2**32),
)
def test_every_coordinate_rounds_the_worst_way(device, kernel, steps, offset, exponent, seed):
    """The nearest point's codes are a step too far on every axis. Its rivals' are not."""
    rng, unit = np.random.default_rng(seed), 2.0**exponent
    signs = rng.choice([-1, 1], D)
    rivals = 0.51 + steps + rng.uniform(0.03, 0.04, (300, D))
    points = np.insert(rivals, rng.integers(300), np.full(D, 0.49 - steps), axis=0)
    points, queries = (
        ((offset + rows * signs) * unit).astype(np.float32)
        for rows in (points, np.full((1, D), 0.51))
    )
    resident = coded_plainly(device, points, np.full(D, offset * unit, np.float32), 1 / unit)
    assert check(resident, kernel, queries) == 1


@settings(max_examples=25)
@given(
    closeness=st.integers(8, 24),
    offset=st.sampled_from([0, 1, -1e3, 1e6]),
    variety=st.integers(0, 20),
    outliers=st.sampled_from([1, 30, 1e4, 1e12]),
    seed=st.integers(0, 2**32),
)
def test_shells_of_near_ties(device, kernel, closeness, offset, variety, outliers, seed):
    rng = np.random.default_rng(seed)
    scales = 2.0 ** -rng.integers(0, variety + 1, D)
    queries = rng.normal(size=(6, D)) * scales
    queries[0] *= outliers
    shells = rng.normal(size=(6, 90, D)) * scales
    shells *= rng.uniform(0.01, 1, (6, 1, 1)) / np.linalg.norm(shells, axis=2, keepdims=True)
    shells *= 1 + 2.0**-closeness * rng.random((6, 90, 1))
    others = rng.normal(size=(300, D)) * scales
    others[:5] *= outliers
    points = rng.permutation(np.vstack([*(queries[:, None] + shells), others]))
    resident = Resident(device, (offset + points).astype(np.float32))
    assert check(resident, kernel, (offset + queries).astype(np.float32)) > 0


def test_a_lead_with_a_residual(device):
    """More dimensions than components, and near-ties that differ only outside them."""
    rng, shape = np.random.default_rng(3), Shape(130, 100)
    strong = rng.normal(size=(40, 10)) @ rng.normal(size=(10, shape.d))
    noise = rng.normal(size=(40, 150, shape.d))
    noise /= np.linalg.norm(noise, axis=2, keepdims=True)
    points = (500 + strong[:, None] + noise).reshape(-1, shape.d).astype(np.float32)
    points[::501] *= 1e5
    kernel = KERNELS["project"].default(shape, device.target)
    assert check(Resident(device, points), kernel, (500 + strong).astype(np.float32)) == 1


@pytest.mark.parametrize("instructions", ["own", "avx2", "portable"])
@settings(max_examples=15)
@given(prefix=st.integers(1, 16), outside=st.integers(0, 12), seed=st.integers(0, 999))
def test_neighbours_that_differ_only_in_the_prefix(device, instructions, prefix, outside, seed):
    """The other codes add to a query's norm and nothing to its distances, so no slack is left."""
    if instructions == "avx2" and not runs(device, "avx2"):
        pytest.skip("needs AVX2")
    target = replace(device.target, width=8, instructions=lambda: instructions)
    kernel = KERNELS["project"].default(SHAPE, device.target if instructions == "own" else target)
    rng = np.random.default_rng(seed)
    rows = np.tile(rng.integers(-outside, outside + 1, D), (901, 1)).astype(np.float32)
    rows[:, :prefix] += rng.integers(-9, 10, (len(rows), prefix))
    resident = coded_plainly(device, rows[1:].copy(), np.zeros(D, np.float32), 1.0)
    assert check(resident, kernel, rows[:1].copy()) == 1


@pytest.mark.parametrize("rank", [1, 5, 300])
def test_the_basis_never_lengthens_a_vector(rank):
    rng = np.random.default_rng(rank)
    points = (rng.normal(size=(400, rank)) @ rng.normal(size=(rank, 300))).astype(np.float32)
    points[:, :200:2] = 0
    basis = spread_evenly(principal_directions(points, 63))
    assert 0.99 < np.linalg.norm(basis.astype(np.float64), 2) <= 1


@pytest.mark.parametrize("instructions", ["avx2", "avx512vnni"])
def test_a_few_outliers_do_not_coarsen_the_bytes(instructions):
    dot = native_dot(instructions, 8)
    points = np.random.default_rng(5).random((500, D), np.float32)
    clean = choose_quantiser(points, dot).scale
    points[:5] *= 1e6
    assert choose_quantiser(points, dot).scale == pytest.approx(clean, rel=0.05)


def test_a_wrong_guess_is_noticed_and_mended(device):
    """The first points of the scan are the only near ones, so the early guess is far too low."""
    rng = np.random.default_rng(4)
    points = rng.random((9000, D), np.float32)
    queries = points[:1].copy()
    kernel = KERNELS["filter8"].default(SHAPE, device.target)
    first = np.arange(K // 2) * golden_stride(len(points)) % len(points)
    points[first] = queries + 1e-3 * rng.random((len(first), D), np.float32)
    resident = Resident(device, points)
    assert launcher.attempt(Run(kernel, resident), queries, guess=True)[1] == GUESSED_TOO_LOW
    expected = reference.search(points, queries, SHAPE)
    np.testing.assert_array_equal(launcher.search(Run(kernel, resident), queries), expected)


def test_a_query_that_defeats_the_bound_goes_to_brute_force(device):
    points, queries = np.ones((20000, D), np.float32), np.ones((3, D), np.float32)
    kernel = KERNELS["filter8"].default(SHAPE, device.target)
    resident = Resident(device, points)
    assert (
        launcher.attempt(Run(kernel, resident), queries, guess=True)[1] == TOO_MANY_SURVIVORS
    ).all()
    assert launch(device, kernel, points, queries).tolist() == [list(range(K))] * 3
