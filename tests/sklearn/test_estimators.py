"""The estimators answer as scikit-learn's do, and work wherever those work."""

import logging
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from scipy.spatial import distance
from sklearn import datasets
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, trustworthiness
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import knn
import knn.sklearn as ours

pytestmark = pytest.mark.usefixtures("device")

NAIVE = {"kernel": "naive"}  # takes any d and k without a new build
CLASSES = [name for name in ours.__all__ if name[0].isupper()]


def gaussian(distances):
    return np.exp(-np.square(distances / distances[:, -1:]))


def both(name, **arguments):
    return getattr(ours, name)(**arguments, **NAIVE), getattr(theirs, name)(**arguments)


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def bundled(name):
    """Points, their targets and queries. A little noise removes ties, whose order is our own."""
    rows, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    rows = rows + 1e-2 * rows.std() * np.random.default_rng(7).normal(size=rows.shape)
    held_out = np.arange(len(rows)) % 4 == 0
    return rows[~held_out], targets[~held_out], rows[held_out]


@pytest.mark.parametrize("name", CLASSES)
def test_check_estimator(name):
    results = check_estimator(getattr(ours, name)(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.parametrize("name", CLASSES)
def test_each_is_its_namesake_with_two_more_arguments(name):
    mine, reference = getattr(ours, name)(), getattr(theirs, name)()
    assert mine.get_params() == reference.get_params() | {"device": None, "kernel": None}
    assert isinstance(mine, type(reference))


@pytest.mark.parametrize("weights", ["uniform", "distance", gaussian])
@pytest.mark.parametrize("data", ["iris", "wine", "breast_cancer", "digits"])
def test_classifier_on_bundled_data(data, weights):
    points, labels, queries = bundled(data)
    mine, reference = (
        model.fit(points, labels)
        for model in both("KNeighborsClassifier", n_neighbors=6, weights=weights)
    )
    for asked in (queries, None, points[:9]):
        np.testing.assert_array_equal(mine.predict(asked), reference.predict(asked), strict=True)
        np.testing.assert_allclose(
            mine.predict_proba(asked), reference.predict_proba(asked), atol=1e-4
        )


@pytest.mark.parametrize("weights", ["uniform", "distance", gaussian])
@pytest.mark.parametrize("data", ["diabetes", "linnerud"])  # the second has three outputs
def test_regressor_on_bundled_data(data, weights):
    points, targets, queries = bundled(data)
    mine, reference = (m.fit(points, targets) for m in both("KNeighborsRegressor", weights=weights))
    for asked in (queries, None):
        assert_close(mine.predict(asked), reference.predict(asked))


def falling(lists):
    return 1 / (1 + lists)


@pytest.mark.filterwarnings("ignore:Outlier label")
@pytest.mark.parametrize("weights", ["uniform", "distance", falling])
@pytest.mark.parametrize("outlier", ["most_frequent", 1, -7])
def test_radius_classifier(weights, outlier):
    points, labels, queries = bundled("iris")
    points, labels = points[9:], labels[9:]  # so that one label is the most frequent
    for y in (labels, np.column_stack([labels, labels % 2])):
        options = {"radius": 0.45, "weights": weights, "outlier_label": outlier}
        mine, reference = (m.fit(points, y) for m in both("RadiusNeighborsClassifier", **options))
        assert not mine._index.count_radius(queries, 0.45).all()
        for asked in (queries, None, points[:9]):
            found = mine.predict(asked)
            np.testing.assert_array_equal(found, reference.predict(asked), strict=True)
            shares = (np.hstack(model.predict_proba(asked)) for model in (mine, reference))
            np.testing.assert_allclose(*shares, atol=1e-4)


@pytest.mark.filterwarnings("ignore:One or more samples")
@pytest.mark.parametrize("weights", ["uniform", "distance", falling])
@pytest.mark.parametrize(("data", "radius"), [("diabetes", 0.11), ("linnerud", 40)])
def test_radius_regressor(data, radius, weights):
    points, targets, queries = bundled(data)
    models = both("RadiusNeighborsRegressor", radius=radius, weights=weights)
    mine, reference = (model.fit(points, targets) for model in models)
    for asked in (queries, None, points[:9]):
        assert_close(mine.predict(asked), reference.predict(asked))
    with pytest.warns(UserWarning, match="no neighbors"):
        assert np.isnan(mine.fit(points, targets.astype(int)).predict(points[:1] + 1e3)).all()


def test_haversine():
    places = np.random.default_rng(0).uniform([-1.5, -3.1], [1.5, 3.1], (500, 2))
    mine, reference = (m.fit(places[50:]) for m in both("NearestNeighbors", metric="haversine"))
    (distances, rows), expected = mine.kneighbors(places[:50]), reference.kneighbors(places[:50])
    np.testing.assert_array_equal(rows, expected[1])
    assert_close(distances, expected[0])
    assert_same_graph(
        *(m.radius_neighbors_graph(places, 0.2, "distance") for m in (mine, reference))
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"p": 1},
        {"p": 3},
        {"p": np.inf},
        {"metric": "cityblock"},
        {"metric": "cosine"},
        {"p": None, "metric_params": {"p": 1.5}},
    ],
    ids=str,
)
def test_metrics(arguments):
    points, _, queries = bundled("diabetes")
    mine, reference = (model.fit(points) for model in both("NearestNeighbors", **arguments))
    (distances, rows), expected = mine.kneighbors(queries), reference.kneighbors(queries)
    np.testing.assert_array_equal(rows, expected[1], strict=True)
    assert_close(distances, expected[0])


