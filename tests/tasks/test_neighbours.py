"""`knn-search`, its saved index, and places on the Earth."""

import io
import pickle
from pathlib import Path

import click
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import knn
from tests.support.commands import read_csv
from tests.support.programs import SAMPLES

SHOP = "name,price,size,colour\na,1,10,red\nb,,20,red\n=c,3,30,blue\nd,4,40,blue\n"
CODED = "--id name --categorical colour --missing skip --standardise"
CITIES = """city,people,lon,lat
Paris,2.1,2.3522,48.8566
London,8.9,-0.1278,51.5074
Suva,0.1,178.44,-18.14
"""


def listed(lines):
    return np.loadtxt(lines[1:], delimiter=",", ndmin=2)


def expected(distances, k=None, radius=np.inf):
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return [
        (query, rank + 1, row, distances[query, row])
        for (query, rank), row in np.ndenumerate(order)
        if distances[query, row] <= min(radius, 1e300)
    ]


@pytest.mark.parametrize("has_queries", [False, True])
@pytest.mark.parametrize(("k", "radius"), [(3, None), (None, 0.2), (3, 0.1), (900, 0.1)])
def test_neighbours_are_those_of_float64(commands, monkeypatch, has_queries, k, radius):
    monkeypatch.setattr("knn.search.radius.SMALL_CALL_QUERIES", 7)
    monkeypatch.setattr("knn.tasks.listing.LINES_AT_ONCE", 400)
    points, queries = np.random.default_rng(0).random((2, 200, 3))
    points[1] = points[0]
    np.save("x.npy", points), np.savetxt("q", queries[:90])
    options = f"--k {k} " * bool(k) + f"--radius {radius} " * bool(radius)
    found = commands.search(f"x.npy - {options}" + "--queries q --memory 32K" * has_queries)
    distances = cdist(queries[:90] if has_queries else points, points)
    if not has_queries:
        np.fill_diagonal(distances, np.inf)
    assert found[0] == "query,rank,row,distance"
    np.testing.assert_allclose(listed(found), expected(distances, k, radius or np.inf), rtol=1e-5)


def test_the_largest_products(commands):
    files = {"t": "a,b,y\n1,0,p\n3,3,q\n-5,0,r\n", "q": "a,b\n1,0\n"}
    found = commands.search("t - --queries q --ignore y --metric inner_product", **files)
    assert found[1:] == ["0,1,1,3.0", "0,2,0,1.0", "0,3,2,-5.0"]
    assert commands.knn("q out --train t --label y --k 1 --metric inner_product") == ["q"]


@pytest.mark.parametrize("option", ["--weights distance", "--split points"])
def test_what_products_cannot_do_is_refused(commands, option):
    with pytest.raises(click.UsageError, match=f"{option} does not go with the metric inner_"):
        commands.knn(f"job out --metric inner_product --mpi {option}")


def test_rows_are_the_files_own_and_ids_follow(commands):
    found = commands.search("shop - --id name --ignore colour --missing skip --k 1", shop=SHOP)
    assert found == [
        "query,rank,row,distance,query_id,row_id",
        "0,1,2,20.09975,a,'=c", "2,1,3,10.049875,'=c,d", "3,1,2,10.049875,d,'=c",
    ]  # fmt: skip


@pytest.mark.parametrize("radius", ["", "--radius 0"])
def test_the_name_of_out_says_its_format(commands, radius):
    text = commands.search(f"shop - {CODED} {radius}", shop=SHOP)
    for out in ("out.parquet", "out.tsv"):
        commands.search(f"shop {out} {CODED} {radius}")
    assert Path("out.tsv").read_text().replace("\t", ",").splitlines() == text
    table = pl.read_parquet("out.parquet")
    assert table.dtypes == [pl.Int64] * 3 + [pl.Float32] + [pl.String] * 2
    assert table.write_csv().splitlines() == [line.replace("'", "") for line in text]


@pytest.mark.parametrize("queries", ["", "--queries new"])
def test_a_saved_index_answers_as_its_table(commands, queries):
    files = {"shop": SHOP, "new": "colour,name,size,price\nblue,x,11,1\n,y,1,1\npink,z,33,4\n"}
    direct = commands.search(f"shop - {CODED} {queries} --save index", **files)
    assert len(direct) == 7
    commands.search("index --save again")
    for saved in ("index", "again"):
        assert commands.search(f"{saved} - --missing skip {queries}") == direct
    assert commands.search(f"index - {CODED} {queries}") == direct


def test_an_older_index_keeps_the_scale_of_its_categories(commands):
    points = np.array([[1, 10, 0, 1], [3, 30, 1, 0], [4, 40, 1, 0]])
    apart = cdist(*[points / points.std(axis=0)] * 2)
    found = commands.search(f"{SAMPLES / 'index-v2-table.knn'} - --k 1 --standardise")
    distances = [float(line.split(",")[3]) for line in found[1:]]
    np.testing.assert_allclose(distances, apart[[0, 1, 2], [1, 2, 1]], 1e-6)


