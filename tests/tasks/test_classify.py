"""`knn --train`, and job files under the same options."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_wine
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from knn import InputError
from knn.tasks.listing import cells
from tests.support.commands import read_csv
from tests.support.programs import ROOT

EXAMPLE = ROOT / "examples" / "example.in"
TRAIN = "id,x,y,kind\n7,0,0,007\n8,10,0,Zoë\n9,0,10,10\n"
NEW = "Y,note,x,id\n9,far,1,p\n0,,0,q\n"
TABLE = "new out --train train --label kind --id id"


@pytest.fixture
def knn(commands):
    return lambda arguments, **files: commands.knn(
        arguments, **{"train": TRAIN, "new": NEW} | files
    )


def test_the_program_matches_columns_by_name(run, tmp_path):
    (tmp_path / "train").write_text(TRAIN)
    options = "--train train --label kind --id id --k 1 --stats stats --kernel naive"
    done = run("knn", "-", "-", *options.split(), input=NEW)
    assert (done.returncode, done.stdout, done.stderr) == (0, "10\n007\n", "")
    assert json.loads((tmp_path / "stats").read_text())["kernel"] == "naive"


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--no-standardise", {}),
        ("--k 9 --weights distance --p 1 --no-standardise", {"weights": "distance", "p": 1}),
        ("--k 9 --metric manhattan", {"p": 1}),
        ("--k 9 --metric cosine --standardise", {"metric": "cosine"}),
        ("--k 9 --p 3 --standardise --memory 8K", {"p": 3}),
    ],
)
def test_options_agree_with_scikit_learn(knn, options, arguments, monkeypatch):
    monkeypatch.setattr("knn.plan.budget.BATCH_BYTES", 1000)
    monkeypatch.setattr("knn.tasks.listing.LINES_AT_ONCE", 7)
    rows, labels = load_wine(return_X_y=True)
    rows = np.column_stack([rows, np.full(len(rows), 0.1)])  # a column that never varies
    points, labels, queries = rows[::2], labels[::2], rows[1::2]
    pl.DataFrame(points).with_columns(kind=labels).write_parquet("wine")
    pl.DataFrame(queries).write_csv("asked", separator="\t")
    found = knn(f"asked out --train wine --label kind --neighbours near {options}")

    if "--no-standardise" not in options:
        points, queries = map(StandardScaler().fit(points).transform, (points, queries))
    model = KNeighborsClassifier(9 if "--k" in options else 5, **arguments).fit(points, labels)
    assert found == list(map(str, model.predict(queries)))
    distances, nearest = model.kneighbors(queries)
    query, rank = np.indices(nearest.shape)
    expected = np.dstack([query, rank + 1, nearest, distances, labels[nearest]]).reshape(-1, 5)
    np.testing.assert_allclose(np.float64(read_csv("near")[1:]), expected, rtol=1e-4)


def test_standardising_comes_before_single_precision(knn):
    files = {"train": "t,kind\n1700000001,a\n1700000003,b\n", "new": "t\n1700000003\n"}
    assert knn("new out --train train --label kind --k 1 --standardise", **files) == ["b"]


@pytest.mark.parametrize(("other", "winner"), [("10", "9"), ("x", "9"), ("1x", "1x")])
def test_a_tied_vote_goes_to_the_smallest_label(knn, other, winner):
    files = {"train": f"x,kind\n0,{other}\n1,9\n", "new": "x\n0\n"}
    assert knn("new out --train train --label kind --k 2", **files) == [winner]


def test_arrays_are_matched_by_place(knn):
    np.save("all.npy", [[0, 0, 3], [10, 0, 4.0]])
    np.save("x.npy", [[0, 0], [10, 0]])
    np.save("y.npy", ["near", "far"])
    for queries in ("x.npy", "all.npy"):
        assert knn(f"{queries} out --train all.npy --label -1 --k 1") == ["3", "4"]
    assert knn("x.npy out --train x.npy --labels y.npy --k 1") == ["near", "far"]
    assert knn("x.npy out --train train --label kind --id id --k 1") == ["007", "Zoë"]
    with pytest.raises(InputError, match=r"all\.npy: 3 columns, but the points have 2"):
        knn("all.npy out --train x.npy --labels y.npy")
    with pytest.raises(InputError, match=r"y\.npy: 2 labels, but train has 3 rows"):
        knn("new out --train train --labels y.npy --ignore kind")


def test_row_names_are_left_out_and_so_is_an_id(knn, caplog):
    files = {"train": ",x,kind\n0,5,a\n900,0,b\n", "new": ",x\n0,1\n"}
    assert knn("new out --train train --label kind --k 1", **files) == ["b"]
    assert not caplog.text
    knn("train out --train train --label kind --k 1")
    assert "train: took 'id' for ids (--coordinate measures a column)" in caplog.text


def test_no_new_rows(knn):
    assert knn(f"{TABLE} --k 1 --neighbours near", new="x,y\n") == []
    assert read_csv("near") == [["query", "rank", "row", "distance", "label", "row_id"]]


def test_users_text_is_never_a_formula(knn):
    files = {"train": 'id,x,y,kind\n@a,0,0,"=SUM(1,2)"\n', "new": "id,x,y\n-5,3,4\n"}
    assert knn(f"{TABLE} --k 1 --neighbours near", **files) == ["=SUM(1,2)"]
    assert read_csv("near")[1] == ["0", "1", "0", "5.0", "'=SUM(1,2)", "-5", "'@a"]
    assert knn(f"{TABLE} --k 1".replace("out", "out.csv"), **files) == ['"\'=SUM(1,2)"']
    written = cells(pl.Series(["+1", "+", "-1+A1", 'a"b', "a;=1"])).to_list()
    assert written == ["+1", "+", "'-1+A1", '"a""b"', '"a;=1"']


def test_a_job_file_takes_the_options(knn):
    job = "3 2 900 1 1\n5 3 3\n800 0 5\n800 9 9\n0 0\n"
    assert knn("job out --neighbours near", job=job) == ["5"]
    assert read_csv("near")[1] == ["0", "1", "0", "4.2426405", "5"]
    assert knn("job out --metric manhattan") == knn("job out --k 3") == ["800"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"new": "x,id\n1,p\n"}, "new: there is no column 'y' among 'x', 'id'"),
        ({"new": "x,y\n1,2\n3,\n"}, "new:3: column 'y' has no value"),
        ({"train": "id,x,town,kind\n1,2,Rome,a\n"}, "no column 'town' .*\n.*--ignore town"),
        ({"train": TRAIN + "1,2,3,\n"}, "train:5: column 'kind' has no value"),
        ({"train": TRAIN + '1,2,3,"a\nb"\n'}, "train:5: the label has a line break"),
        ({"train": "id,x,X,kind\n1,2,3,a\n"}, "new: column 'x' matches several"),
        ({"train": "id,kind\n1,a\n"}, "no column is left"),
        ({"train": "id,x,kind\n"}, "no rows to learn from"),
        ({"train": "id,x,kind\n1,2,a\n"}, "k must be between 1 and the number of points, 1"),
    ],
)
def test_faults_are_named_and_leave_no_output(knn, files, message):
    with pytest.raises(InputError, match=message):
        knn(f"{TABLE} --k 2 --neighbours near", **files)
    assert sorted(path.name for path in Path().iterdir()) == ["new", "train"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("t.csv out", 1, "a table needs --train FILE --label COLUMN"),
        ("t.csv out --train t.csv", 2, "needs --train FILE --label COLUMN"),
        ("t.csv out --label kind", 2, "needs --train FILE --label COLUMN"),
        ("t.csv out --metric taxi", 2, "no metric 'taxi'"),
        ("t.csv out --split points", 2, "--split needs --mpi"),
        ("- out --train - --label kind", 2, "Only one file"),
        ("t.csv out --stats ./out", 2, "a file of its own"),
        ("t.csv out --stats t.csv", 1, "this is the input too"),
        ("- t.csv --train t.csv --label kind", 1, "this is the input too"),
        ("- out --train t.csv --label kind --neighbours t.csv", 1, "this is the input too"),
    ],
)
def test_wrong_usage_gets_one_line(run, tmp_path, arguments, status, message):
    (tmp_path / "t.csv").write_text(TRAIN)
    done = run("knn", *arguments.split(), input="")
    assert (done.returncode, done.stderr.count("\n")) == (status, 1)
    assert message in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [TRAIN]


def test_a_plain_job_loads_none_of_this(run):
    done = run("knn", EXAMPLE, "-", env={"PYTHONPROFILEIMPORTTIME": 1})
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "numpy" in loaded
    assert not loaded & {"polars", "sklearn", "knn.tables", "knn.standardise"}
