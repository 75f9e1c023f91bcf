"""What a released version stored still opens. The samples were written by that version."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import knn
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.checks import digits
from knn.plan.tuned import preferred
from tests.support.programs import SAMPLES
from tests.support.searching import KERNELS

# The pickles' points are (0, 0), (3, 4), (6, 8) and (0, 1).
QUERY = [[3, 3]]


def unpickled(name, version=1):
    return pickle.loads((SAMPLES / f"pickles-v{version}" / f"{name}.pickle").read_bytes())


def test_an_index(device):
    index = unpickled("index")
    assert repr(index) == "<knn.Index of 4 × 2 points, minkowski with p = 1>"
    np.testing.assert_array_equal(index.search(QUERY, 4), [[[1, 5, 6, 8]], [[1, 3, 0, 2]]])


def test_an_index_under_the_cosine_metric(device):
    distances, rows = unpickled("index-cosine").search([[0, 2]], 4)
    assert rows.tolist() == [[3, 1, 2, 0]]
    np.testing.assert_allclose(distances, [[0, 0.2, 0.2, 1]], rtol=1e-6)


def test_an_index_of_wide_integers_with_names(device):
    queries = pd.DataFrame({"place": [0], "time": [2**62 + 3]})
    assert unpickled("index", 2).search(queries, 3)[1].tolist() == [[1, 0, 2]]


@pytest.mark.parametrize("form", ["file", "pickle"])
def test_an_index_that_was_changed(form, device):
    """It had (-2, -2) as row 4, and lost that and row 1."""
    saved = SAMPLES / "index-v2-changed.knn"
    index = knn.Index.load(saved) if form == "file" else unpickled("index-changed", 2)
    np.testing.assert_array_equal(index.search(QUERY, 3), [[[42, 3, 0]], [[2, 3, 0]]])
    assert (len(index), index.add([[1, 1]]).tolist()) == (3, [5])


@pytest.mark.parametrize("form", ["file", "pickle"])
def test_the_index_of_a_standardised_table(form, device):
    """Its rows 0, 2 and 3 are at a price of 1, 3 and 4."""
    saved = SAMPLES / "index-v2-table.knn"
    index = knn.Index.load(saved) if form == "file" else unpickled("index-table", 3)
    np.testing.assert_array_equal(index.search([4, 40, 1, 0], 1), [[0], [3]])
    assert index[:].tolist() == [[1, 10, 0, 1], [3, 30, 1, 0], [4, 40, 1, 0]]


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("version", [3, 4])
def test_a_standardised_table_gives_its_values_as_they_were_given(version, mmap):
    """Version 3 kept only the scaled values. Row 1 was left out for a missing cell."""
    index = knn.Index.load(SAMPLES / f"index-v{version}-table.knn", mmap=mmap)
    given = [[0.1, 0, 1234567.89], [-2.75, 1e-3, 0.07], [19.99, 3e5, 1234567.9]]
    assert index[:].tolist() == given
    assert index.search(given, 1)[1].ravel().tolist() == index.rows.tolist() == [0, 2, 3]


@pytest.mark.skipif(not digits.HAS_LONG_DOUBLE, reason="needs long doubles")
@pytest.mark.parametrize("name", ["index-v3-long.knn", "index-v4-long.knn"])
def test_nanoseconds_beside_fractions(name, monkeypatch):
    """The first was standardised. Without long doubles, neither could be searched rightly."""
    index = knn.Index.load(SAMPLES / name)
    assert (index[:] - [1.7e18, 0]).tolist() == [[10, 0.5], [13, 0.5], [17, 0.75]]
    assert index.search(index[:], 1)[1].ravel().tolist() == [0, 1, 2]
    monkeypatch.setattr(digits, "HAS_LONG_DOUBLE", False)
    with pytest.raises(knn.InputError, match="only 15 digits"):
        knn.Index.load(SAMPLES / name)


@pytest.mark.parametrize("form", ["file", "pickle"])
def test_an_index_whose_type_is_fixed(form):
    saved = SAMPLES / "index-v4-float16.knn"
    index = knn.Index.load(saved) if form == "file" else unpickled("index-float16", 4)
    assert index.search(QUERY, 2)[1].tolist() == [[1, 3]]
    np.testing.assert_array_equal(index[index.add([[0.1, 1]])], np.float16([[0.1, 1]]), strict=True)


def test_an_index_of_bits_that_came_as_int8():
    index = knn.Index.load(SAMPLES / "index-v4-bits.knn")
    assert index[:].tolist() == [[-128], [127], [0]]
    np.testing.assert_array_equal(index.search(np.int8([1]), 3), [[1, 2, 6], [2, 0, 1]])


def test_the_radius_estimators(device):
    assert unpickled("radius-classifier", 2).predict([[0, 0], [50, 0]]).tolist() == ["near", "none"]
    assert unpickled("radius-regressor", 2).predict(QUERY).tolist() == [(2 + 8) / 2]


def test_a_tokenizer():
    tokenizer = unpickled("tokenizer")
    assert tokenizer.tokens("Hugs, PUG?") == ["hugs", ",", "pug", "<unk>"]
    assert tokenizer.ids("hug") == [9]


def test_the_classifier(device):
    model = unpickled("classifier")
    queries = pd.DataFrame({"x": [3, 0], "y": [3, 2]})
    assert model.predict(queries).tolist() == ["far", "near"]
    assert (model.weights, model.feature_names_in_.tolist()) == ("distance", ["x", "y"])


def test_the_regressor(device):
    assert unpickled("regressor").predict(QUERY).tolist() == [(2 + 8) / 2]


def test_nearest_neighbors(device):
    model = unpickled("nearest-neighbors")
    assert model.kneighbors(QUERY)[1].tolist() == [[1, 3]]
    assert model.radius_neighbors(QUERY)[1][0].tolist() == [1]


def test_the_transformer(device):
    graph = unpickled("transformer").transform(QUERY)
    np.testing.assert_allclose(graph.toarray(), [[0, 1, 0, 13**0.5]], rtol=1e-6)


@pytest.mark.parametrize("name", ["index", "tokenizer", "regressor"])
def test_a_pickle_of_a_later_format_is_refused(name, monkeypatch, device):
    stored = unpickled(name)
    with monkeypatch.context() as later:
        later.setattr("knn.formats.pickles.VERSION", 5)
        data = pickle.dumps(stored)
    with pytest.raises(knn.InputError, match=r"format 5, .* upgrade knn"):
        pickle.loads(data)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *(
            (name, Shape(37, 20))
            for name in KERNELS
            if name not in ("naive", "cells", "sweep4", "sweep8", "sweep-gpu", "tensor")
        ),
        ("blocked", Shape(37, 40, 1.0)),
        ("tensor", Shape(200, 20)),
    ],
)
def test_tuned_parameters(name, shape, tmp_path, monkeypatch):
    """Each sample chooses its kernel's last candidate."""
    monkeypatch.setenv("KNN_CACHE_DIR", str(shutil.copytree(SAMPLES / "tuned-v1", tmp_path / "c")))
    target = TARGETS["nvidia" if KERNELS[name].kind == "gpu" else "avx2"]
    default, *_, last = KERNELS[name].candidates(shape, target)
    card = SimpleNamespace(identity="driver 1", target=target)
    assert preferred(KERNELS[name], shape, card) == last != default


