"""Files as people save them give the clean file's arrays, or a line that names the cause."""

import gzip
import os
import re
import resource
from pathlib import Path

import pytest

from knn.errors import InputError
from knn.formats.job import text
from knn.system import groups, memory
from tests.support import readers
from tests.support.programs import ROOT

CASES = ROOT / "tests" / "cases"
CLEAN = "3 2 12 2 1\n0 1.5 -2.25\n11 0.125 1000.5\n1 3.0 4.0\n0.5 0.5\n-1.0 7.75\n"
ARRAYS = [0, 11, 1], [[1.5, -2.25], [0.125, 1000.5], [3, 4]], [[0.5, 0.5], [-1, 7.75]]


def quoted(content):
    return re.sub(r"\S+", r'"\g<0>"', content)


SAVED = {
    "bars": CLEAN.replace(" ", " | "),
    "commas and blanks": CLEAN.replace(" ", ", "),
    "padded columns": "3,2,12,2,1\n,,,,\n" + CLEAN[11:].replace(" ", ",").replace("\n", ",,\n"),
    "decimal commas and tabs": CLEAN.replace(" ", "\t").replace(".", ","),
    "quoted": quoted(CLEAN).replace(" ", ","),
    "quoted decimal commas": quoted(CLEAN.replace(".", ",")).replace(" ", ","),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "the end of a DOS file": CLEAN.replace("\n", "\r\n") + "\x1a",
    "comments": "% a\n" + CLEAN.replace("\n", " # 1 2\n// 3 4\n"),
    "a title": "Données, 2nd try\nn d l q k\n\n" + CLEAN,
    "a title in Latin-1": "Données\n".encode("latin-1") + CLEAN.encode(),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "a number to a line": CLEAN.replace(" ", "\n"),
    "one line with commas": ",".join(CLEAN.split()),
    "spellings": CLEAN.replace("-", "−").replace("1.5", "+.15D1").replace("11", "1.1E+01"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:17].encode()) + gzip.compress(CLEAN[17:].encode()),
    "gzip of UTF-16": gzip.compress(CLEAN.encode("utf-16")),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16-le", "utf-16-be", "utf-32")},
    "UTF-32 without a mark": CLEAN.encode("utf-32-le"),
}
REFUSED = {
    "in:3: '1,000.5' is not a number; write it without thousands": CLEAN.replace("1000", "1,000"),
    "in:4: '3,0' has a comma, but": CLEAN.replace("3.0", "3,0"),
    "in:2: '1,500' may have a decimal comma or": "1 2 1 0 1\n0 1,500 2\n",
    "in:4: a value is missing": CLEAN.replace(" ", ",").replace("3.0,", ",3.0,"),
    "in:2: 'label' is not a number": CLEAN.replace("\n", "\nlabel x y\n", 1),
    "in:4: '0x3' is not a number": CLEAN.replace("3.0", "0x3"),
    "in:4: '3_0' is not a number": CLEAN.replace("3.0", "3_0"),
    "in:6: '-inf' is not a finite": CLEAN.replace("-1.0", "-inf"),
    "in:3: label -1 is outside 0..11": CLEAN.replace("11", "-1"),
    "in:4: 3 values where 2 belong (query 1 of 2)": "2" + CLEAN[1:],
    "in:5: 2 values where 3 belong (point 4 of 4": "4" + CLEAN[1:],
    "in:1: the file ends after 1 of 2 queries": " ".join(CLEAN.split()[:-1]),
    "in:7: 'Total' follows the last query": CLEAN + "Total 5\n",
    "in:4: '\"3.0' is not a number": CLEAN.replace("3.0 4.0", '"3.0 4.0"'),
    "in:4: '3.0#' is not a number": CLEAN.replace("3.0", "3.0#"),
    "in:1: this is binary data": b"\0\1\2\3" * 9,
    "in: the gzip data is cut short": gzip.compress(CLEAN.encode())[:-9],
    "in: the gzip data is damaged": gzip.compress(CLEAN.encode())[:-8] + bytes(8),
    "in: this file is a zip archive": b"PK\x03\x04" + CLEAN.encode(),
    "in:1: n must be from 1 to 2,000,000,000": "2000000001 1 1 1 1\n",
    "in:1: d must be from 1 to 1,000,000": "1 1000001 1 1 1\n",
    "in:1: l must be from 1 to 2,147,483,648": "1 1 2147483649 1 1\n",
    "in:1: q must be from 0 to 1,000,000,000,000": "1 1 1 1e13 1\n",
    "in:1: k must be from 1 to 100,000,000": "2000000000 1 1 1 100000001\n",
    "in:1: the header must be five whole numbers, n d l q k, but d is '1e999'": "1 1e999 1 1 1\n",
    "in:4: '0000000000000000000000000000000000000...' is longer": CLEAN.replace("3.0", "0" * 1101),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        Path("in").write_bytes(content if isinstance(content, bytes) else content.encode())
        found = readers.read_file("in")
        return found.labels.tolist(), found.points.tolist(), found.queries.tolist()

    return read


@pytest.mark.parametrize("kind", SAVED)
def test_an_ordinary_file_reads_as_the_clean_one(kind, read):
    assert read(SAVED[kind]) == ARRAYS


@pytest.mark.parametrize("message", REFUSED)
def test_a_damaged_or_ambiguous_file_is_refused(message, read):
    with pytest.raises(InputError, match=f"^{re.escape(message)}"):
        read(REFUSED[message])


@pytest.mark.parametrize("form", ["avx2", "gpu"])
def test_the_kernel_agrees_on_every_kind_of_file(form, device):
    files = [
        kind.encode() for kind in (*SAVED.values(), *REFUSED.values()) if isinstance(kind, str)
    ]
    for data in (*files, *(path.read_bytes() for path in CASES.glob("*.in"))):
        assert readers.outcome(data, form) == readers.outcome(data)


def test_the_first_decimal_comma_may_come_late(read):
    assert read("1;1;1;40001;1\n0;0\n" + "1\n" * 40_000 + "1,5\n")[2][-2:] == [[1], [1.5]]


def test_a_long_stream_waits_in_a_temporary_file(read, monkeypatch):
    monkeypatch.setattr(text, "HELD_BYTES", 10)
    assert read(SAVED["gzip"]) == ARRAYS


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_a_pipe_serves_as_input(name, run):
    packed = gzip.compress((CASES / "example.in").read_bytes())
    done = run("knn", name, "-", "--kernel", "naive", input=packed, text=False)
    assert done.stdout == (CASES / "example.out").read_bytes()


@pytest.mark.parametrize(("name", "cause"), [("none", "No such file"), (".", "Is a directory")])
def test_an_unreadable_input_is_named(name, cause, run):
    done = run("knn", name, "out")
    assert done.returncode == 1
    assert re.fullmatch(f"knn: {name}: cannot read: {cause}.*\n", done.stderr)


def run_confined(run, tmp_path, header, size):
    """Runs knn with 2 GiB of addresses, on a file that has a hole in place of its records."""
    (tmp_path / "in").write_text(header + "0 0.5\n" * 20_000)
    os.truncate(tmp_path / "in", size)
    done = run(
        "knn",
        "in",
        "out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2),
    )
    assert (done.returncode, os.listdir(tmp_path)) == (1, ["in"])
    return done.stderr


def test_a_header_that_promises_too_much_allocates_nothing(run, tmp_path):
    message = run_confined(run, tmp_path, "2000000000 1000 1 1 1\n", 1 << 20)
    assert re.fullmatch(r"knn: in:1: the header promises 2,000,000,000 points.*\n", message)


def test_a_file_beyond_the_address_space_is_refused(run, tmp_path):
    message = run_confined(run, tmp_path, "1 1 1 1 1\n", 8 << 30)
    assert message == "knn: in: cannot read: it does not fit in memory\n"


def test_points_beyond_the_memory_are_refused_before_they_are_read(run, tmp_path):
    message = run_confined(run, tmp_path, "250000000 1 1 1 1\n", 1 << 30)
    assert re.fullmatch(r"knn: .*953 MiB.* memory.*\n", message)


@pytest.mark.parametrize(
    ("entry", "file"), [("0::/a/b", "a/memory.max"), ("4:memory:/", "memory/memory.limit_in_bytes")]
)
def test_a_control_groups_limit_counts(entry, file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"5:cpu:/\n{entry}\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("123456\n")
    monkeypatch.setattr(groups, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(groups, "GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_group_limits", memory._group_limits.__wrapped__)
    assert memory.free_memory() == 123456


def test_a_billion_labels_cost_nothing(run, tmp_path):
    (tmp_path / "in").write_text(
        "3 1 2147483648 2 2\n2147483647 0\n2147483647 1\n999999999 9\n0\n8\n"
    )
    assert run("knn", "in", "-", "--kernel", "naive").stdout == "2147483647\n999999999\n"
