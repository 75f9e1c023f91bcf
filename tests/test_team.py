"""Choosing among devices, and several of them on one search."""

import json
import logging
import os
import threading
from dataclasses import replace

import numpy as np
import pytest
from cutting import D, K, all_keys, tied, true_keys, true_output, write_job

from codegen.shape import Shape
from knn.errors import DeviceError
from knn.runtime import devices
from knn.runtime.device import Device
from knn.search import placement
from knn.search.engine import Engine

BOTH_WAYS = pytest.mark.parametrize("memory", [None, "1M"], ids=["by queries", "by points"])


@pytest.fixture
def trio(device, monkeypatch):
    """Three devices, each with a context of its own on the real one."""
    found = [Device(device.handle, f"0:{number}") for number in range(3)]
    for member, name in zip(found, ("alpha", "beta", "gamma (rev 1, fast)"), strict=True):
        member.name = name
    monkeypatch.setattr(devices, "_found", (os.getpid(), found))
    for name in ("KNN_DEVICE", "PYOPENCL_CTX"):
        monkeypatch.delenv(name, raising=False)
    return found


@pytest.fixture(scope="module")
def job():
    points, queries = tied(20_000, 700)
    return points, queries, true_keys(points, queries)


def before_launch(device, action):
    launch = device.launch
    device.launch = lambda *arguments: (action(), launch(*arguments))[1]


def broken():
    raise DeviceError("beta: cannot build")


def set_kinds(found, *kinds):
    for device, kind in zip(found, kinds, strict=True):
        device.target = replace(device.target, kind=kind)


def chosen(spec):
    return [int(device.address[-1]) for device in devices.choices(spec)]


@pytest.mark.parametrize(
    ("spec", "numbers", "together"),
    [
        ("all", [0, 1, 2], True),
        ("2,0", [2, 0], True),
        ("beta, 1,alpha", [1, 0], True),
        ("0:0,2", [0, 2], True),
        ("0:2,0:1", [2, 1], True),
        ("rev 1, fast", [2], False),
        (None, [0, 1, 2], False),
    ],
)
def test_specs(trio, spec, numbers, together):
    assert (chosen(spec), devices.several(spec)) == (numbers, together)


@pytest.mark.parametrize("spec", ["0,7", "0,", "alpha,delta"])
def test_every_member_of_a_list_must_exist(trio, spec):
    with pytest.raises(DeviceError, match="no OpenCL device matches"):
        devices.choices(spec)


@BOTH_WAYS
def test_devices_work_at_the_same_time(trio, job, memory):
    points, queries, expected = job
    started, counts = [threading.Event() for _ in trio], []

    def meet(own):
        own.set()
        assert all(event.wait(60) for event in started)

    for device, event in zip(trio, started, strict=True):
        before_launch(device, lambda event=event: meet(event))
    engine = Engine(points, device="all", kernel="simd", memory=memory)
    np.testing.assert_array_equal(all_keys(engine, queries, advance=counts.append), expected)
    assert sum(counts) == len(queries)


@BOTH_WAYS
def test_a_stuck_device_holds_up_nobody(trio, job, memory):
    points, queries, expected = job
    stuck, freed, waits = threading.Event(), threading.Event(), []
    before_launch(trio[0], lambda: (stuck.set(), waits.append(freed.wait(60))))
    before_launch(trio[1], lambda: stuck.wait(60))
    engine = Engine(points, device="0,1", kernel="simd", memory=memory)
    try:
        for _ in range(2):
            np.testing.assert_array_equal(all_keys(engine, queries), expected)
        assert stuck.is_set() and not waits
        assert engine.used == ("beta", "simd")
    finally:
        freed.set()


def test_fewer_queries_than_devices(trio, job):
    points, queries, expected = job
    engine = Engine(points, device="all", kernel="simd")
    for count in (1, 2, 4):
        np.testing.assert_array_equal(all_keys(engine, queries[:count]), expected[:count])


@pytest.mark.parametrize("spec", ["all", "1,0"])
def test_a_failing_device_is_left_out_unless_it_was_named(trio, job, caplog, spec):
    points, queries, expected = job
    engine = Engine(points, device=spec, kernel="simd")
    failed = threading.Event()
    before_launch(trio[1], lambda: (failed.set(), broken()))
    for device in trio[::2]:
        before_launch(device, lambda: failed.wait(60))
    if spec == "all":
        np.testing.assert_array_equal(all_keys(engine, queries), expected)
        assert caplog.messages == ["beta: cannot build; going on without this device"]
    else:
        with pytest.raises(DeviceError, match="beta: cannot build"):
            all_keys(engine, queries)


def test_a_device_without_memory_hands_over_to_the_next(trio, job, caplog):
    points, queries, expected = job
    engine = Engine(points)
    trio[0].max_buffer = 100
    np.testing.assert_array_equal(all_keys(engine, queries), expected)
    assert engine.used[0] == "beta"
    assert "going on without this device" in caplog.text


@pytest.mark.parametrize("options", [[], ["--memory", "1M"]], ids=["by queries", "by points"])
def test_two_real_devices(run, tmp_path, device, options):
    if not device.name.startswith(("pthread", "cpu-")):
        pytest.skip("only PoCL can be told to list two devices")
    points, queries = tied(12_000, 1500)
    labels = write_job(tmp_path / "in", points, queries)
    arguments = "in", "-", "--device", "all", "--kernel", "simd", "--stats", "stats", "-v"
    done = run("knn", *arguments, *options, env={"POCL_DEVICES": "pthread pthread"})
    assert done.stdout == true_output(points, labels, queries)
    assert "sharing the work among 2 devices" in done.stderr
    assert device.name in json.loads((tmp_path / "stats").read_text())["device"]


def test_a_small_job_begins_on_the_cpu(trio, caplog):
    caplog.set_level(logging.INFO, "knn")
    set_kinds(trio, "gpu", "gpu", "cpu")
    spec = placement.for_one_job(None, 1000, 100, Shape(D, K))
    assert chosen(spec) == [2, 0, 1]
    assert "before alpha has started" in caplog.text
    devices.give_up(trio[2], DeviceError("broken"), spec)
    assert chosen(spec) == [0, 1]


@pytest.mark.parametrize(("spec", "n"), [(None, 10**8), ("gpu", 10), ("0", 10), ("all", 10)])
def test_a_large_job_or_a_named_device_keeps_the_gpu(trio, spec, n):
    set_kinds(trio, "gpu", "gpu", "cpu")
    assert placement.for_one_job(spec, n, n, Shape(64, K)) == spec


@pytest.mark.parametrize(
    ("spec", "ranks", "expected"),
    [
        (None, 3, [[0], [1], [0]]),
        ("gpu", 2, [[0], [1]]),
        ("cpu", 2, [[2], [2]]),
        ("all", 2, [[0, 2], [1]]),
        ("2,1", 3, [[2], [1], [2]]),
    ],
)
def test_each_rank_on_a_node_takes_its_own_device(trio, spec, ranks, expected):
    set_kinds(trio, "gpu", "gpu", "cpu")
    specs = [placement.for_rank(spec, place, ranks) for place in range(ranks)]
    assert [chosen(own)[: None if devices.several(own) else 1] for own in specs] == expected
