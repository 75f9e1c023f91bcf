"""The parser kernel gives what float() gives, and leaves to the host only what it must."""

import random
import shutil
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn.errors import DeviceError, InputError
from knn.formats.job import dialect, kernel_reader
from knn.formats.job import file as job
from knn.formats.job.host_reader import TextPart
from knn.runtime import cards
from knn.runtime.listing import NATIVE
from tests import fuzz
from tests.support import readers
from tests.support.faults import require

pytestmark = pytest.mark.usefixtures("device")
every_form = pytest.mark.parametrize("form", readers.FORMS)
both_kinds = pytest.mark.parametrize("form", ["avx2", "gpu"])

LIMIT = dialect.FLOAT32_OVERFLOW
doubles = st.floats(-LIMIT, LIMIT, exclude_min=True, exclude_max=True) | st.floats(-1e4, 1e4)
spellings = st.one_of(
    st.builds(str.__mod__, st.sampled_from(["%f", "%g", "%.9g", "%.18e", "%r"]), doubles),
    st.builds(
        "{}{}{}{}{}".format,
        st.sampled_from(["", "-", "+"]),
        st.text("0123456789", min_size=1, max_size=9),
        st.sampled_from([".", "", ".000"]),
        st.text("0123456789", max_size=22),
        st.just("")
        | st.builds(str.__mod__, st.sampled_from(["e%+03d", "E%d"]), st.integers(-50, 40)),
    ),
    st.randoms(use_true_random=False).map(fuzz.near_a_tie),
).filter(lambda text: abs(float(text)) < LIMIT)


def assert_exact(tokens, form):
    # Vectors are not used on the last bytes of a file.
    data = f"1 1 1 {len(tokens)} 1\n0 0\n" + "\n".join(tokens) + "\n" * 2200
    found = readers.opened(data.encode(), form).queries().ravel()
    wrong = found.view(np.uint32) != np.float32(list(map(float, tokens))).view(np.uint32)
    assert [tokens[i] for i in np.flatnonzero(wrong)] == []


def table(n=3000, q=700, d=5, number="%.9g", label="%d", separator=" ", end="\n", scale=1.0):
    """A job's text, its labels, and its points followed by its queries."""
    rng = np.random.default_rng(0)
    rows = [[number % x for x in row] for row in (scale * rng.normal(size=(n + q, d))).tolist()]
    values, labels = np.float32([list(map(float, row)) for row in rows]), rng.integers(0, 300, n)
    lines = [[label % x, *row] for x, row in zip(labels, rows, strict=False)] + rows[n:]
    text = "".join(separator.join(line) + end for line in [map(str, (n, d, 300, q, 1)), *lines])
    return text.encode(), labels, values


def assert_holds(found, labels, values):
    np.testing.assert_array_equal(found.labels, labels)
    np.testing.assert_array_equal(np.vstack([found.points, found.queries]), values)


@pytest.fixture
def host(monkeypatch):
    """Counts how often the host splits a part into tokens, and how often it then parses them."""
    calls = Counter()

    def spy(method, name):
        real = getattr(TextPart, method)
        monkeypatch.setattr(TextPart, method, lambda *given: calls.update([name]) or real(*given))

    spy("__init__", "split")
    spy("read", "read")
    return calls


@settings(max_examples=60)
@given(st.lists(spellings, min_size=1, max_size=20))
def test_every_reader_gives_the_float32_of_the_float(tokens):
    for form in (None, *readers.FORMS):
        assert_exact(tokens, form)


@every_form
def test_numbers_at_ties_and_at_the_ends_of_the_range_are_exact(form):
    rng = random.Random(0)
    assert_exact([fuzz.near_a_tie(rng) for _ in range(10_000)], form)
    edges = """3.4028235e+38 3.4028235677973362e+38 1.17549435e-38 1.1754942e-38 1.4e-45 1e-70
        7.0064923e-46 7.0064924e-46 -0 -0.0e+00 0e+99 .5 99999999 9999999. 16777217"""
    for token in edges.split():
        assert_exact([token] * 9, form)


@every_form
@pytest.mark.parametrize(
    "style",
    [
        {},
        {"number": "%f", "end": "\r\n", "separator": "\t"},
        {"number": "%g", "end": "  \n\n", "scale": 1e-5},
        {"number": "%.18e", "label": "%.18e", "separator": ","},
        {"number": "%r", "end": "\r", "separator": ", "},
        {"number": "%d", "separator": ";", "end": ";\n", "scale": 3e7},  # many are true ties
        {"number": "%.2f", "end": " ", "scale": 5e6},
        {"separator": ",", "end": ","},
    ],
    ids=repr,
)
def test_ordinary_files_leave_nothing_to_the_host(style, form, host):
    data, labels, values = table(**style)
    assert_holds(readers.read(data, form, part=10_000), labels, values)
    assert not host


def test_a_gpus_whole_group_shares_a_part(host):
    data, labels, values = table()
    assert_holds(readers.read(data, "nvidia"), labels, values)
    assert not host


