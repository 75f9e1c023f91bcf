"""`knn --mpi` under a real mpiexec, with every rank on this machine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from knn.system.memory import free_memory
from tests.support import truth
from tests.support.cutting import spoil, tied, true_output, write_job
from tests.support.faults import NO_DRIVERS
from tests.support.programs import ROOT, command_line

SPLITS = pytest.mark.parametrize("split", ["queries", "points"])
KNN = command_line("knn", "in", "out", "--mpi")


@pytest.fixture
def mpiexec(tmp_path, device):
    """mpiexec(3, *words) runs three ranks in tmp_path. A hang fails the test."""
    pytest.importorskip("mpi4py")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = shutil.which("mpiexec", path=path) or pytest.skip("no mpiexec")

    def mpiexec(ranks, *words):
        env = os.environ | {"MPIEXEC_TIMEOUT": "240", "PYTHONPATH": str(ROOT)}
        command = [launcher, "-n", str(ranks), *words]
        return subprocess.run(
            command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    return mpiexec


@pytest.fixture
def check(mpiexec, tmp_path):
    """Holds a job on some ranks to the reference, and returns its statistics."""

    def check(ranks, points, queries, *options):
        labels = write_job(tmp_path / "in", points, queries)
        done = mpiexec(ranks, *KNN, "--stats", "stats", *options)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        assert (tmp_path / "out").read_text() == true_output(points, labels, queries)
        return json.loads((tmp_path / "stats").read_text())

    return check


def patched(patch):
    """The program's words, where the Python in `patch` runs first and can see its `rank`."""
    start = "import os, sys; rank = int(os.environ.get('PMI_RANK') or os.environ['PMIX_RANK'])"
    return [sys.executable, "-c", f"{start}\n{patch}\n{KNN[2]}", *KNN[3:]]


def refused(done, tmp_path):
    """The one line of a job that has failed cleanly."""
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count("\n") == 1, done.stderr
    assert {path.name for path in tmp_path.iterdir()} <= {"in"}
    return done.stderr


@SPLITS
def test_three_ranks_give_the_same_bytes(check, split):
    stats = check(3, *tied(20_000, 500), "--split", split)
    assert (stats["ranks"], stats["split"]) == (3, split)
    assert stats["kernel_s"] > 0


@SPLITS
def test_ranks_under_a_memory_cap(check, split):
    check(2, *tied(3000, 700), "--split", split, "--memory", "64K")


@SPLITS
def test_more_ranks_than_points_or_queries(check, split):
    check(6, *tied(5, 2), "--split", split, "--kernel", "naive")


@pytest.mark.parametrize(
    ("ranks", "n", "q", "split"), [(2, 50, 0, "points"), (1, 50, 50, "queries")]
)
def test_the_split_follows_the_job(check, ranks, n, q, split):
    assert check(ranks, *tied(n, q))["split"] == split


@SPLITS
@pytest.mark.parametrize(
    "arguments",
    [
        "in --k 9 --weights distance --metric cosine --standardise --memory 64K",
        "in --metric cosine",  # the first rank has only zero rows
        "new.csv --train train.csv --label kind --id id --p 3 --vote",
    ],
)
def test_every_option_gives_the_bytes_of_one_process(mpiexec, run, tmp_path, split, arguments):
    points, queries = tied(900, 200)
    points[:300] = queries[7] = 0
    labels = write_job(tmp_path / "in", points, queries)
    pl.DataFrame(points).with_columns(kind=labels).with_row_index("id").write_csv(
        tmp_path / "train.csv"
    )
    pl.DataFrame(queries).write_csv(tmp_path / "new.csv")
    source, *options = *arguments.split(), "--kernel", "naive", "--neighbours"
    alone = run("knn", source, "one", *options, "one-near")
    done = mpiexec(
        3, *command_line("knn", source, "3", *options, "3-near", "--mpi", "--split", split)
    )
    assert (alone.returncode, done.returncode, done.stderr) == (0, 0, alone.stderr)
    for ending in ("", "-near"):
        assert (tmp_path / f"3{ending}").read_text() == (tmp_path / f"one{ending}").read_text()


