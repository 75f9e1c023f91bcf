"""The process that specialises in the background, as real processes."""

import fcntl
import glob
import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from codegen.shape import Shape
from knn.plan import helper
from knn.runtime import cards
from tests.support.faults import ANSWER, EXAMPLE, classify, python
from tests.support.programs import command_line


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Machine:
    """A user with a cache and a temporary folder of their own."""

    def __init__(self, root):
        self.cache, self.folder = root / "cache", root / f"knn-{os.getuid()}"
        self.env = {"KNN_SPECIALISE": "auto", "KNN_CACHE_DIR": str(self.cache), "TMPDIR": str(root)}

    def helpers(self):
        """The processes that hold the lock open."""
        found = set()
        for descriptor in glob.glob("/proc/[0-9]*/fd/*"):
            with suppress(OSError):
                if os.readlink(descriptor) == str(self.folder / "helper.lock"):
                    found.add(int(descriptor.split("/")[2]))
        return sorted(found)

    def stopped_helper(self):
        (pid,) = self.helpers()
        os.kill(pid, signal.SIGSTOP)
        return pid

    def let_finish(self):
        """A test's machine is never idle."""
        for pid in self.helpers():
            with suppress(OSError):
                os.kill(pid, signal.SIGCONT)
                os.sched_setscheduler(pid, os.SCHED_OTHER, os.sched_param(0))
                os.setpriority(os.PRIO_PROCESS, pid, 0)
                Path(f"/proc/{pid}/autogroup").write_text("0")
        until(self.is_free)

    def is_free(self):
        with open(self.folder / "helper.lock", "ab") as lock:
            return self.helpers() == [os.getpid()] and helper._took(lock)


@pytest.fixture
def machine(tmp_path):
    yield (machine := Machine(tmp_path))
    for pid in machine.helpers():
        os.kill(pid, signal.SIGKILL)


def test_the_second_run_of_the_example_is_specialised(run, machine):
    first, _ = classify(run, env=machine.env)
    machine.let_finish()
    second, _ = classify(run, env=machine.env)
    assert (first["specialised"], second["specialised"], second["cache"]) == (False, True, "hit")
    assert not machine.helpers() and not list(machine.folder.glob("*.wish"))


def test_it_is_idle_and_holds_nothing_of_the_callers(machine, tmp_path):
    reading, writing = os.pipe()
    command, environment = command_line("knn", EXAMPLE, "-"), os.environ | machine.env
    answer = subprocess.check_output(command, env=environment, pass_fds=[writing], cwd=tmp_path)
    pid = machine.stopped_helper()
    os.close(writing)
    os.set_blocking(reading, False)
    assert answer.decode() == ANSWER and os.read(reading, 1) == b""
    assert {os.readlink(f"/proc/{pid}/fd/{number}") for number in range(3)} == {os.devnull}
    assert os.readlink(f"/proc/{pid}/cwd") == "/"
    assert os.sched_getscheduler(pid) == os.SCHED_IDLE


def test_there_is_one_and_it_takes_later_wishes_too(run, machine):
    classify(run, env=machine.env)
    pid = machine.stopped_helper()
    assert run("knn", EXAMPLE, "out", "--k", 1, env=machine.env).returncode == 0
    assert machine.helpers() == [pid]
    machine.let_finish()
    built = sorted(path.name.rpartition("-")[0] for path in machine.cache.glob("unrolled*.bin"))
    assert built == ["unrolled-d2-k1", "unrolled-d2-k3"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_killing_it_in_a_build_damages_nothing(run, machine, tmp_path, how):
    env = machine.env | {"POCL_CACHE_DIR": tmp_path / "pocl"}
    classify(run, "--kernel", "filter8", env=env)
    (pid,) = machine.helpers()
    until(lambda: not list(machine.folder.glob("*.wish")))
    time.sleep(0.5)
    os.kill(pid, how)
    until(machine.is_free)
    assert not classify(run, "--kernel", "filter8", env=env)[0]["specialised"]
    machine.let_finish()
    assert classify(run, "--kernel", "filter8", env=env)[0]["specialised"]


def test_a_library_call_starts_it_too(machine):
    code = "import knn; knn.Index([[0], [1], [3]]).search([[2]], 2)"
    python(code, **machine.env)
    machine.let_finish()
    assert len(list(machine.cache.glob("unrolled-d1-k2-*.bin"))) == 1


@pytest.mark.parametrize("when", ["never", "now"])
def test_only_the_automatic_mode_starts_it(run, machine, when):
    classify(run, env=machine.env | {"KNN_SPECIALISE": when})
    assert not machine.helpers()


@pytest.mark.parametrize("fault", ["no folder", "no room"])
def test_it_does_not_start_where_the_cache_cannot_be_written(machine, device, monkeypatch, fault):
    monkeypatch.setenv("TMPDIR", machine.env["TMPDIR"])
    monkeypatch.setattr(
        helper, "own_folder", lambda: None if fault == "no folder" else Path("/dev/full")
    )
    helper.ask([(device, next(helper.kernels()), Shape(1, 1))])
    assert not machine.helpers()


@pytest.mark.parametrize(
    ("script", "builds"),
    [
        ("echo Default; echo Default", True),
        ("echo Default; echo Exclusive_Process", False),
        ("echo Default; exit 9", False),
        (None, False),
    ],
)
def test_it_takes_only_cards_that_are_known_to_be_shared(
    trio, tmp_path, monkeypatch, script, builds
):
    if script:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    card, built = trio[0], []
    card.target, card.build = replace(card.target, kind="gpu", isa="ptx"), built.append
    monkeypatch.setenv("PATH", str(tmp_path))
    cards.are_shared.cache_clear()
    helper._build(card, "matrix", Shape(20, 5))
    assert bool(built) == builds and "_context" not in vars(card)


def test_old_wishes_do_not_pile_up(machine, device, monkeypatch):
    monkeypatch.setenv("TMPDIR", machine.env["TMPDIR"])
    machine.folder.mkdir(0o700)
    with open(machine.folder / "helper.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        helper.ask((device, next(helper.kernels()), Shape(1, k)) for k in range(1, 100))
    assert helper._newest(machine.folder, {}) is None
    assert len(list(machine.folder.glob("*.wish"))) == helper.MOST_WISHES
