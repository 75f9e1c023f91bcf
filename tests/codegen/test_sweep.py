"""Attempts to make the bound of the scaled codes discard a true neighbour."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.shape import Shape
from knn.plan.batch import Batch
from knn.runtime import reference
from knn.runtime.keys import GAVE_UP, NO_NEIGHBOUR
from knn.search import launchers
from knn.search.launchers import sweep
from knn.search.resident import Resident
from tests.support.devices import runs
from tests.support.searching import KERNELS, launch

D, K = 40, 20  # whole words, so that some vectors have no error at all


@pytest.fixture(params=["sweep4", "sweep8", "sweep8 avx2"])
def kernel(request, device, monkeypatch):
    monkeypatch.setattr(sweep, "scaled_centre", lambda points: np.zeros(points.shape[1], "f4"))
    name, _, instructions = request.param.partition(" ")
    target = device.target
    if instructions:
        if not runs(device, instructions):
            pytest.skip("needs AVX2")
        target = replace(target, width=8, instructions=lambda: instructions)
    return KERNELS[name].general(Shape(D, K), target)


def check(device, kernel, points, queries, **limits):
    """The sweep by itself, with no brute force behind it, gives the reference's keys."""
    points, queries = np.float32(points), np.float32(queries)
    keys = launchers.search(
        kernel, Resident(device, points), Batch(queries, kernel.shape, **limits)
    )
    bounds, allowed = limits.get("upper_bounds"), limits.get("allowed")
    expected = reference.search(points, queries, kernel.shape, float, bounds, allowed)
    np.testing.assert_array_equal(
        keys, np.where(expected.view("i4")[:, ::2] == 2**31 - 1, NO_NEIGHBOUR, expected)
    )


@settings(max_examples=25)
@given(
    closeness=st.integers(1, 22),
    exponent=st.integers(-70, 50),
    shift=st.sampled_from([0, 0.49]),
    seed=st.integers(0, 2**32),
)
def test_points_on_the_querys_own_ray(device, kernel, closeness, exponent, shift, seed):
    """Their lower bounds are their distances. With a shift, the query's codes round away."""
    rng = np.random.default_rng(seed)
    query = rng.integers(1, kernel.query_reach - 1, D) + shift
    query[0] = kernel.query_reach
    points = query * (1 + 2.0**-closeness * rng.uniform(0.9, 1, (300, 1))) * 2.0**exponent
    queries = np.float32([query * 2.0**exponent])
    last = reference.search(np.float32(points), queries, kernel.shape)[:, -1]
    check(device, kernel, points, queries, upper_bounds=last)


@settings(max_examples=25)
@given(shift=st.floats(-0.49, 0.49), seed=st.integers(0, 2**32))
def test_points_that_their_codes_hold_exactly(device, kernel, shift, seed):
    """Their upper bounds are their distances from the rounded query, which is nearer to some."""
    rng, largest = np.random.default_rng(seed), 2**kernel.bits - 1
    points = rng.choice([-largest, largest], (2000, D))
    queries = rng.integers(-1, 2, (7, D)) + shift * rng.choice([-1, 1], (7, D))
    queries[:, 0] = kernel.query_reach
    check(device, kernel, points, queries)


@settings(max_examples=25)
@given(
    closeness=st.integers(8, 24),
    variety=st.integers(0, 20),
    outliers=st.sampled_from([0, 1e-30, 1, 1e4, 1e13, 1e30]),
    seed=st.integers(0, 2**32),
)
def test_shells_of_near_ties(device, kernel, closeness, variety, outliers, seed):
    rng = np.random.default_rng(seed)
    scales = 2.0 ** -rng.integers(0, variety + 1, D)
    queries = rng.normal(size=(7, D)) * scales
    queries[[0, 6]] *= outliers
    shells = rng.normal(size=(7, 90, D)) * scales
    shells *= rng.uniform(0.01, 1, (7, 1, 1)) / np.linalg.norm(shells, axis=2, keepdims=True)
    shells *= 1 + 2.0**-closeness * rng.random((7, 90, 1))
    others = rng.normal(size=(300, D)) * scales
    others[:5] *= outliers
    check(
        device, kernel, rng.permutation(np.vstack([*(queries[:, None] + shells), others])), queries
    )


@pytest.mark.parametrize("q", [1, 2, 5, 140])
@pytest.mark.parametrize("share", [0.001, 0.03, 0.6])
def test_filters_that_skip_tiles_or_their_codes(device, kernel, q, share):
    rng = np.random.default_rng(q)
    rows, allowed = rng.normal(size=(9001 + q, D)), rng.random(9001) < share
    allowed[-1] = True
    check(device, kernel, rows[q:], rows[:q], allowed=allowed)


def test_the_bound_spares_most_points_and_gives_up_on_copies(device, kernel, monkeypatch):
    # Of several work-items, one might happen to claim only copies, and then give up on every query.
    monkeypatch.setattr(type(kernel), "shares", lambda *_: 1)
    rows = np.random.default_rng(0).normal(size=(30_003, D)).astype(np.float32)
    rows[0] = rows[3:10_000] = 9
    keys = launchers.search(kernel, Resident(device, rows[3:]), Batch(rows[:3], kernel.shape))
    assert (keys[:, 0] == GAVE_UP).tolist() == [True, False, False]
    assert launch(device, kernel, rows[3:], rows[:1]).tolist() == [list(range(K))]