@both_kinds
def test_doubles_at_the_middle_between_two_floats_are_decided_by_the_kernel(form, host):
    tokens = ["1.00000005960464477539062500001", "1.000000059604644886", "1.00000005960464500"]
    doubles = np.random.default_rng(0).integers(2**24, 2**25, 500) / 2**25
    assert_exact([*tokens, *(f"{x:.17g}" for x in doubles), "5e-46", "9e-46"], form)
    assert not host


@both_kinds
def test_a_number_in_doubt_sends_its_part_to_the_hosts_reader(form, host):
    tokens = ["1.0000000596046448864129274625", "1.0000000596046448864129274626"]
    assert_exact(tokens * 50, form)
    assert host["read"] == 1


@both_kinds
def test_a_comment_sends_only_its_own_part_to_the_hosts_reader(form, host):
    data, labels, values = table()
    data = data[:5000] + data[5000:].replace(b"\n", b" # 1 2 3\n", 1)
    assert_holds(readers.read(data, form, part=10_000), labels, values)
    assert host == {"split": 2, "read": 1}


@both_kinds
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"7 1 2 3 4 x", "'x' is not"),
        (b"7 1 2 3 4", "5 values where 6"),
        (b"300 1 2 3 4 5", "label"),
    ],
)
def test_a_late_fault_costs_the_host_one_part(line, cause, form, host):
    lines = table()[0].split(b"\n")
    lines[2900] = line
    with pytest.raises(InputError, match=f"^in:2901: {cause}"):
        readers.read(b"\n".join(lines), form, part=10_000)
    assert host["read"] == 1


@pytest.mark.parametrize("form", [None, "avx2", "gpu"])
@pytest.mark.parametrize("end", ["\n", " "])
def test_any_range_can_be_read_after_a_shared_survey(form, end):
    data, labels, values = table(end=end)
    with mock.patch.multiple(job, PART_BYTES=3000, RUN_BYTES=10_000):
        file = readers.opened(data, form)
        file.mapped_bytes = 20_000
        file.adopt([readers.opened(data, form).survey(share, 7) for share in range(7)])
        for first, last in [(0, 1), (13, 13), (699, 700), (1, 650), (1234, 9999)]:
            points, their_labels = file.points(first, last)
            np.testing.assert_array_equal(points, values[:3000][first:last])
            np.testing.assert_array_equal(their_labels, labels[first:last])
            queries = file.queries(first, last)
            np.testing.assert_array_equal(queries, values[3000:][first:last])
            assert all(array.ctypes.data % 128 == 0 for array in (points, queries) if array.size)


@both_kinds
def test_a_line_longer_than_a_run_gets_a_launch_of_its_own(form, host, monkeypatch):
    data, labels, values = table(n=100, q=20)
    data = data[:3000] + data[3000:].replace(b"\n", b" " * 9000 + b"\n", 1)
    monkeypatch.setattr(job, "RUN_BYTES", 4000)
    assert_holds(readers.read(data, form, part=1000), labels, values)
    assert not host


def test_a_mapped_file_is_parsed_on_the_device_or_else_without(tmp_path, host, monkeypatch, device):
    data, labels, values = table()
    (tmp_path / "in").write_bytes(data)
    monkeypatch.setattr(kernel_reader, "WORTH_COMPILING_BYTES", 0)
    monkeypatch.setattr(job, "SMALL_BYTES", 0)
    assert_holds(readers.read_file(tmp_path / "in"), labels, values)
    assert not host
    monkeypatch.setattr(type(device), "launch", mock.Mock(side_effect=DeviceError("lost")))
    assert_holds(readers.read_file(tmp_path / "in"), labels, values)
    assert host["read"]


def test_the_cpu_parses_a_large_file_while_a_card_starts(tmp_path, host, monkeypatch):
    require(NATIVE.devices(), "the CPU's compiler")
    data, labels, values = table()
    (tmp_path / "in").write_bytes(data)
    for name in ("KNN_DEVICE", "PYOPENCL_CTX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(kernel_reader, "WORTH_COMPILING_BYTES", 0)
    monkeypatch.setattr(job, "SMALL_BYTES", 0)
    monkeypatch.setattr(cards, "are_starting", lambda: True)
    monkeypatch.setattr(cards, "have_a_driver", mock.Mock(side_effect=AssertionError))
    assert_holds(readers.read_file(tmp_path / "in"), labels, values)
    assert not host


def test_a_small_file_asks_for_no_device(tmp_path, monkeypatch):
    data, labels, values = table(n=20, q=1)
    (tmp_path / "in").write_bytes(data)
    monkeypatch.setattr(NATIVE, "devices", mock.Mock(side_effect=AssertionError))
    assert_holds(readers.read_file(tmp_path / "in"), labels, values)


def test_the_readers_agree_on_mutated_files():
    tally = sum((fuzz.fuzz_one(seed, readers.FORMS, 2000, 9) for seed in range(40)), Counter())
    assert min(tally["read"], tally["refused"]) > 50


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
def test_the_kernel_stays_in_bounds_on_mutated_files():
    assert "24 files agree" in fuzz.under_oclgrind("--seed=1078", "--seeds=6")
