"""Tables are read as spreadsheets save them, and faults are named with their row."""

import gzip

import numpy as np
import polars as pl
import pytest

from knn import InputError
from knn.formats.dataset import Method, TableOptions
from knn.tables import reader
from knn.tables.cells import TableCells
from knn.tables.header import Hints
from knn.tables.table import TableFaults

CLEAN = "x,y,kind\n1.5,-2,007\n3,4.25,Zoë\n"
SAVED = {
    "clean": CLEAN.encode(),
    "bom, crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "no final newline": CLEAN.strip().encode(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "quoted decimal commas": 'x,y,kind\n"1,5",-2,007\n3,"4,25",Zoë\n'.encode(),
    "separator hint": ("sep=|\n" + CLEAN.replace(",", "|")).encode(),
    "title": ("Flowers,,\n,,\n" + CLEAN).encode(),
    "comments": ('# exported Monday, at "noon\n' + CLEAN).encode(),
    "savetxt": ("# " + CLEAN).encode(),
    "blank rows": (CLEAN.replace("007\n", "007\n\n  \n") + ",,\n\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "trailing separators below the header": CLEAN.replace("7\n", "7,\n").encode(),
    "padded": 'X , Y , Kind\n 1.5 , −2, "007"\n3, 425e-2, Zoë \n'.encode(),
}


class read_table:
    """A whole table, as its parts give it."""

    def __init__(self, path):
        self.file = reader.TableFile(path, TableOptions(), "points", Hints(), TableFaults())
        self.columns = self.file.names.columns

    def numbers(self, columns):
        with self.file.faults:
            own = {column: self.file.names.find(column) for column in columns}
            cells = TableCells(self.file, own, {}, Method(None))
            cells.read()
        return cells.numbers[:]

    def text(self, column):
        return self.file.whole().text(column).to_list()

    @property
    def lines(self):
        return self.file.whole().lines


@pytest.fixture(autouse=True, params=[None, 1, 9], ids=["whole", "by lines", "by nine bytes"])
def part_bytes(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(reader.TableFile, "_part_bytes", lambda *_: request.param)


@pytest.fixture
def table(tmp_path):
    def table(data):
        (tmp_path / "t").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_table(str(tmp_path / "t"))

    return table


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(table, form):
    found = table(SAVED[form])
    assert len(found.columns) == 3
    assert found.numbers(["x", "y"]).tolist() == [[1.5, -2], [3, 4.25]]
    assert found.text("kind") == ["007", "Zoë"]


@pytest.mark.parametrize("last", ["a;b", '5" nail', "NA"])
def test_free_text_keeps_its_spelling(table, last):
    found = table(f'text,label\n"one, two\nthree",a\n"say ""hi""",b\n{last},c\n')
    assert found.text("text") == ["one, two\nthree", 'say "hi"', last]
    assert found.lines.tolist() == [2, 4, 5]


def test_one_column(table):
    assert table("x\n1,5\n2,25\n\n").numbers(["x"]).tolist() == [[1.5], [2.25]]
    assert table("x\nTRUE\nfalse\n").numbers(["x"]).tolist() == [[1], [0]]


def test_names_are_not_patterns(table):
    assert table("*,^x$\n1,2\n").numbers(["^x$", "*"]).tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("x,y\n1,2\n\n3,\n", "t:4: column 'y' has no value"),
        ("x,y\n1,2\n3\n", "t:3: 1 cell, but the header names 2"),
        ("x\n1\n\n2\n", "t:3: column 'x' has no value"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "t:3: 3 cells, but the header names 2"),
        ("x,y\n1,2,0\n3,4,5\n", "t:2: 3 cells, but the header names 2"),
        ("x,y\n1,red\n", "t:2: column 'y' holds 'red', which is not a number"),
        ("x,y\n1,2\nNaN,2\n", "t:3: column 'x' has no value"),
        ("x,y\n1,1e39\n", "t:2: .* too large for single precision"),
        ("x\ty\n1,234\t2\n", "t:2: .*'1,234', which is ambiguous"),
        ("x;y\n1.23;2,5\n", "t:2: .*'2,5', which is ambiguous"),
        ('x,y\n1,2\n3,"4\n5,6\n', "t:3: a quoted cell does not end"),
        ("x,y\n1,2\n3,4\0\n", "t:3: a NUL byte"),
        ("x,x\n1,2\n", "two columns are called 'x'"),
        ("", "no row of column names"),
        (b"PK\x03\x04", "save the sheet as CSV"),
        (b"PAR1\0\0\0", "damaged Parquet"),
        (b"\x93NUMPY\x01", "damaged .npy"),
        (gzip.compress(b"x\n1\n", mtime=0)[:-3], "gzip data is cut short"),
    ],
)
def test_faults_are_named(table, data, message):
    with pytest.raises(InputError, match=message):
        found = table(data)
        found.numbers(found.columns)


