"""The files of benchmarks: vectors in, and the true neighbours' rows out."""

import gzip
import struct
import tracemalloc
from pathlib import Path

import click
import h5py
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from knn import InputError

TYPES = {"fvecs": "<f4", "bvecs": "u1", "fbin": "<f4", "u8bin": "u1", "i8bin": "i1"}
TYPES["f16bin"] = "<f2"
ROWS = np.random.default_rng(0).integers(0, 127, (330, 7))
POINTS, QUERIES = ROWS[:300], ROWS[300:]
TRUTH = cdist(QUERIES, POINTS).argsort(axis=1, kind="stable")[:, :4]


def written(stem, ending, rows):
    """The name to give."""
    if ending in ("hdf5", "h5"):
        with h5py.File(f"all.{ending}", "a") as file:
            packing = {"compression": "gzip"} if ending == "h5" else {}
            file.create_dataset(stem, data=np.float32(rows), **packing)
        return f"all.{ending}:{stem}"
    lines, (n, d) = [row.astype(TYPES[ending]).tobytes() for row in rows], rows.shape
    if ending.endswith("vecs"):
        content = b"".join(struct.pack("<i", d) + line for line in lines)
    else:
        content = struct.pack("<II", n, d) + b"".join(lines)
    Path(f"{stem}.{ending}").write_bytes(content)
    return f"{stem}.{ending}"


@pytest.mark.parametrize("ending", [*TYPES, "hdf5", "h5"])
def test_every_format_in_and_out(commands, ending):
    points, queries = written("base", ending, POINTS), written("query", ending, QUERIES)
    for out in ("gt.ivecs", "gt.ibin", "gt.npy"):
        commands.search(f"{points} {out} --queries {queries} --k 4")
    assert np.fromfile("gt.ivecs", "<i4").reshape(30, 5).tolist() == [[4, *row] for row in TRUTH]
    assert np.fromfile("gt.ibin", "<i4").tolist() == [30, 4, *TRUTH.flat]
    np.testing.assert_array_equal(np.load("gt.npy"), TRUTH, strict=True)


@pytest.mark.parametrize("out", ["gt.bin", "gt.ibin --distances", "gt.bin --memory 64K"])
def test_ground_truth_with_its_distances(commands, out):
    points, queries = written("base", "fbin", POINTS), written("query", "fbin", QUERIES)
    commands.search(f"{points} {out} --queries {queries} --k 4")
    words = np.fromfile(out.split()[0], "<i4")
    assert words[:122].tolist() == [30, 4, *TRUTH.flat]
    expected = np.sort(cdist(QUERIES, POINTS))[:, :4]
    np.testing.assert_allclose(words[122:].view("<f4"), expected.ravel(), 1e-6)


@pytest.mark.parametrize("stated", [300, 10**9])
def test_a_cropped_file_may_have_the_header_of_the_whole(commands, stated):
    content = struct.pack("<II", stated, 7) + POINTS.astype("<f4").tobytes()
    Path(name := "base.fbin.crop_nb_300").write_bytes(content)
    commands.search(f"{name} gt.npy --queries {written('query', 'fbin', QUERIES)} --k 4")
    np.testing.assert_array_equal(np.load("gt.npy"), TRUTH)


@pytest.mark.parametrize("kind", ["bfloat16", "12 bits"])
def test_a_data_set_of_a_type_that_numpy_lacks(commands, kind):
    if kind == "bfloat16":
        stored = h5py.h5t.IEEE_F32LE.copy()
        stored.set_fields(15, 7, 8, 0, 7), stored.set_precision(16), stored.set_size(2)
    else:
        stored = h5py.h5t.STD_I16LE.copy()
        stored.set_precision(12)
    with h5py.File("t.h5", "w") as file:
        for name, rows in (b"train", POINTS), (b"test", QUERIES):
            space = h5py.h5s.create_simple(rows.shape)
            h5py.Dataset(h5py.h5d.create(file.id, name, stored, space))[:] = rows - 60
    commands.search("t.h5:train gt.npy --queries t.h5:test --k 4")
    np.testing.assert_array_equal(np.load("gt.npy"), TRUTH)


def test_an_hdf5_file_names_its_metric(commands):
    points, queries = written("train", "hdf5", POINTS), written("test", "hdf5", QUERIES)

    def truth(named, options=""):
        with h5py.File("all.hdf5", "a") as file:
            file.attrs["distance"] = named
        commands.search(f"{points} gt.npy --queries {queries} --k 4 {options}")
        return np.load("gt.npy").tolist()

    assert truth("angular") == cdist(QUERIES, POINTS, "cosine").argsort(axis=1)[:, :4].tolist()
    assert truth("euclidean") == truth("angular", "--metric euclidean") == TRUTH.tolist()
    with pytest.raises(InputError, match=r"'distance' is 'jaccard', .* give --metric"):
        truth("jaccard")


