"""The cache gives the right answer whatever happens to it, and runs no stranger's code."""

import json
import os
import shutil
import stat
import subprocess

import pytest

from codegen.check import Check
from knn.runtime import cache, folders
from tests.support.devices import twin
from tests.support.faults import ANSWER, EXAMPLE, classify, in_namespace, without_root
from tests.support.programs import command_line

DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "garbled": lambda data: data[:200] + bytes(byte ^ 0x55 for byte in data[200:]),
}


def home(folder):
    """The variables of a user with this home and no other cache."""
    unset = dict.fromkeys(("KNN_CACHE_DIR", "XDG_CACHE_HOME"), "")
    return unset | {"HOME": str(folder)}


def start(*before, **variables):
    command = [*before, *command_line("knn", EXAMPLE, "-")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | variables, text=True, **pipes)


@pytest.fixture(scope="module")
def used_home(tmp_path_factory):
    """A home on which eight first runs started at once, and what each of them said."""
    folder = tmp_path_factory.mktemp("home")
    runs = [start("sh", "-c", 'umask 0; exec "$@"', "sh", **home(folder)) for _ in range(8)]
    return folder, [(*each.communicate(timeout=300), each.returncode) for each in runs]


@pytest.fixture
def filled(used_home, tmp_path):
    """A cache that holds the example's kernel."""
    return shutil.copytree(used_home[0] / ".cache" / "knn", tmp_path / "cache")


