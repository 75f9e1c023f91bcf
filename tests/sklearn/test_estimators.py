"""The estimators answer as scikit-learn's do, and work wherever those work."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import datasets
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, trustworthiness
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import knn
import knn.sklearn as ours

pytestmark = pytest.mark.usefixtures("device")

NAIVE = {"kernel": "naive"}  # takes any d and k without a new build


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


@pytest.mark.parametrize("name", ours.__all__)
def test_check_estimator(name):
    results = check_estimator(getattr(ours, name)(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.parametrize("name", ours.__all__)
def test_arguments_and_methods_are_scikit_learns(name):
    mine, reference = getattr(ours, name)(), getattr(theirs, name)()
    assert mine.get_params() == reference.get_params() | {"device": None, "kernel": None}
    assert {name for name in dir(type(reference)) if name[0] != "_"} <= set(dir(mine))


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


def test_outliers_need_a_label_of_the_right_kind():
    points, model = [[0], [1]], ours.RadiusNeighborsClassifier
    found = model(outlier_label="unknown").fit(points, ["a", "b"]).predict([[-1], [9]])
    assert found.tolist() == ["a", "unknown"]
    with pytest.raises(knn.InputError, match="No neighbors found for 1 rows, the first 1"):
        model().fit(points, [0, 1]).predict([[0], [9]])
    for label, y in [(-1, ["a", "b"]), ("x", [0, 1]), ([1, 2], [0, 1])]:
        with pytest.raises(knn.InputError, match="a label like y's"):
            model(outlier_label=label).fit(points, y)


@pytest.mark.filterwarnings("ignore:One or more samples", "ignore:.*rows have no neighbors")
@pytest.mark.parametrize("weights", ["uniform", "distance", falling])
@pytest.mark.parametrize(("data", "radius"), [("diabetes", 0.11), ("linnerud", 40)])
def test_radius_regressor(data, radius, weights):
    points, targets, queries = bundled(data)
    models = both("RadiusNeighborsRegressor", radius=radius, weights=weights)
    mine, reference = (model.fit(points, targets) for model in models)
    for asked in (queries, None, points[:9]):
        assert_close(mine.predict(asked), reference.predict(asked))
    with pytest.warns(UserWarning, match="1 rows have no neighbors"):
        assert np.isnan(mine.predict(points[:1] + 1e3)).all()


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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "precomputed"}, "metric='precomputed' is not supported; choose from"),
        ({"metric": "inner_product"}, "metric='inner_product' is not supported"),
        ({"metric": max}, "metric=.* is not supported"),
        ({"metric_params": {"w": [1, 2]}}, "only 'p', not 'w'"),
        ({"p": 0.5}, "p must be between 1"),
        ({"algorithm": "quick"}, "algorithm='quick'"),
        ({"weights": "heavy"}, "weights='heavy'"),
        ({"weights": np.zeros_like}, "row 0's neighbours add up to 0"),
        ({"weights": np.sum}, "must return the shape"),
        ({"n_neighbors": 2.0}, "whole number"),
        ({"n_neighbors": 7}, "n_samples_fit = 6 allows at most 6"),
    ],
)
def test_what_is_not_supported(arguments, message):
    points = np.arange(12).reshape(6, 2)
    with pytest.raises(knn.InputError, match=message):
        ours.KNeighborsClassifier(**arguments, **NAIVE).fit(points, [0, 1] * 3).predict(points)


@pytest.mark.parametrize(
    ("points", "labels", "message"),
    [
        (sparse.eye(2), [0, 1], "call toarray"),
        ([[0], [np.nan]], [0, 1], "row 1 holds NaN"),
        ([[0], [1]], [0.5, 1], "continuous"),
        ([[0], [1]], np.array(["a", None]), "missing values"),
    ],
)
def test_unusable_data(points, labels, message):
    with pytest.raises(knn.InputError, match=message):
        ours.KNeighborsClassifier().fit(points, labels)