def test_data_frames_with_text_labels_and_several_outputs():
    points, labels, queries = bundled("iris")
    points, queries = (pd.DataFrame(rows, columns=list("abcd")) for rows in (points, queries))
    names = pd.DataFrame(
        {"kind": np.take(["z", "y", "x"], labels), "odd": (labels % 2).astype(str)}
    )
    for targets in (names["kind"], names["kind"].astype("category"), names):
        mine, reference = (model.fit(points, targets) for model in both("KNeighborsClassifier"))
        np.testing.assert_array_equal(mine.predict(queries), reference.predict(queries))
        np.testing.assert_equal(mine.predict_proba(queries), reference.predict_proba(queries))
        np.testing.assert_equal(mine.classes_, reference.classes_)
    with pytest.raises(ValueError, match="feature names"):
        mine.predict(queries[list("dcba")])


def assert_same_graph(graph, expected):
    assert (type(graph), graph.shape, graph.nnz) == (type(expected), expected.shape, expected.nnz)
    np.testing.assert_allclose(graph.toarray(), expected.toarray(), atol=1e-5)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_graphs(mode):
    points, _, queries = bundled("iris")
    models = [model.fit(points) for model in both("NearestNeighbors", radius=0.6)]
    for asked in (queries, points, None):
        assert_same_graph(*(model.kneighbors_graph(asked, 3, mode) for model in models))
        assert_same_graph(*(model.radius_neighbors_graph(asked, mode=mode) for model in models))
    transformers = both("KNeighborsTransformer", mode=mode)
    assert_same_graph(*(model.fit_transform(points) for model in transformers))
    np.testing.assert_array_equal(*(model.get_feature_names_out() for model in transformers))
    if "sparse_interface" in sklearn.get_config():
        with sklearn.config_context(sparse_interface="sparray"):
            assert_same_graph(*(model.transform(queries) for model in transformers))


@pytest.mark.parametrize("radius", [1e-9, 0.5, 100])
def test_radius_neighbors(radius):
    points, _, queries = bundled("iris")
    found, expected = (
        model.fit(points).radius_neighbors(queries, radius, sort_results=True)
        for model in both("NearestNeighbors")
    )
    for mine, reference in zip(found, expected, strict=True):
        assert mine.shape == reference.shape
        assert list(map(len, mine)) == list(map(len, reference))
        assert_close(np.hstack(mine), np.hstack(reference))


def test_grid_search_over_a_pipeline_in_two_processes():
    points, labels, _ = bundled("wine")
    grid = {"kneighborsclassifier__n_neighbors": [1, 4, 9], "kneighborsclassifier__p": [1, 2]}
    mine, reference = (
        GridSearchCV(make_pipeline(StandardScaler(), model), grid, n_jobs=2, error_score="raise")
        .fit(points, labels)
        .cv_results_["mean_test_score"]
        for model in both("KNeighborsClassifier")
    )
    np.testing.assert_array_equal(mine, reference)


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_a_precomputed_graph_for_tsne():
    points = bundled("iris")[0]
    tsne = TSNE(perplexity=8, metric="precomputed", init="random", max_iter=300, random_state=0)
    pipeline = make_pipeline(ours.KNeighborsTransformer(n_neighbors=25, **NAIVE), tsne)
    assert trustworthiness(points, pipeline.fit_transform(points)) > 0.95