@pytest.fixture
def private(tmp_path, monkeypatch):
    """An empty cache for this process."""
    monkeypatch.setenv("KNN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "cache"


def test_eight_cold_starts_leave_one_private_cache(used_home, run):
    folder, outcomes = used_home
    assert outcomes == [(ANSWER, "", 0)] * 8
    assert stat.S_IMODE((folder / ".cache" / "knn").stat().st_mode) == 0o700
    assert not list((folder / ".cache" / "knn").glob("*.tmp"))
    assert classify(run, env=home(folder))[0]["cache"] == "hit"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_binary_is_built_again(run, filled, damage):
    for path in filled.glob("*.bin"):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    stats, warnings = classify(run, env={"KNN_CACHE_DIR": filled})
    assert (stats["cache"], warnings) == ("miss", "")
    assert classify(run, env={"KNN_CACHE_DIR": filled})[0]["cache"] == "hit"


def test_a_damaged_note_costs_no_build(run, filled):
    for path in filled.glob("*.ref"):
        path.write_bytes(DAMAGE["truncated"](path.read_bytes()))
    assert classify(run, env={"KNN_CACHE_DIR": filled})[0]["cache"] == "hit"


def test_a_binary_outlasts_a_change_to_the_generator_that_leaves_its_source_alone(
    device, private, monkeypatch
):
    def compiled():
        (new := twin(device)).programs.get(Check(4))
        return new.usage.compiled

    assert compiled() == 1
    monkeypatch.setattr(cache, "generator_digest", lambda: "another")
    assert compiled() == 0
    monkeypatch.setattr(cache, "generator_digest", lambda: "a third")
    monkeypatch.setattr(Check, "context", {"p": Check(8)})
    assert compiled() == 1


def test_a_cache_on_a_disk_from_which_nothing_may_run_is_used(tmp_path):
    script = 'mount -t tmpfs -o noexec,mode=700 none "$HOME" && "$@" && "$@" --stats "$STATS"'
    before = [*in_namespace("--map-root-user", "--mount"), "sh", "-c", script, "sh"]
    (folder := tmp_path / "home").mkdir()
    variables = home(folder) | {"TMPDIR": str(folder), "STATS": str(tmp_path / "stats")}
    assert start(*before, **variables).communicate(timeout=300) == (ANSWER * 2, "")
    assert json.loads((tmp_path / "stats").read_text())["cache"] == "hit"


def test_pocl_leaves_no_cache_of_its_own(run, opencl, tmp_path):
    variables = home(tmp_path / "home") | {"TMPDIR": tmp_path / "tmp"}
    classify(run, "--device", opencl.address, env=variables)
    assert list((tmp_path / "home").rglob("*.bin"))
    assert not list(tmp_path.rglob("*pocl*"))


def test_a_user_without_a_writable_home_gets_a_private_folder(tmp_path, device):
    locked, temporary = tmp_path / "home", tmp_path / "tmp"
    locked.mkdir(0o500)
    temporary.mkdir()
    temporary.chmod(0o1777)
    variables = home(locked) | {"KNN_CACHE_DIR": str(locked / "cache"), "TMPDIR": str(temporary)}
    assert start(*without_root(), **variables).communicate(timeout=300) == (ANSWER, "")
    (own,) = temporary.iterdir()
    assert stat.S_IMODE(own.stat().st_mode) == 0o700
    assert list(own.glob("*.bin"))


def test_a_home_on_a_full_disk_is_survived(tmp_path, device):
    script = 'mount -t tmpfs -o size=4k none "$HOME" && exec "$@"'
    before = [*in_namespace("--map-root-user", "--mount"), "sh", "-c", script, "sh"]
    (tmp_path / "home").mkdir()
    variables = home(tmp_path / "home") | {"TMPDIR": str(tmp_path)}
    assert start(*before, **variables).communicate(timeout=300) == (ANSWER, "")


def test_a_teachers_cache_is_read_and_the_users_own_takes_the_rest(run, filled, tmp_path):
    before = sorted(filled.iterdir())
    filled.chmod(0o555)
    variables = {"KNN_CACHE_DIR": filled, "XDG_CACHE_HOME": tmp_path / "own"}
    assert classify(run, env=variables)[0]["cache"] == "hit"
    assert classify(run, "--kernel", "simd", env=variables)[0]["cache"] == "miss"
    assert sorted(filled.iterdir()) == before
    assert list((tmp_path / "own" / "knn").glob("simd-*.bin"))


def test_a_cache_that_anyone_may_write_to_is_not_used(run, filled, tmp_path):
    filled.chmod(0o777)
    variables = {"KNN_CACHE_DIR": filled, "XDG_CACHE_HOME": tmp_path / "own"}
    stats, warnings = classify(run, env=variables)
    assert stats["cache"] == "miss"
    assert warnings == f"knn: not using the cache {filled}, because other users can write to it\n"


def stored(folder, compiler, binary=b"code"):
    """A new entry's name and file."""
    cache.store(name := cache.binary_name(Check(1), compiler, ""), "device", 1.0, binary, "")
    return name, folder / f"{name}.bin"


def test_a_file_that_anyone_may_write_to_is_not_loaded(private):
    name, path = stored(private, "driver")
    assert cache.load(name) == (str(path), "device", 1.0, b"code")
    path.chmod(0o666)
    assert cache.load(name) is None


@pytest.mark.parametrize(("mode", "trusted"), [(0o755, True), (0o1777, True), (0o777, False)])
def test_a_folder_is_trusted_unless_anyone_may_replace_it(tmp_path, mode, trusted):
    (tmp_path / "parent" / "cache").mkdir(0o700, parents=True)
    (tmp_path / "parent").chmod(mode)
    assert folders.is_trusted(tmp_path / "parent" / "cache") == trusted


def test_a_binary_under_another_name_is_not_loaded(private):
    (ours, path), (_, theirs) = (stored(private, driver) for driver in ("535", "580"))
    theirs.rename(path)
    assert cache.load(ours) is None


def test_the_cap_removes_what_was_used_longest_ago_and_nothing_else(private, monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY_BYTES", 3500)
    names = []
    for age in range(3):
        name, path = stored(private, f"driver {age}", bytes(1000))
        os.utime(path, (age, age))
        names.append(name)
    (private / "notes.bin").write_bytes(bytes(10_000))
    cache.load(names[0])
    names.append(stored(private, "driver 3", bytes(1000))[0])
    assert [cache.load(name) is not None for name in names] == [True, False, True, True]
    assert cache.clear() == 3
    assert [path.name for path in private.iterdir()] == ["notes.bin"]
