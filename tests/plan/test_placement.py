"""Where a search begins."""

import logging
from dataclasses import replace

import pytest

from codegen.shape import Shape
from knn.errors import DeviceError
from knn.plan import placement
from knn.runtime.devices import Selection


@pytest.fixture(autouse=True)
def two_gpus_and_a_cpu(trio):
    for device, kind in zip(trio, ("gpu", "gpu", "cpu"), strict=True):
        device.target, device.cores = replace(device.target, kind=kind), 8


def numbers(devices):
    return [int(device.address[-1]) for device in devices.working]


@pytest.mark.parametrize(("d", "n", "q"), [(64, 1000, 100), (3, 1_000_000, 100_000)])
def test_a_short_job_begins_on_the_cpu(trio, caplog, d, n, q):
    caplog.set_level(logging.INFO, "knn")
    devices = placement.for_one_job(Selection(), Shape(d, 5), n, q)
    assert numbers(devices) == [2, 0, 1]
    assert "before alpha has started" in caplog.text
    devices.give_up(trio[2], DeviceError("broken"))
    assert numbers(devices) == [0, 1]


@pytest.mark.parametrize(("spec", "n"), [(None, 10**6), ("gpu", 10), ("0", 10), ("all", 10)])
def test_a_long_job_or_a_named_device_keeps_the_gpu(spec, n):
    assert numbers(placement.for_one_job(Selection(spec), Shape(64, 5), n, n))[0] == 0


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
def test_each_rank_on_a_node_takes_its_own_device(spec, ranks, expected):
    dealt = [placement.for_rank(Selection(spec), place, ranks) for place in range(ranks)]
    assert [numbers(own)[: None if own.together else 1] for own in dealt] == expected