def test_a_precomputed_graph_for_dbscan():
    points = bundled("iris")[0]
    expected = DBSCAN(eps=0.6).fit_predict(points)
    assert expected.max() > 0
    within = ours.NearestNeighbors(radius=0.6, **NAIVE).fit(points)
    nearest = ours.KNeighborsTransformer(n_neighbors=60, **NAIVE)
    for graph in (within.radius_neighbors_graph(mode="distance"), nearest.fit_transform(points)):
        found = DBSCAN(eps=0.6, metric="precomputed").fit_predict(graph)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore:Mind that")
@pytest.mark.parametrize(
    ("arguments", "change"),
    [
        ({"metric": "hamming"}, lambda rows: rows.round()),
        ({"metric": "correlation"}, np.asarray),
        ({"metric": distance.chebyshev}, np.asarray),
        ({"metric_params": {"w": np.arange(1.0, 5)}}, np.asarray),
        ({"p": 0.5}, np.asarray),
        ({"metric": "precomputed"}, pairwise_distances),
        ({}, lambda rows: rows * 1e100),
        ({"p": 1}, lambda rows: sparse.hstack([rows, sparse.csr_matrix((len(rows), 9999))])),
    ],
)
def test_the_rest_is_left_to_scikit_learn(caplog, arguments, change):
    points = change(bundled("iris")[0])
    with caplog.at_level(logging.INFO, "knn"):
        mine, reference = (model.fit(points) for model in both("NearestNeighbors", **arguments))
    assert "NearestNeighbors leaves this search to scikit-learn" in caplog.text
    for each in (mine, pickle.loads(pickle.dumps(mine))):
        np.testing.assert_array_equal(each.kneighbors(), reference.kneighbors())


def test_so_are_queries_that_the_kernels_cannot_take():
    points, labels, queries = bundled("iris")
    mine, reference = (model.fit(points, labels) for model in both("KNeighborsClassifier", p=1))
    assert_close(mine.kneighbors(queries * 1e99)[0], reference.kneighbors(queries * 1e99)[0])


def test_a_sparse_matrix_that_is_small_when_dense(caplog, monkeypatch):
    monkeypatch.setattr("knn.sklearn.searches.DENSE_VALUES", 1000)  # a few queries at a time
    words = np.random.default_rng(0).integers(0, 6, (200, 5))
    points = OneHotEncoder().fit_transform(words)
    with caplog.at_level(logging.INFO, "knn"):
        mine, reference = (model.fit(points) for model in both("NearestNeighbors", radius=2))
    assert "NearestNeighbors searches with knn's kernels" in caplog.text
    assert_close(mine.kneighbors(points)[0], reference.kneighbors(points)[0])
    assert_same_graph(
        *(m.radius_neighbors_graph(points, mode="distance") for m in (mine, reference))
    )


@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
def test_a_wide_sparse_matrix_gets_a_sparse_index(metric):
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    rows = rng.normal(size=(330, 900)) * (rng.random((330, 900)) < 0.03)
    points, queries = sparse.csr_matrix(rows[:300]), sparse.csc_array(rows[300:])
    models = both("NearestNeighbors", metric=metric, radius=0.9 if metric == "cosine" else 6)
    mine, reference = (model.fit(points) for model in models)
    for each in (mine, pickle.loads(pickle.dumps(mine))):
        assert isinstance(each._index, knn.SparseIndex)
        for asked in (queries, queries.toarray(), None):
            (distances, found), expected = each.kneighbors(asked), reference.kneighbors(asked)
            np.testing.assert_array_equal(found, expected[1])
            np.testing.assert_allclose(distances, expected[0], rtol=1e-12)
            graphs = (m.radius_neighbors_graph(asked, mode="distance") for m in (each, reference))
            assert_same_graph(*graphs)
    assert not mine.kneighbors(points)[0][:, 0].any()
    voters = both("KNeighborsClassifier", metric=metric, weights="distance")
    assert_close(*(model.fit(points, labels).predict_proba(queries) for model in voters))


def test_without_a_device_it_is_left_to_scikit_learn(only):
    only()
    model = ours.NearestNeighbors(n_neighbors=1).fit(points := sparse.eye(3, 999, format="csr"))
    assert model._index is None and model.kneighbors(points)[1].ravel().tolist() == [0, 1, 2]


