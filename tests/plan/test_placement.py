"""Which device each rank takes. tests/runtime/test_cards.py has the choice of a single job."""

from dataclasses import replace

import pytest

from knn.plan import placement
from knn.runtime.devices import Selection


@pytest.fixture(autouse=True)
def two_gpus_and_a_cpu(trio):
    for device, kind in zip(trio, ("gpu", "gpu", "cpu"), strict=True):
        device.target = replace(device.target, kind=kind)


def numbers(devices):
    return [int(device.address[-1]) for device in devices.working]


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
