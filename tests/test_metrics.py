"""Every metric, in every kernel, gives the reference's bits and the true distance."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from mako.lookup import TemplateLookup

import knn
from codegen.program import TEMPLATES, Program
from codegen.recipe import Amount, Launch
from codegen.shape import Shape
from knn.metrics import metric_named
from knn.runtime import reference
from knn.runtime.keys import rows_of, values_of
from tests.support.searching import KERNELS, search_for

D, K = 3, 5
# One power for each branch of the formula runs in each family, and the others in the baseline.
RUNGS = ("unrolled", "coalesced", "tiled", "blocked")
IN_EVERY_KERNEL = [1, math.inf, 3, 1.5, 20]
POWERS = [*IN_EVERY_KERNEL, 4, 3.5, 5, 8, 7.25, 100, 1000, 1_000_000]


@pytest.fixture
def rng(device):
    return np.random.default_rng(2)


def true_distances(queries, points, p):
    differences = np.abs(np.float64(queries)[:, None] - points)
    largest = differences.max(axis=2, keepdims=True)
    ratios = differences / np.where(largest > 0, largest, 1)
    return largest[..., 0] * (1 if p == math.inf else (ratios**p).sum(axis=2) ** (1 / p))


def check(kernel, p, points, queries):
    points, queries = np.float32(points), np.float32(queries)
    search = search_for(points, p=p, kernel=kernel)
    transform = search.snapshot.transform
    scaled = transform.apply(points), transform.apply(queries)
    keys = search.keys(scaled[1], K)
    expected = reference.search(*scaled, Shape(points.shape[1], K, p))
    distances, wanted = (transform.distances(values_of(found)) for found in (keys, expected))
    if p % 1 > 0:
        np.testing.assert_allclose(distances, wanted, rtol=2e-6)
    else:
        np.testing.assert_array_equal(keys, expected)
    true = true_distances(queries, points, p)
    np.testing.assert_allclose(distances, np.sort(true)[:, :K], rtol=3e-6)
    np.testing.assert_allclose(distances, np.take_along_axis(true, rows_of(keys), 1), rtol=3e-6)


@pytest.mark.parametrize(
    ("kernel", "p"),
    [
        (name, p)
        for name in KERNELS
        for p in ([math.inf] if name in RUNGS else IN_EVERY_KERNEL)  # those have no bounds
        if KERNELS[name].serves(p)
    ],
)
def test_every_kernel(kernel, p, rng):
    points = rng.normal(size=(3000, D))
    check(kernel, p, points, [*points[:9], *rng.normal(size=(50, D)), [900, -70, 0]])
    check(kernel, p, rng.integers(0, 9, (3000, D)), rng.integers(0, 18, (70, D)) / 2)


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("size", [1e-30, 1e-7, 1e-2, 255, 1e7, 1e30])
def test_no_power_overflows_or_vanishes(p, size, rng):
    points = size * rng.random((200, 9))
    close = points[:10] * (1 + 1e-6 * rng.normal(size=(10, 9)))
    check("naive", p, points, [*close, *size * rng.random((10, 9)), [size * 1000] * 9])


@pytest.mark.parametrize("p", POWERS)
def test_an_infinite_difference_sorts_last(p, rng):
    points = [[3e38, 0], [-3e38, 1], [-3e38, 2], [-3e38, 4], [-3e38, 8]]
    index = knn.Index(points, metric="minkowski", p=p, kernel="naive")
    distances, rows = index.search([[-3e38, 1]], 5)
    assert rows.tolist() == [[1, 2, 3, 4, 0]]
    np.testing.assert_allclose(distances, [[0, 1, 3, 7, np.inf]], rtol=1e-6)


@dataclass(frozen=True)
class Formulas(Program):
    """Gives the bound and the formula for pairs of a state and a difference."""

    template = "formulas"
    power: float

    def render(self):
        template = TemplateLookup([str(TEMPLATES)]).get_template("common/distance.mako")
        defs = [template.get_def(name) for name in ("lower_bound", "accumulate")]
        return "\n".join(emit.render(Shape(1, 1, self.power), 1) for emit in defs) + (
            """
            kernel void both(const global float2 *pairs, global float2 *out) {
                const float2 pair = pairs[get_global_id(0)];
                out[get_global_id(0)] = (float2)(accumulate_bound(pair.x, pair.y, 0.0f),
                                                 accumulate(pair.x, 0.0f, pair.y));
            }"""
        )


@pytest.mark.parametrize("p", [1.001, 3, 7.25, 1000])
def test_the_bound_is_below_every_farther_point(p, device, rng):
    starts = np.float32([0, 1e-38, 1e-9, 0.4999, 0.9999, 3, 1e9, 3e38]).view(np.int32)
    ascending = np.append((starts[:, None] + np.arange(4096)).ravel(), 0x7F800000)
    floats = ascending.astype(np.int32).view(np.float32)
    for states in (0 * np.ones_like(floats), np.ones_like(floats), floats):
        out = np.empty((len(floats), 2), np.float32)
        source, result = device.upload(np.column_stack([states, floats])), device.output(out)
        launch = Launch(Formulas(p), "both", "pairs out", 1, [Amount("count")])
        device.launch(launch, count=len(floats), pairs=source, out=result)
        device.download(out, result)
        bounds, values = out.T
        assert (bounds <= np.minimum.accumulate(values[::-1])[::-1]).all()
        np.testing.assert_allclose(bounds, values, rtol=1e-4, atol=1e-37)


@pytest.mark.parametrize(
    ("metric", "distance"), [("euclidean", 5), ("manhattan", 7), ("chebyshev", 4), ("minkowski", 5)]
)
def test_names(metric, distance, rng):
    assert knn.Index([[3, 4]], metric=metric, kernel="naive").search([[0, 0]], 1)[0] == distance


@pytest.mark.parametrize(
    ("metric", "p", "message"),
    [
        ("canberra", None, "no metric 'canberra'; choose from chebyshev, cosine, euclidean"),
        (len, None, "no metric"),
        ("cosine", 3, "p belongs to the metric minkowski"),
        *(("minkowski", p, "p must be between 1") for p in (0.5, math.nan, 1e7, "3")),
    ],
)
def test_what_is_no_metric(metric, p, message):
    with pytest.raises(knn.InputError, match=message):
        metric_named(metric, p)


def test_cosine_ignores_length(rng):
    rows = np.float32(rng.normal(size=(540, D)) * 10 ** rng.uniform(-30, 30, (540, 1)))
    units = rows / np.linalg.norm(np.float64(rows), axis=1, keepdims=True)
    distances, nearest = knn.Index(rows[40:], metric="cosine").search(rows[:40], K)
    true = 1 - units[:40] @ units[40:].T
    np.testing.assert_array_equal(nearest, true.argsort()[:, :K])
    np.testing.assert_allclose(distances, np.sort(true)[:, :K], atol=1e-7)


def test_a_zero_vector_is_at_cosine_distance_one(rng):
    points = [[-1, 0], [0, 0], [0, 3], [2, 0], [0, 0]]
    index = knn.Index(points, metric="cosine", kernel="naive")
    distances, rows = index.search([[5, 0], [0, 0]], 5)
    assert rows.tolist() == [[3, 1, 2, 4, 0], [0, 1, 2, 3, 4]]
    assert distances.tolist() == [[0, 1, 1, 1, 2], [1, 1, 1, 1, 1]]
    assert index.search(None, 1)[1].tolist() == [[1], [0], [0], [1], [0]]

    only_zeros = knn.Index(np.zeros((3, 2)), metric="cosine", kernel="naive")
    np.testing.assert_array_equal(only_zeros.search([[1, 2]], 2), [[[1, 1]], [[0, 1]]])