@pytest.mark.parametrize("mmap", [False, True])
def test_an_index_of_bfloat16(mmap):
    index = knn.Index.load(SAMPLES / "index-v3-bfloat16.knn", mmap=mmap)
    np.testing.assert_array_equal(index.search(QUERY, 2), [[[42, 21]], [[2, 1]]])


@pytest.mark.parametrize("mmap", [False, True])
def test_an_index_with_groups_and_a_box(mmap):
    """The box is 7 × 9, and all but row 1 are in group 7."""
    index = knn.Index.load(SAMPLES / "index-v3-groups-box.knn", mmap=mmap)
    found = index.search([0, 8], 4, groups=7)
    np.testing.assert_array_equal(found, [[1, 1, 2, np.inf], [0, 2, 3, -1]])


def test_an_index_of_bits():
    index = knn.Index.load(SAMPLES / "index-v3-bits.knn")
    assert index[[0, 1, 2]].tolist() == [[1, 1, 0], [0, 0, 0], [1, 1, 1]]
    found = index.search(np.array([True, False, False]), 3)
    np.testing.assert_allclose(found, [[1 / 2, 2 / 3, 1], [0, 2, 1]], 1e-6)


@pytest.mark.parametrize("version", [3, 4])
def test_a_classifier_that_derives_from_scikit_learns(device, version):
    assert unpickled("classifier", version).predict([[3, 3], [0, 2]]).tolist() == ["far", "near"]