@pytest.mark.parametrize("ending", ["bvecs", "u8bin"])
def test_a_file_is_searched_where_it_lies(commands, ending):
    rows = np.random.default_rng(0).integers(0, 256, (60_000, 200), np.uint8)
    arguments = (
        f"{written('base', ending, rows)} gt.npy --queries {written('q', ending, rows[-3:])}"
    )
    commands.search(f"{arguments} --k 1 --memory 4M")  # loads the programs
    tracemalloc.start()
    try:
        commands.search(f"{arguments} --k 1 --memory 4M")
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 3
    finally:
        tracemalloc.stop()
    assert np.load("gt.npy").ravel().tolist() == [59_997, 59_998, 59_999]


def test_rows_that_are_left_out_or_out_of_reach_are_minus_one(commands):
    commands.search("t gt.npy --k 2 --radius 1.5 --missing skip", t="x,y\n0,0\n,1\n0,1\n9,9\n1,\n")
    assert np.load("gt.npy").tolist() == [[2, -1], [-1, -1], [0, -1], [-1, -1], [-1, -1]]
    commands.search("t gt.bin --queries q --k 1 --missing skip", q="x,y\n,0\n9,8\n,1\n")
    assert np.fromfile("gt.bin", "<i4")[:5].tolist() == [3, 1, -1, 3, -1]
    assert np.fromfile("gt.bin", "<f4")[5:].tolist() == [np.inf, 1, np.inf]


@pytest.mark.parametrize("ending", [*TYPES, "hdf5"])
def test_a_file_that_is_cut_short(commands, ending):
    name = written("base", ending, POINTS)
    path = Path(name.partition(":")[0])
    content = path.read_bytes()
    for size in (0, 3, 6, len(content) // 2 + 1, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"cut short|is empty|not a \."):
            commands.search(f"{name} gt.npy")
    assert not Path("gt.npy").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.fvecs", struct.pack("<ifif", 1, 0, 2, 0), "row 1 has the length 2, and not 1"),
        ("a.fvecs", struct.pack("<ifif", 1, 0, 1, np.nan), "a.fvecs: row 1 holds NaN"),
        ("a.fvecs", b"x,y\n1,2\n", "not a .fvecs file"),
        ("a.fbin", struct.pack("<IIff", 1, 1, 0, 0), "goes on after its rows"),
        ("a.fvecs.gz", gzip.compress(struct.pack("<if", 1, 0)), "a file of vectors: unpack it"),
        ("a", b"\x89HDF\r\n\x1a\n", "HDF5: name one of its data sets"),
        ("a", b"% " + b"notes " * 30 + b"\n@RELATION iris\n@data\n1,2\n", "is ARFF"),
        ("a.dat", np.float32(ROWS / 7).tobytes(), "binary, in an unknown layout"),
        ("a.bin", struct.pack("<II", 330, 7) + np.uint8(ROWS).tobytes(), "such as .fbin"),
        ("a", b"+1 1:0.5 7:2\n-1 2:1\n", "is LIBSVM"),
        ("a", b"ply\nformat ascii 1.0\n", "is PLY"),
    ],
    ids=lambda value: "content" if isinstance(value, bytes) else None,
)
def test_files_that_are_named_for_what_they_are(commands, name, content, cause):
    with pytest.raises(InputError, match=cause):
        commands.search(f"{name} -", **{name: content})


def test_an_hdf5_file_whose_list_of_data_sets_is_damaged(commands):
    name = written("train", "hdf5", POINTS)
    Path("all.hdf5").write_bytes(Path("all.hdf5").read_bytes().replace(b"SNOD", b"XXXX"))
    with pytest.raises(InputError, match="damaged"):
        commands.search(f"{name} -")


def test_names_that_cannot_be_kept(commands):
    points = written("train", "hdf5", POINTS)
    with pytest.raises(InputError, match="no data set 'tarin'; it has 'train'"):
        commands.search("all.hdf5:tarin -")
    for arguments in ("out.fvecs", "out.xlsx", "all.hdf5", "out.ivecs --radius 1"):
        with pytest.raises(click.UsageError):
            commands.search(f"{points} {arguments}")
    with pytest.raises(InputError, match="a file of vectors; a job is plain text"):
        commands.knn(f"{written('a', 'fvecs', POINTS)} out")