def test_distances_and_edges_have_double_precision():
    mine = ours.NearestNeighbors(**NAIVE).fit([[0], [0.1], [0.1 + 1e-12], [1 / 3]])
    assert mine.kneighbors([[0]], 4)[0].tolist() == [[0, 0.1, 0.1 + 1e-12, 1 / 3]]
    assert mine.radius_neighbors([[0]], 0.1, return_distance=False)[0].tolist() == [0, 1]
    zeros = ours.NearestNeighbors(metric="cosine").fit([[0, 0], [1, 0]])
    np.testing.assert_allclose(zeros.kneighbors([[0, 0], [2, 0]], 2)[0], [[1, 1], [0, 1]])


def test_outliers_and_the_functions():
    points = bundled("iris")[0]
    factors = (model.fit(points).negative_outlier_factor_ for model in both("LocalOutlierFactor"))
    assert_close(*factors)
    assert_same_graph(*(m.fit_transform(points) for m in both("RadiusNeighborsTransformer")))
    options = {"mode": "distance", "p": 1, "include_self": True}
    for name, size in ("kneighbors_graph", 3), ("radius_neighbors_graph", 0.8):
        assert_same_graph(*(getattr(m, name)(points, size, **options) for m in (ours, theirs)))


def test_a_wrong_kernel_is_refused_and_not_left_to_scikit_learn():
    for options in {"kernel": "quick"}, {"kernel": "filter8", "p": 1}:
        with pytest.raises(knn.InputError, match="kernel"):
            ours.NearestNeighbors(**options).fit([[0]])


@pytest.mark.parametrize("change", [{"p": 1}, {"metric": "cosine"}, {"metric": "hamming"}], ids=str)
def test_parameters_that_are_set_after_fit_change_neither_it_nor_its_pickle(change):
    points, _, queries = bundled("iris")
    mine, reference = (m.fit(points).set_params(**change) for m in both("NearestNeighbors", p=3))
    for each in (mine, pickle.loads(pickle.dumps(mine))):
        assert each._index is not None
        assert_close(each.kneighbors(queries)[0], reference.kneighbors(queries)[0])


@pytest.mark.parametrize("form", [np.float32, np.float64, np.asfortranarray, pd.DataFrame])
def test_nor_does_overwriting_the_points(form):
    points, _, queries = bundled("iris")
    given = form(points.copy())
    model, far = ours.NearestNeighbors(p=1, **NAIVE).fit(given), queries * 1e40
    expected = [model.kneighbors(asked) for asked in (queries, None, far)]
    (given.iloc if form is pd.DataFrame else given)[:] = 1e38
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal([each.kneighbors(a) for a in (queries, None, far)], expected)


@pytest.mark.parametrize("name", [name for name in CLASSES if name.endswith(("fier", "ssor"))])
@pytest.mark.parametrize("metric", ["manhattan", "canberra"])  # scikit-learn searches by the second
@pytest.mark.parametrize("outputs", [(), (2,)])
def test_nor_does_overwriting_the_targets(name, metric, outputs):
    points, labels, _ = bundled("iris")
    given = np.multiply.outer(labels, np.ones(outputs))
    model = getattr(ours, name)(metric=metric, **NAIVE).fit(points, given)
    expected = model.predict(points)
    given[:] = 7
    np.testing.assert_array_equal(model.predict(points), expected)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("d", [10, 5000])
def test_repeated_entries_of_a_sparse_matrix_add_up(d, metric, form):
    rng, labels = np.random.default_rng(0), np.arange(30) % 3
    entries = rng.random(240), rng.integers(0, 5, 240), np.arange(0, 241, 8)
    given = form(sparse.csr_matrix(entries, (30, d)))
    points, radius = given.toarray(), {"euclidean": 1.5, "manhattan": 3, "cosine": 0.2}[metric]
    assert given.nnz == 240 > np.count_nonzero(points)
    for name, options, calls in [
        ("KNeighborsClassifier", {}, ["kneighbors", "predict_proba"]),
        ("RadiusNeighborsClassifier", {"radius": radius}, ["predict", "predict_proba"]),
    ]:
        mine, reference = both(name, metric=metric, **options)
        mine, reference = mine.fit(given, labels), reference.fit(points, labels)
        for call in calls:
            found, expected = getattr(mine, call)(given), getattr(reference, call)(points)
            np.testing.assert_allclose(found, expected, atol=1e-6)
    assert given.nnz == 240


def test_degrees_are_refused_and_not_left_to_scikit_learn():
    model = ours.NearestNeighbors(n_neighbors=1, metric="haversine", **NAIVE)
    for places in ([[1.3, 103.8]], [[48.2, 1.4]]):
        with pytest.raises(ValueError, match="in radians"):
            model.fit(places)
        with pytest.raises(ValueError, match="in radians"):
            model.fit(np.radians(places)).kneighbors(places)
