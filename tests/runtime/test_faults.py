"""No fault outlives its cause. Each of these is the real thing, where a machine can have it."""

import os
import resource
import threading

import numpy as np
import pytest

import knn
from codegen.families.simd import Simd
from codegen.families.tree import VectorTree
from knn.runtime import faults
from knn.runtime.opencl import cl
from tests.support.faults import ANSWER, EXAMPLE, classify, in_namespace, python
from tests.support.programs import command_line

POINTS = np.random.default_rng(0).random((20_000, 3), np.float32)


@pytest.fixture
def caches(tmp_path, device):
    """The variables of empty caches."""
    if "Portable" not in device.platform:
        pytest.skip("these are PoCL's faults")
    return {"KNN_CACHE_DIR": str(tmp_path / "knn"), "POCL_CACHE_DIR": str(tmp_path / "pocl")}


def test_damage_to_pocls_cache_does_not_outlast_clearing_ours(run, caches, tmp_path):
    classify(run, env=caches)
    damaged = list((tmp_path / "pocl").rglob("program.bc"))
    assert damaged
    for path in damaged:
        os.truncate(path, path.stat().st_size // 2)
    assert run("knn-gen", "cache", "clear", env=caches).returncode == 0
    stats, warnings = classify(run, env=caches)
    assert (stats["kernel"], warnings) == ("naive", "")


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("kib", [20, 300, 900])
def test_a_limit_on_file_sizes_is_survived_and_named(run, caches, tmp_path, kib, warm):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (kib << 10,) * 2)

    if warm:  # the binary is ours, and new to PoCL
        classify(run, env=caches | {"POCL_CACHE_DIR": tmp_path / "other"})
    stats, warnings = classify(run, env=caches, preexec_fn=limit)
    if warm and kib >= 300:
        assert (stats["kernel"], warnings) == ("naive", "")
    else:
        assert f"`ulimit -f` is {kib} KiB" in warnings and "install" not in warnings


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("kib", [400, 900])
def test_a_nearly_full_disk_is_survived(caches, tmp_path, kib, elsewhere):
    (disk := tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o size={kib}k,mode=700 none "{disk}" && exec "$@"'
    command = [*in_namespace("--map-root-user", "--mount"), "sh", "-c", script, "sh"]
    variables = {"KNN_CACHE_DIR": f"{disk}/knn", "POCL_CACHE_DIR": f"{disk}/pocl"}
    variables["TMPDIR"] = str(tmp_path if elsewhere else disk)
    code = f"""
import subprocess
done = subprocess.run({command + command_line("knn", EXAMPLE, "-")}, capture_output=True, text=True)
print(done.returncode, done.stdout, "no room" in done.stderr, sep="")
"""
    assert python(code, **variables) == f"0{ANSWER}{not elsewhere}\n"


@pytest.mark.parametrize("mib", [100, 300, 700])
def test_a_limit_on_memory_is_named_and_no_driver_is_blamed(run, caches, mib):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (mib << 20,) * 2)

    done = run("knn", EXAMPLE, "-", env=caches, preexec_fn=limit, timeout=100)
    assert done.stdout == ANSWER or (mib == 100 and done.returncode == 1)
    if done.stderr:
        assert f"`ulimit -v` is {mib} MiB" in done.stderr
        assert "install" not in done.stderr and "Traceback" not in done.stderr


@pytest.fixture
def spoil(trio, monkeypatch, tmp_path):
    """spoil(Family) makes its source fail to compile, and returns what mends it."""
    monkeypatch.setenv("KNN_CACHE_DIR", str(tmp_path))
    tries = []

    def spoil(family):
        render = family.render
        monkeypatch.setattr(family, "render", lambda self: tries.append(self) or "not C")
        return lambda: monkeypatch.setattr(family, "render", render)

    spoil.tries = tries
    return spoil


def used(index):
    _, rows = index.search(POINTS, 2)
    assert (rows[:, 0] == np.arange(len(POINTS))).all()
    return index._engine.used


def test_a_failed_build_costs_only_its_kernel_and_its_call(spoil, caplog):
    mend, index = spoil(VectorTree), knn.Index(POINTS)
    assert used(index) == ("alpha", "simd")
    (line,) = caplog.messages
    assert line.startswith("alpha: cannot build") and line.endswith("going on with simd")
    assert used(knn.Index(POINTS, kernel="simd")) == ("alpha", "simd")
    mend()
    assert used(index) == ("alpha", "tree")


def test_what_fails_twice_is_left_alone_for_a_while(spoil, monkeypatch):
    mend, index = spoil(VectorTree), knn.Index(POINTS)
    assert [used(index)[1] for _ in range(4)] == ["simd"] * 4 and len(spoil.tries) == 2
    mend()
    later = faults.time.monotonic() + faults.REST_SECONDS
    monkeypatch.setattr(faults, "time", type("Clock", (), {"monotonic": lambda: later}))
    assert used(index)[1] == "tree"


def test_a_named_kernel_that_fails_leaves_the_device_to_others(spoil):
    spoil(Simd)
    with pytest.raises(knn.DeviceError, match="cannot build"):
        used(knn.Index(POINTS, kernel="simd"))
    assert used(knn.Index(POINTS)) == ("alpha", "tree")


def test_a_failed_event_is_raised_in_its_own_thread_alone(trio):
    device, outcomes = trio[0], []
    device.keep(event := cl.UserEvent(device._context), None)
    event.set_status(cl.status_code.INVALID_OPERATION)
    other = threading.Thread(target=lambda: outcomes.append(used(knn.Index(POINTS))))
    other.start()
    other.join()
    assert outcomes == [("alpha", "tree")]
    with pytest.raises(knn.DeviceError, match="INVALID_OPERATION"):
        device.wait()
    assert used(knn.Index(POINTS)) == ("alpha", "tree")
