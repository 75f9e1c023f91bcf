"""A last row of totals or averages is left out, and a last row of data is not."""

import numpy as np
import polars as pl
import pytest

ASK = "new out --train train --label y --k 1"
SALES = "shop,a,b,y\nA,10,2.5,p\nB,20,3.5,p\nC,31,4,q\n"


@pytest.mark.parametrize(
    "below",
    [
        "Razem,61,10,\n",
        ",61,10,Summe\n",
        "Σ,61,10,\n,20.33333,3.333333,\n",
        "Total,61,0.16,\n",
        "Mittel,20.33,3.33,x\n",
        ",,,\nTotal,61,10,\nAverage,20.3,3.3,\n\n",
    ],
)
@pytest.mark.parametrize("german", [False, True])
def test_rows_of_totals_and_averages_are_left_out(commands, pieces, caplog, below, german):
    train = SALES + below
    train = train.replace(",", ";").replace(".", ",") if german else train
    clean = commands.search("clean - --id shop --ignore y", clean=SALES)
    assert commands.search("train - --id shop --ignore y", train=train) == clean
    assert commands.knn(f"{ASK} --id shop", new="a,b\n60,10\n") == ["q"]
    assert "left out a row of totals or averages" in caplog.text


def test_so_is_one_below_the_queries_and_one_with_a_word_among_the_numbers(commands):
    files = {"train": "a,b,y\n10,2,p\n20,3,p\n31,4,q\nTotal,9,\n", "new": SALES + "x,61,10,\n"}
    assert commands.knn(ASK, **files) == ["p", "p", "q"]


@pytest.mark.parametrize(
    ("train", "options", "label"),
    [
        (SALES + "Total,70,1,oil\n", "--id shop", "oil"),
        (SALES + "D,61,10,p\n", "--id shop", "p"),
        (SALES + "Total,61,10,all\n", "--id shop --no-totals", "all"),
        ("a,b,y\n10,10,p\n20,20,q\n30,30,r\n", "", "r"),
        ("a,b,y\n1,0,p\n2,0,q\n3,0,r\n6,0,s\n", "", "s"),
    ],
)
def test_a_last_row_of_data_stays(commands, train, options, label):
    assert commands.knn(f"{ASK} {options}", train=train, new="a,b\n70,10\n") == [label]


def test_the_last_of_random_rows_stays(commands, caplog):
    rng = np.random.default_rng(0)
    for n, d in rng.integers([4, 1], [30, 4], (150, 2)):
        pl.DataFrame(rng.integers(0, 12, (n, d)), orient="row").write_csv("t")
        assert len(commands.search("t - --k 1")) == n + 1


@pytest.mark.parametrize("kind", ["wide", "sparse", "all threes", "a centre point"])
def test_so_does_one_that_matches_in_many_columns_by_the_nature_of_its_data(commands, kind):
    rng = np.random.default_rng(0)
    rows = {
        "wide": rng.integers(0, 255, (10, 784)),
        "sparse": np.vstack([200 * (rng.random((600, 60)) < 0.002), np.zeros(60)]),
        "all threes": np.vstack([rng.integers(1, 6, (200, 30)), np.full(30, 3)]),
        "a centre point": np.vstack([np.eye(9), -np.eye(9), np.zeros(9)]),
    }[kind]
    pl.DataFrame(rows, orient="row").write_csv("t")
    assert len(commands.search("t - --k 1")) == len(rows) + 1