def test_the_library_and_the_command_share_their_indexes(commands):
    commands.search(f"shop {CODED} --save index", shop=SHOP)
    assert knn.Index.load("index", kernel="naive").search(None, 1)[1].tolist() == [[2], [3], [2]]
    loaded = knn.Index.load("index")
    assert loaded.add([[90, 900, 1, 0]]).tolist() == [4]
    loaded.save("index")
    for each in (loaded, knn.Index.load("index"), pickle.loads(pickle.dumps(loaded))):
        for _ in range(3):  # small calls take a shorter way
            distances, rows = each.search(np.float32([[3, 30, 1, 0], [90, 900, 1, 0]]), 1)
            assert (distances.tolist(), rows.tolist()) == ([[0], [0]], [[2], [4]])
    found = commands.search("index - --queries q --k 1", q="price,size,colour\n90,900,blue\n")
    assert found[1] == "0,1,4,0.0,"
    table = pd.DataFrame({"a": [0, 3, 5, 9], "b": [0, 4, 0, 2]})
    index = knn.Index(table, metric="manhattan", kernel="naive")
    index.remove([0])
    index.save("index")
    found = commands.search("index - --queries q --k 1 --missing mean", q="b,a\n0,1\n,9\n")
    assert found[1:] == ["0,1,2,4.0", "1,1,3,0.0"]


def test_nanoseconds_are_saved_with_every_digit(commands):
    times = "t\n" + "".join(f"17000000000000000{j}\n" for j in (10, 13, 17))
    commands.search("t --save index", t=times)
    assert commands.search("index - --k 1")[1:] == ["0,1,1,3.0", "1,1,0,3.0", "2,1,1,4.0"]


def test_places_are_in_degrees_and_kilometres(commands):
    found = commands.search("c - --metric haversine --id city --k 1 --save index", c=CITIES)
    table = pd.read_csv(io.StringIO("\n".join(found)))
    places = np.radians(pd.read_csv("c")[["lat", "lon"]])
    kilometres = 6371.0088 * haversine_distances(places)[table["query"], table.row]
    assert table.row_id.tolist() == ["London", "Paris", "London"] and 343 < kilometres[0] < 344
    np.testing.assert_allclose(table.distance, kilometres, rtol=1e-5)
    edge = np.float32(table.distance[0])
    assert commands.search(f"index - --radius {edge}") == found[:3]
    assert commands.search(f"index - --radius {np.nextafter(edge, 0)}") == found[:1]
    assert commands.search("index - --queries q --k 1", q="lat,lon\n-17,-179\n")[1].endswith("Suva")
    assert commands.knn("q out --train c --label city --metric haversine --k 1") == ["Suva"]


def test_a_job_file_of_places(commands):
    job = "2 2 2 1 1\n0 0 170\n1 0 -179\n0 179\n"
    assert commands.knn("job out --metric haversine --neighbours near", job=job) == ["1"]
    assert float(read_csv("near")[1][3]) == pytest.approx(222.39, abs=0.01)
    with pytest.raises(knn.InputError, match="job: query 1 has the latitude 95, which is beyond"):
        commands.knn("job out --metric haversine", job=job.replace("0 179", "95 179"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "far out --metric haversine",
            "far:3: column 'a' holds '91.0', which is a latitude beyond",
        ),
        ("shop out --metric haversine", "needs a latitude and a longitude, but there are 'name'"),
        ("far out --metric haversine --standardise", "--standardise does not go with"),
        ("far out --metric inner_product --radius 1", "--radius does not go with"),
        ("far out --metric haversine --missing mean", "--missing mean does not go with"),
        ("far out --radius nan", "a radius must be a number"),
        ("far out --k 2", "k must be between 1 and the number of other points, 1"),
        ("one out --save saved", "one: there is only one row"),
        ("far", "Missing argument 'OUT'"),
        ("far out --save out", "a file of its own"),
        ("far out --save far", "this is the input too"),
        ("far out --encoding rot13", "there is no encoding 'rot13'"),
        ("far out --queries index", "index: this file is a saved index"),
        ("index out --metric cosine", "saved for the metric euclidean"),
        ("index out --ignore price", "--ignore would change the points"),
        ("cut out", "cut: the saved index is damaged"),
    ],
)
def test_faults_are_named_and_leave_no_output(commands, arguments, message):
    index = (SAMPLES / "index-v2-table.knn").read_bytes()
    files = {"far": "a,b\n0,0\n91.0,0\n", "one": "a\n1\n", "shop": SHOP, "index": index}
    with pytest.raises((knn.InputError, click.UsageError), match=message):
        commands.search(arguments, cut=index[:-9], **files)
    assert {path.name for path in Path().iterdir()} == {"cut", *files}


def test_the_program_reads_and_writes_pipes(run):
    done = run("knn-search", "-", "-", "--kernel", "naive", input="x\n1\n4\n")
    assert (done.stdout, done.stderr) == ("query,rank,row,distance\n0,1,1,3.0\n1,1,0,3.0\n", "")