def test_a_missing_column_is_named(table):
    with pytest.raises(InputError, match="no column 'z' among 'x', 'y', 'kind'"):
        table(CLEAN).text("z")


def test_parquet(tmp_path):
    columns = {"x": [1.5, 2.0], "on": [True, False], "gap": [1, None], "kind": [7, 10]}
    pl.DataFrame(columns | {"list": [["a"], ["b"]]}).write_parquet(tmp_path / "t")
    found = read_table(str(tmp_path / "t"))
    assert found.numbers(["x", "on"]).tolist() == [[1.5, 1], [2, 0]]
    assert found.text("kind") == ["7", "10"]
    with pytest.raises(InputError, match="row 2: column 'gap' has no value"):
        found.numbers(["gap"])
    with pytest.raises(InputError, match="column 'list' holds 'List"):
        found.numbers(["list"])


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "f2"])
def test_npy(tmp_path, dtype):
    np.save(tmp_path / "t.npy", np.array([[3, 0.5], [10, 2]], dtype))
    found = read_table(str(tmp_path / "t.npy"))
    assert found.numbers(["1"]).tolist() == [[0.5], [2]]
    assert found.text("0") == ["3", "10"]


def test_doubles_where_a_long_double_is_one_too(tmp_path, monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    np.save(tmp_path / "t.npy", [[0.1, 2]])
    assert read_table(str(tmp_path / "t.npy")).numbers(["0", "1"]).tolist() == [[0.1, 2]]


def test_a_mark_late_in_the_file_decides_for_all_of_it(table):
    assert table("x\ty\n1,234\t1\n2\t2\n0,5\t3\n").numbers(["x"]).tolist() == [[1.234], [2], [0.5]]


@pytest.mark.parametrize(
    ("first", "later", "value"),
    [
        ("1", "2.5", 2.5), ("1", "1e3", 1000), ("1.5", " 2 ", 2), ("1.5", "1 200", 1200),
        ("1.5", "1,200", 1200), ("1,5", "1.200", 1200), ("1,5", "-2,25", -2.25), ("1", "true", 1),
        ("1.5", "9007199254740993", np.longdouble(9007199254740993)),
    ],
)  # fmt: skip
def test_another_spelling_far_below_plain_numbers(table, monkeypatch, first, later, value):
    monkeypatch.setattr(reader, "LEAST_PART_BYTES", 1)
    found = table("x;y\n" + f"{first};0\n" * 3 + f"\n{later};0\n")
    assert found.numbers(["x", "y"])[2:].tolist() == [
        [float(first.replace(",", ".")), 0],
        [value, 0],
    ]


def test_a_long_line_does_not_make_up_for_a_short_one(table):
    with pytest.raises(InputError, match="t:5: 2 cells, but the header names 3"):
        table("x,y,z\n1,2,3\n1,2,3\n1,2,3\n4,5\n6,7,8,\n").numbers(["x"])