@SPLITS
def test_rows_that_are_left_out_keep_the_ranks_in_step(mpiexec, run, tmp_path, split):
    table = ROOT / "examples" / "penguins.csv"
    options = "--label bill_depth_mm --regress --ignore species --ignore island"
    words = table, "-", "--train", table, *options.split(), "--missing", "skip"
    single = run("knn", *words)
    alone = single.stdout
    done = mpiexec(2, *command_line("knn", table, "out", *words[2:], "--mpi", "--split", split))
    assert (done.returncode, (tmp_path / "out").read_text()) == (0, alone)
    assert (alone.count("\n"), alone.splitlines().count("")) == (344, 11)
    assert done.stderr == single.stderr and "standardised" in done.stderr  # each warning once


def test_the_ranks_share_out_only_the_devices_that_can_run_the_kernel(check, gpu, monkeypatch):
    for name, value in NO_DRIVERS.items() if gpu.platform == "CUDA" else ():
        monkeypatch.setenv(name, value)
    assert (
        "native" not in check(2, *tied(200, 9), "--device", "all", "--kernel", "matrix")["device"]
    )


def test_shards_share_one_scale(mpiexec, run, tmp_path):
    points, queries = (rows * np.float32(1e-30) for rows in tied(900, 60))
    points[:300] *= 1e-5
    write_job(tmp_path / "in", points, queries)
    assert mpiexec(3, *KNN, "--split", "points").returncode == 0
    assert (tmp_path / "out").read_text() == run("knn", "in", "-").stdout


@SPLITS
def test_each_rank_parses_only_its_own_part(mpiexec, tmp_path, split):
    write_job(tmp_path / "in", *tied(600, 40))
    patch = """
from knn.formats.job.file import JobFile
from knn.points.segment import Segment
def telling(owner, name, tell):
    method = getattr(owner, name)
    def told(self, *arguments, **options):
        with open(f"rank{rank}", "a") as file:
            print(name, *tell(*arguments), file=file)
        return method(self, *arguments, **options)
    setattr(owner, name, told)
for name in "survey", "points", "queries":
    telling(JobFile, name, lambda *numbers: numbers)
telling(Segment, "__init__", lambda points, *rest: [len(points)])
"""
    assert mpiexec(2, *patched(patch), "--split", split).returncode == 0
    held = 300 if split == "points" else 600
    told = {"survey 1 2", "points 300 600", "queries 20 40", f"__init__ {held}"}
    assert set((tmp_path / "rank1").read_text().splitlines()) - {"points 0 0"} == told


@pytest.mark.parametrize("lines", [(890,), (400, 890, 903), (955,)], ids=str)
def test_a_fault_in_any_part_gets_the_line_that_one_machine_gives(mpiexec, run, tmp_path, lines):
    write_job(tmp_path / "in", *tied(900, 60))
    spoil(tmp_path / "in", *lines)
    line = refused(mpiexec(3, *KNN, "--stats", "stats"), tmp_path)
    assert line.startswith(f"knn: in:{lines[0]}: ")
    assert line == run("knn", "in", "out").stderr


@SPLITS
@pytest.mark.parametrize("options", ["", "--standardise", "--metric cosine"])
def test_doubts_are_settled_as_on_one_machine(mpiexec, run, tmp_path, split, options):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((960, 20)) < 0.06, 1e30, rng.random((960, 20))).astype(np.float32)
    write_job(tmp_path / "in", rows[:900], rows[890:])
    words = *options.split(), "--neighbours"
    assert mpiexec(3, *KNN, "--split", split, *words, "many").returncode == 0
    assert (tmp_path / "out").read_text() == run("knn", "in", "-", *words, "one").stdout
    assert (tmp_path / "many").read_text() == (tmp_path / "one").read_text()
    if not options:
        found = pl.read_csv(tmp_path / "many")
        columns = (found[name].to_numpy().reshape(70, -1) for name in ("distance", "row"))
        truth.check(tuple(columns), truth.true_distances(rows[:900], rows[890:]))


