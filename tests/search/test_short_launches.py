"""Nothing can interrupt a launch, so each one is short, whatever the metric costs."""

import numpy as np
import pytest

import knn
from knn.search import resident
from knn.search.launchers import run, simd
from knn.search.nearest import nearest
from tests.support.matrices import assert_nearest, assert_within
from tests.support.truth import true_distances

# What one coordinate of one pair takes a core with AVX-512, in `simd` and in `naive`.
NANOSECONDS = {2: (0.03, 1), 1.5: (1.6, 12), 20: (0.3, 15)}


class LaunchedError(Exception):
    """Stops a search at its first launch."""


@pytest.mark.parametrize("p", NANOSECONDS)
@pytest.mark.parametrize("kernel", ["simd", "naive"])
def test_the_first_launch_takes_a_fraction_of_a_second(device, monkeypatch, kernel, p):
    def launch(self, function, **values):
        rows = values["end"] - values["begin"] if kernel == "naive" else self.n
        raise LaunchedError((values["last"] - values["first"]) * rows * self.d / self.cores)

    monkeypatch.setattr(run.Run, "launch", launch)
    monkeypatch.setattr(device.programs, "build", lambda programs: None)
    points = np.zeros((100_000, 128), np.float32)
    with pytest.raises(LaunchedError) as stopped:
        knn.nearest(points, points[:2000], 5, metric="minkowski", p=p, kernel=kernel)
    assert stopped.value.args[0] * NANOSECONDS[p][kernel == "naive"] < 0.6e9


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("q", [1, 150])
def test_slices_of_the_points_change_no_answer(device, monkeypatch, metric, q):
    rng, done = np.random.default_rng(0), []
    points, queries = np.split(rng.normal(size=(900 + q, 8)).astype(np.float32), [900])
    where, truth = rng.random(900) < 0.8, true_distances(points, queries, metric).astype(float)
    monkeypatch.setattr(resident, "FEWEST_PACKED_VALUES", 1)
    whole = knn.nearest(points, queries, 7, metric=metric, kernel="simd")
    monkeypatch.setattr(run, "SAFE_COORDINATES_PER_CORE", 2000 // device.cores)
    monkeypatch.setattr(simd, "MOST_BOUND_POINTS", 0)
    index = knn.Index(points, metric=metric, kernel="simd")
    np.testing.assert_array_equal(index.search(queries, 7), whole)
    list(nearest(index._search, queries, 7, on_progress=done.append))
    assert len(done) > 4 and sum(done) == pytest.approx(q)

    radius = {"euclidean": 2, "cosine": 0.2}[metric]
    found = index.search(queries, 7, where=where, max_distance=radius)
    assert_nearest(found, np.where(where & (truth <= radius), truth, np.inf), 7)
    assert_within(index, queries, radius, truth)
