"""No fault outlives its cause. Each of these is the real thing, where a machine can have it."""

import resource
import threading

import numpy as np
import pytest

import knn
from codegen.families.simd import Simd
from codegen.families.tree import VectorTree
from knn.plan.planner import Plan
from knn.runtime import faults
from knn.runtime.opencl.api import cl
from knn.runtime.opencl.context import Work
from tests.support.faults import ANSWER, EXAMPLE, NO_DRIVERS, classify, in_namespace, python
from tests.support.programs import command_line
from tests.support.searching import KERNELS

POINTS = np.random.default_rng(0).random((20_000, 3), np.float32)


@pytest.fixture
def caches(tmp_path):
    """The variables of an empty cache, on a machine that has only the native device."""
    return NO_DRIVERS | {"KNN_CACHE_DIR": str(tmp_path / "knn")}


@pytest.mark.parametrize("kib", [2, 300])
def test_a_limit_on_file_sizes_is_survived_and_named(run, caches, kib):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (kib << 10,) * 2)

    stats, warnings = classify(run, env=caches, preexec_fn=limit)
    if kib == 300:
        assert (stats["kernel"], warnings) == ("naive", "")
    else:
        assert "`ulimit -f`" in warnings and "install" not in warnings


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("kib", [8, 24])
def test_a_nearly_full_disk_is_survived(caches, tmp_path, kib, elsewhere):
    (disk := tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o size={kib}k,mode=700 none "{disk}" && exec "$@"'
    command = [*in_namespace("--map-root-user", "--mount"), "sh", "-c", script, "sh"]
    variables = caches | {"KNN_CACHE_DIR": f"{disk}/knn"}
    variables["TMPDIR"] = str(tmp_path if elsewhere else disk)
    code = f"""
import subprocess
done = subprocess.run({command + command_line("knn", EXAMPLE, "-")}, capture_output=True, text=True)
print(done.returncode, done.stdout, "No space left" in done.stderr, sep="")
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
    return *index.executor.used.devices, *index.executor.used.kernels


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


def test_all_the_bands_of_a_call_share_one_try(spoil):
    mend, index = spoil(VectorTree), knn.Index(POINTS - 0.5, metric="inner_product")
    index.search(POINTS, 9)
    assert len(index._search.snapshot.segments) > 2 and len(spoil.tries) == 1
    mend()
    index.search(POINTS, 9)
    assert not index.executor.states[0].selection.faults.programs


def test_queries_that_defeat_a_bound_go_on_down_the_ladder_if_brute_force_fails(
    spoil, monkeypatch, caplog
):
    points = np.random.default_rng(0).random((4000, 8), np.float32)
    queries = np.vstack([points[:40], points[:9] + 1000])
    expected = knn.nearest(points, queries, 2, kernel="naive")
    spoil(Simd)
    monkeypatch.setattr("knn.search.block.choose", lambda *_, **__: Plan(KERNELS["filter8"], ""))
    np.testing.assert_array_equal(knn.nearest(points, queries, 2), expected)
    assert len(spoil.tries) == 1 and caplog.messages[-1].endswith("going on with naive")


def test_a_named_kernel_that_fails_leaves_the_device_to_others(spoil):
    spoil(Simd)
    with pytest.raises(knn.DeviceError, match="cannot build"):
        used(knn.Index(POINTS, kernel="simd"))
    assert used(knn.Index(POINTS)) == ("alpha", "tree")


def test_a_failed_event_is_raised_in_its_own_thread_alone(opencl_trio):
    device, outcomes = opencl_trio[0], []
    event = cl.UserEvent(device._opened())
    device._hold(Work(device._context, event), None)
    event.set_status(cl.status_code.INVALID_OPERATION)
    other = threading.Thread(target=lambda: outcomes.append(used(knn.Index(POINTS))))
    other.start()
    other.join()
    assert outcomes == [("alpha", "tree")]
    with pytest.raises(knn.DeviceError, match="INVALID_OPERATION"):
        device.wait()
    assert used(knn.Index(POINTS)) == ("alpha", "tree")