@pytest.mark.parametrize(
    ("files", "words"),
    [(["absent", "out"], "absent"), (["in", "no/out"], "folder"), (["-", "out"], "not a stream")],
)
def test_files_that_cannot_be_used(mpiexec, tmp_path, files, words):
    write_job(tmp_path / "in", *tied(20, 5))
    assert words in refused(mpiexec(2, *command_line("knn", *files, "--mpi")), tmp_path)


def test_a_device_that_fails_on_one_rank_stops_the_others_in_mid_search(mpiexec, tmp_path):
    write_job(tmp_path / "in", *tied(20, 6))
    patch = """
import time
from knn.errors import DeviceError
from knn.search.executor import Route
def search(route, batch):
    while rank == 0:
        batch.on_progress(0), time.sleep(0.01)
    raise DeviceError("the card has gone")
Route.search = search
"""
    line = refused(mpiexec(2, *patched(patch)), tmp_path)
    assert line.startswith("knn: the card has gone (rank 1, on ")


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "1 / 0"], ids=["killed", "bug"])
def test_a_rank_that_dies_leaves_the_old_output(mpiexec, tmp_path, end):
    write_job(tmp_path / "in", *tied(20, 700))
    (tmp_path / "out").write_text("old")
    patch = f"""
from knn.search.executor import Route
search = Route.search
Route.search = lambda *given: {end} if rank and given[1].expected < 150 else search(*given)
"""
    done = mpiexec(2, *patched(patch), "--memory", "16K", "--split", "queries")
    assert done.returncode != 0 and "TIMED OUT" not in (done.stdout + done.stderr).upper()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    assert (tmp_path / "out").read_text() == "old"


def test_a_rank_that_ends_late_is_not_killed_for_it(mpiexec, tmp_path):
    write_job(tmp_path / "in", *tied(20, 6))
    patch = """
import time
from knn.system import cleanup
if rank:
    cleanup.run = lambda: (time.sleep(1), os.write(1, b"alive"))
"""
    done = mpiexec(2, *patched(patch))
    assert (done.returncode, done.stdout, done.stderr) == (0, "alive", "")


@pytest.mark.slow
def test_a_message_over_2_gib(mpiexec):
    if free_memory() < 6 << 30:
        pytest.skip("needs 6 GiB of memory")
    code = """
import numpy as np
from knn.parallel.ranks import Ranks
with Ranks() as ranks:
    lists = [None, None]
    if ranks.rank == 0:
        lists[1] = np.zeros(2**28 + 9, np.int64)
        lists[1][-1] = 7
    got = ranks.world.alltoall(lists)[0]
    if ranks.rank == 1:
        print(got.nbytes > 2**31, got[-1])
"""
    assert mpiexec(2, sys.executable, "-c", code).stdout == "True 7\n"


def test_split_needs_mpi(run):
    done = run("knn", "in", "out", "--split", "points")
    assert done.returncode == 2 and "--mpi" in done.stderr


@pytest.mark.parametrize("options", [[], ["--mpi"]])
def test_only_mpi_needs_mpi4py_and_a_plain_run_loads_none_of_this(tmp_path, device, options):
    write_job(tmp_path / "in", *tied(20, 5))
    barred = ["mpi4py", "knn.parallel.team", "knn.formats.spool"]
    barred += [] if options else ["knn.tasks.distributed", "knn.parallel.ranks"]
    code = f"import sys; sys.modules.update(dict.fromkeys({barred})); {KNN[2]}"
    command = [sys.executable, "-c", code, "in", "out", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if options:
        assert "pip install mpi4py" in refused(done, tmp_path)
    else:
        assert (done.returncode, done.stderr) == (0, "")


def test_cores_that_open_mpi_leaves_idle_are_named_once(mpiexec, tmp_path):
    if len(cores := os.sched_getaffinity(0)) < 2:
        pytest.skip("one core")
    write_job(tmp_path / "in", *tied(30, 5))
    patch = f"os.environ['OMPI_COMM_WORLD_SIZE'] = '2'; os.sched_setaffinity(0, [{min(cores)}])"
    done = mpiexec(2, *patched(patch))
    assert done.returncode == 0 and done.stderr.count("\n") == 1
    assert f"to 1 of its {len(cores)} cores" in done.stderr and "--bind-to none" in done.stderr
