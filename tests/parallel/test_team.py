"""Several devices on one search."""

import json
import threading

import numpy as np
import pytest

from knn.errors import DeviceError
from tests.support.cutting import all_keys, tied, true_keys, true_output, write_job
from tests.support.searching import search_for

BOTH_WAYS = pytest.mark.parametrize("memory", [None, "1M"], ids=["by queries", "by points"])


@pytest.fixture(scope="module")
def job():
    points, queries = tied(20_000, 700)
    return points, queries, true_keys(points, queries)


def before_launch(device, action):
    launch = device.launch
    device.launch = lambda *given, **values: (action(), launch(*given, **values))[1]


def broken():
    raise DeviceError("beta: cannot build")


@BOTH_WAYS
def test_devices_work_at_the_same_time(trio, job, memory):
    points, queries, expected = job
    started, counts = [threading.Event() for _ in trio], []

    def meet(own):
        own.set()
        assert all(event.wait(60) for event in started)

    for device, event in zip(trio, started, strict=True):
        before_launch(device, lambda event=event: meet(event))
    search = search_for(points, device="all", kernel="simd", memory=memory)
    np.testing.assert_array_equal(all_keys(search, queries, on_progress=counts.append), expected)
    assert sum(counts) >= len(queries) - 1  # a share may be done twice


@BOTH_WAYS
def test_a_stuck_device_holds_up_nobody(trio, job, memory):
    points, queries, expected = job
    stuck, freed, waits = threading.Event(), threading.Event(), []
    before_launch(trio[0], lambda: (stuck.set(), waits.append(freed.wait(60))))
    before_launch(trio[1], lambda: stuck.wait(60))
    search = search_for(points, device="0,1", kernel="simd", memory=memory)
    try:
        for _ in range(2):
            np.testing.assert_array_equal(all_keys(search, queries), expected)
        assert stuck.is_set() and not waits
        assert search.executor.used[:2] == (["beta"], ["simd"])
    finally:
        freed.set()


def test_fewer_queries_than_devices(trio, job):
    points, queries, expected = job
    search = search_for(points, device="all", kernel="simd")
    for count in (1, 2, 4):
        np.testing.assert_array_equal(all_keys(search, queries[:count]), expected[:count])


@pytest.mark.parametrize("spec", ["all", "1,0"])
def test_a_failing_device_is_left_out_unless_it_was_named(trio, job, caplog, spec):
    points, queries, expected = job
    search = search_for(points, device=spec, kernel="simd")
    failed = threading.Event()
    before_launch(trio[1], lambda: (failed.set(), broken()))
    for device in trio[::2]:
        before_launch(device, lambda: failed.wait(60))
    if spec == "all":
        np.testing.assert_array_equal(all_keys(search, queries), expected)
        assert caplog.messages == ["beta: cannot build; going on without this device"]
    else:
        with pytest.raises(DeviceError, match="beta: cannot build"):
            all_keys(search, queries)


def test_a_device_without_memory_hands_over_to_the_next(trio, job, caplog):
    points, queries, expected = job
    search = search_for(points)
    trio[0].max_buffer = 100
    np.testing.assert_array_equal(all_keys(search, queries), expected)
    assert search.executor.used.devices == ["beta"]
    assert "going on without this device" in caplog.text


@pytest.mark.parametrize("options", [[], ["--memory", "1M"]], ids=["by queries", "by points"])
def test_two_real_devices(run, tmp_path, opencl, options):
    points, queries = tied(12_000, 1500)
    labels = write_job(tmp_path / "in", points, queries)
    both = f"native,{opencl.address}"
    arguments = "in", "-", "--device", both, "--kernel", "simd", "--stats", "stats", "-v"
    done = run("knn", *arguments, *options)
    assert done.stdout == true_output(points, labels, queries)
    assert "sharing the work among 2 devices" in done.stderr
    used = json.loads((tmp_path / "stats").read_text())["device"]
    assert set(used.split(" + ")) <= {"native", opencl.name}
